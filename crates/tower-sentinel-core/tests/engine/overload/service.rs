//! A simulated service: Poisson arrivals, and one pool that serves in order and finishes abandoned
//! work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use tower_sentinel_core::{Decision, Entry};

use super::exponential;
use crate::support::*;

pub const MOST_ROUTES: usize = 200;

pub fn route(number: usize) -> Request {
    static PATHS: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..MOST_ROUTES).map(|number| format!("/r{number}")).collect());
    Request { template: Some(&PATHS[number]), ..get(&PATHS[number]) }
}

/// Seconds.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    Fixed(f64),
    Exponential(f64),
    /// Evenly between these.
    Between(f64, f64),
}

/// One kind of traffic.
#[derive(Clone, Debug)]
pub struct Flow {
    pub rate: f64,
    pub work: Work,
    pub routes: Range<usize>,
    pub clients: Range<u32>,
    /// So many come at once.
    pub burst: usize,
    /// Otherwise it waits for nothing, and its callers never leave.
    pub is_pooled: bool,
    pub fails: bool,
    /// The head is sent at once, and the work is done for the first frame.
    pub is_streamed: bool,
}

impl Flow {
    pub fn new(rate: f64, work: Work) -> Self {
        let (is_pooled, fails, is_streamed) = (true, false, false);
        Self { rate, work, routes: 0..1, clients: 0..5000, burst: 1, is_pooled, fails, is_streamed }
    }

    pub fn times(&self, factor: f64) -> Self {
        Self { rate: factor * self.rate, ..self.clone() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub offered: f64,
    pub shed: f64,
    pub timed_out: f64,
    /// Seconds of the pool's work that were delivered in time.
    pub useful: f64,
}

pub enum End {
    Answer { fails: bool },
    FirstFrame,
    CallerLeaves,
}

pub struct Service {
    pub rig: Rig,
    pub random: Rng,
    pub now: f64,
    /// Seconds in each tally.
    pub unit: f64,
    pub patience: f64,
    /// When each worker is next free, in microseconds.
    pub workers: BinaryHeap<Reverse<u64>>,
    pub ending: BTreeMap<(u64, u64), (Entry, End)>,
    /// By unit of time, and by flow.
    pub tallies: Vec<[Tally; 3]>,
}

impl Service {
    pub fn new(rules: &str, workers: usize, seed: u64) -> Self {
        Self {
            rig: Rig::new(rules),
            random: Rng::with_seed(seed),
            now: 0.0,
            unit: 1.0,
            patience: 0.3,
            workers: vec![Reverse(0); workers].into(),
            ending: BTreeMap::new(),
            tallies: Vec::new(),
        }
    }

    /// `routes` are the rate and work of `/r0`, and of `/r1` if there are two.
    pub fn run(&mut self, units: usize, routes: &[(f64, Work)]) -> &mut Self {
        let flow = |(at, &(rate, work))| Flow { routes: at..at + 1, ..Flow::new(rate, work) };
        self.offer(units, &routes.iter().enumerate().map(flow).collect::<Vec<_>>())
    }

    pub fn offer(&mut self, units: usize, flows: &[Flow]) -> &mut Self {
        self.tallies.resize(self.tallies.len() + units, Default::default());
        let bursts = |flow: &Flow| flow.rate / flow.burst as f64;
        let (total, end) = (flows.iter().map(bursts).sum(), self.tallies.len() as f64 * self.unit);
        loop {
            self.now += exponential(&mut self.random, f64::recip(total));
            if self.now >= end {
                self.now = end;
                return self;
            }
            self.end_calls();
            let mut lot = self.random.f64() * total;
            let is_drawn = |flow| {
                lot -= bursts(flow);
                lot < 0.0
            };
            let at = flows.iter().position(is_drawn).unwrap_or(0);
            (0..flows[at].burst).for_each(|_| self.call(at, &flows[at]));
        }
    }

    /// They come just before the end of the last unit.
    pub fn at_once(&mut self, calls: f64, flow: &Flow) {
        self.now -= 1e-6;
        self.end_calls();
        (0..calls as usize).for_each(|_| self.call(0, flow));
        self.now += 2e-6;
    }

    fn end_calls(&mut self) {
        let now = (self.now * 1e6) as u64;
        while let Some(next) = self.ending.first_entry().filter(|next| next.key().0 <= now) {
            let ((at, _), (mut entry, end)) = next.remove_entry();
            self.rig.clock.set(Duration::from_micros(at));
            match end {
                End::Answer { fails } => entry.answered(fails),
                End::FirstFrame => entry.flowing(),
                End::CallerLeaves => _ = entry.set_outcome(Default::default()),
            }
        }
        self.rig.clock.set(Duration::from_micros(now));
    }

    fn call(&mut self, at: usize, flow: &Flow) {
        let (random, now) = (&mut self.random, (self.now * 1e6) as u64);
        let tally = &mut self.tallies[(self.now / self.unit) as usize][at];
        tally.offered += 1.0;
        let ip = client(random.u32(flow.clients.clone())).ip;
        let call = Request { ip, ..route(random.usize(flow.routes.clone())) };
        let Decision::Pass(mut entry) = self.rig.engine.decide(&call) else {
            tally.shed += 1.0;
            return;
        };
        let work = match flow.work {
            Work::Fixed(seconds) => seconds,
            Work::Exponential(mean) => exponential(random, mean),
            Work::Between(least, most) => least + (most - least) * random.f64(),
        };
        let (mut done, mut gives_up) = (now + (work * 1e6) as u64, u64::MAX);
        if flow.is_pooled {
            done += self.workers.pop().unwrap().0.saturating_sub(now);
            self.workers.push(Reverse(done));
            gives_up = now + (self.patience * 1e6) as u64;
            if done <= gives_up { tally.useful += work } else { tally.timed_out += 1.0 }
        }
        let mut end = End::Answer { fails: flow.fails };
        if flow.is_streamed {
            entry.answered(false);
            end = End::FirstFrame;
        }
        let end = if done <= gives_up { end } else { End::CallerLeaves };
        self.ending.insert((done.min(gives_up), random.u64(..)), (entry, end));
    }

    pub fn sum(&self, units: Range<usize>, flows: Range<usize>, read: fn(&Tally) -> f64) -> f64 {
        self.tallies[units].iter().flat_map(|unit| &unit[flows.clone()]).map(read).sum()
    }

    pub fn share(&self, units: Range<usize>, read: fn(&Tally) -> f64) -> f64 {
        self.sum(units.clone(), 0..3, read) / self.sum(units, 0..3, |tally| tally.offered)
    }

    /// The share of one flow's calls that were neither shed nor late.
    pub fn served(&self, units: Range<usize>, flow: usize) -> f64 {
        let sum = |read| self.sum(units.clone(), flow..flow + 1, read);
        1.0 - sum(|tally| tally.shed + tally.timed_out) / sum(|tally| tally.offered)
    }

    /// The share of the pool's time that went on work that was delivered in time.
    pub fn goodput(&self, units: Range<usize>) -> f64 {
        let time = (units.len() * self.workers.len()) as f64 * self.unit;
        self.sum(units, 0..3, |tally| tally.useful) / time
    }

    #[track_caller]
    pub fn assert_serves_capacity(&self, units: Range<usize>) {
        let served = self.goodput(units.clone());
        let timed_out = self.share(units.clone(), |tally| tally.timed_out);
        assert!(
            served >= 0.9 && timed_out < 0.01,
            "{units:?}: {served:.3} of capacity served, {timed_out:.4} timed out"
        );
    }

    #[track_caller]
    pub fn assert_sheds_nothing(&self, units: Range<usize>) {
        let shed = self.share(units.clone(), |tally| tally.shed);
        assert!(shed < 0.001, "{units:?}: {shed:.4} shed");
    }
}
