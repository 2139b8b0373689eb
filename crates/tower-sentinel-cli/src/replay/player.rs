//! Plays requests, and their ends, on a virtual clock.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{Request, Uri};
use tower_sentinel::internal::call_of;
use tower_sentinel_core::rule::RuleSet;
use tower_sentinel_core::stats::Stats;
use tower_sentinel_core::{Clock, Decision, Engine, Entry, Refusal, Waiting};

use super::arrival::{Answer, Arrival, Given, Recorded};

#[derive(Default)]
struct VirtualClock {
    nanos: AtomicU64,
    /// The time of the first request, which is the clock's zero.
    origin: OnceLock<Duration>,
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    fn wall(&self) -> SystemTime {
        UNIX_EPOCH + self.origin.get().copied().unwrap_or_default() + self.now()
    }
}

enum Verdict {
    Pass,
    Wait(Duration),
    Refuse(Refusal),
}

enum Pending {
    End { entry: Entry, answer: Answer },
    Resume { waiting: Box<Waiting>, since: Duration, arrival: Arrival },
}

/// By time, then ends before resumptions, then by the order in which they were scheduled.
type Order = (Duration, bool, u64);

/// Says that a wait may end sooner than it was scheduled to, as when a permit is handed on.
struct Alarm(Order, Sender<Order>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) passed: u64,
    pub(super) waited: u64,
    pub(super) refused: u64,
    pub(super) longest_wait: Duration,
    pub(super) span: Duration,
    pub(super) had_latency: bool,
}

pub(super) struct Totals {
    pub(super) counts: Counts,
    pub(super) applied: Vec<u64>,
    pub(super) stats: Stats,
}

pub(super) struct Player {
    engine: Engine,
    clock: Arc<VirtualClock>,
    pending: BTreeMap<Order, Pending>,
    alarms: (Sender<Order>, Receiver<Order>),
    scheduled: u64,
    /// Reused, which saves two allocations a line.
    request: Request<()>,
    nothing_given: Given,
    applied: Vec<Cell<u64>>,
    counts: Counts,
    /// With `--each`, the verdicts from request number `printed` on.
    verdicts: Option<VecDeque<Option<Verdict>>>,
    printed: u64,
}

impl Player {
    pub(super) fn new(rules: &Arc<RuleSet>, each: bool) -> Self {
        let clock = Arc::new(VirtualClock::default());
        let engine = Engine::new(Arc::clone(rules), Some(Arc::clone(&clock) as _), None, None);
        engine.set_replaying();
        Self {
            applied: vec![Cell::new(0); engine.stats().rules.len()],
            engine,
            clock,
            pending: BTreeMap::new(),
            alarms: channel(),
            scheduled: 0,
            request: Request::new(()),
            nothing_given: Given::default(),
            counts: Counts::default(),
            verdicts: each.then(VecDeque::new),
            printed: 0,
        }
    }

    pub(super) fn play(&mut self, arrival: Arrival, output: &mut impl Write) -> io::Result<()> {
        let now = arrival
            .at
            .saturating_sub(*self.clock.origin.get_or_init(|| arrival.at))
            .max(self.clock.now());
        self.advance(now);
        self.set_clock(now);
        self.counts.span = now;
        self.counts.had_latency |= !arrival.latency.is_zero();
        self.decide(arrival, None);
        self.print(output)
    }

    /// Decides a request on arrival, or after it has waited since then.
    fn decide(&mut self, mut arrival: Arrival, waited: Option<(Box<Waiting>, Duration)>) {
        let has_path = arrival.uri.is_some();
        self.lend(&mut arrival);
        let (decision, since) = {
            let given = arrival.given.as_deref().unwrap_or(&self.nothing_given);
            let call = Recorded {
                request: call_of(&self.request),
                has_path,
                given,
                applied: &self.applied,
            };
            match waited {
                None => (self.engine.decide(&call), None),
                Some((waiting, since)) => (self.engine.resume(&call, waiting), Some(since)),
            }
        };
        let (now, Arrival { number, latency, answer, .. }) = (self.clock.now(), &arrival);
        match decision {
            Decision::Pass(entry) => {
                self.schedule(now + *latency, Pending::End { entry, answer: *answer });
                self.record(
                    *number,
                    since.map_or(Verdict::Pass, |since| Verdict::Wait(now - since)),
                );
            }
            Decision::Refuse(refusal) => self.record(*number, Verdict::Refuse(refusal)),
            Decision::Wait(waiting) => {
                let remaining = waiting.remaining();
                let since = since.unwrap_or(now);
                self.lend(&mut arrival);
                self.schedule(now + remaining, Pending::Resume { waiting, since, arrival });
            }
        }
    }

    /// Swaps an arrival's parts into the request. A second call gives them back.
    fn lend(&mut self, arrival: &mut Arrival) {
        std::mem::swap(self.request.method_mut(), &mut arrival.method);
        if let Some(uri) = &mut arrival.uri {
            std::mem::swap(self.request.uri_mut(), uri);
        } else {
            *self.request.uri_mut() = Uri::default();
        }
        match &mut arrival.given {
            Some(given) => std::mem::swap(self.request.headers_mut(), &mut given.headers),
            None => self.request.headers_mut().clear(),
        }
        let extensions = self.request.extensions_mut();
        match arrival.peer.map(|peer| SocketAddr::new(peer, 0)) {
            Some(peer) => *extensions.get_or_insert(peer) = peer,
            None => extensions.clear(),
        }
    }

    pub(super) fn finish(mut self, output: &mut impl Write) -> io::Result<Totals> {
        self.advance(Duration::MAX);
        self.print(output)?;
        Ok(Totals {
            counts: self.counts,
            applied: self.applied.iter().map(Cell::get).collect(),
            stats: self.engine.stats(),
        })
    }

    fn set_clock(&self, to: Duration) {
        self.clock.nanos.store(u64::try_from(to.as_nanos()).unwrap_or(u64::MAX), Relaxed);
    }

    fn schedule(&mut self, at: Duration, pending: Pending) {
        self.scheduled += 1;
        let order = (at, matches!(pending, Pending::Resume { .. }), self.scheduled);
        if let Pending::Resume { waiting, .. } = &pending {
            let _ = waiting.poll(&Waker::from(Arc::new(Alarm(order, self.alarms.0.clone()))));
        }
        self.pending.insert(order, pending);
    }

    /// The next thing to happen, unless that is after `to`.
    fn next(&mut self, to: Duration) -> Option<(Order, Pending)> {
        while let Ok(order) = self.alarms.1.try_recv() {
            if let Some(Pending::Resume { waiting, .. }) = self.pending.get(&order)
                && let at = self.clock.now() + waiting.remaining()
                && at < order.0
                && let Some(sooner) = self.pending.remove(&order)
            {
                self.schedule(at, sooner);
            }
        }
        Some(self.pending.first_entry().filter(|first| first.key().0 <= to)?.remove_entry())
    }

    fn advance(&mut self, to: Duration) {
        while let Some(((at, ..), pending)) = self.next(to) {
            self.set_clock(at);
            match pending {
                Pending::End { entry, answer } => answer.end(entry),
                Pending::Resume { waiting, since, arrival } => {
                    self.decide(arrival, Some((waiting, since)))
                }
            }
        }
    }

    fn record(&mut self, number: u64, verdict: Verdict) {
        match verdict {
            Verdict::Pass => self.counts.passed += 1,
            Verdict::Refuse(_) => self.counts.refused += 1,
            Verdict::Wait(wait) => {
                self.counts.waited += 1;
                self.counts.longest_wait = self.counts.longest_wait.max(wait);
            }
        }
        if let Some(verdicts) = &mut self.verdicts {
            let place = (number - self.printed) as usize;
            verdicts.resize_with(verdicts.len().max(place + 1), || None);
            verdicts[place] = Some(verdict);
        }
    }

    /// Prints the verdicts that no earlier request still holds back.
    fn print(&mut self, output: &mut impl Write) -> io::Result<()> {
        let Some(verdicts) = &mut self.verdicts else { return Ok(()) };
        while let Some(verdict) = verdicts.front_mut().and_then(Option::take) {
            verdicts.pop_front();
            self.printed += 1;
            match verdict {
                Verdict::Pass => output.write_all(b"{\"verdict\":\"pass\"}\n")?,
                Verdict::Wait(wait) => writeln!(
                    output,
                    r#"{{"verdict":"wait","wait_ms":{}}}"#,
                    (wait.as_nanos() as f64 / 1e3).round() / 1e3
                )?,
                Verdict::Refuse(refusal) => writeln!(
                    output,
                    r#"{{"verdict":"refuse","rule":{}}}"#,
                    serde_json::to_string(refusal.rule())?
                )?,
            }
        }
        Ok(())
    }
}
