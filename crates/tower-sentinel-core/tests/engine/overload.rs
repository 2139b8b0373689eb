//! Overload protection in seeded virtual time: Poisson arrivals, and callers who give up at 300 ms.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower_sentinel_core::{Decision, Entry, Event, Reason};

use crate::support::*;

const ADAPTIVE: &str = "http = { routes = ['/a', '/b'] }\n[overload]\nadaptive = true\n";

#[derive(Clone, Copy, Default)]
struct Tally {
    offered: f64,
    shed: f64,
    timed_out: f64,
    /// Seconds of the dependency's work that were delivered in time.
    useful: f64,
}

/// Routes that call one pool, which serves in order and finishes abandoned work.
struct Pool {
    rig: Rig,
    random: fastrand::Rng,
    now: f64,
    deadline: f64,
    /// When each worker is next free, in microseconds.
    workers: BinaryHeap<Reverse<u64>>,
    ending: BTreeMap<(u64, u64), (Entry, bool)>,
    /// By second, and by route.
    tallies: Vec<[Tally; 2]>,
}

#[derive(Clone, Copy)]
enum Work {
    Fixed(f64),
    Exponential(f64),
}

fn exponential(random: &mut fastrand::Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

impl Pool {
    fn new(rules: &str, workers: usize, seed: u64) -> Self {
        let workers = vec![Reverse(0); workers].into();
        Self {
            rig: Rig::new(rules),
            random: fastrand::Rng::with_seed(seed),
            now: 0.0,
            deadline: 0.3,
            workers,
            ending: BTreeMap::new(),
            tallies: Vec::new(),
        }
    }

    /// `routes` are the rate and work of `/a`, and of `/b` if there are two.
    fn run(&mut self, seconds: usize, routes: &[(f64, Work)]) -> &mut Self {
        self.tallies.resize(self.tallies.len() + seconds, Default::default());
        let (total, calls): (f64, _) =
            (routes.iter().map(|route| route.0).sum(), [get("/a"), get("/b")]);
        loop {
            self.now = (self.now + exponential(&mut self.random, 1.0 / total))
                .min(self.tallies.len() as f64);
            let Some(tallies) = self.tallies.get_mut(self.now as usize) else { return self };
            let now = (self.now * 1e6) as u64;
            while let Some(next) = self.ending.first_entry().filter(|next| next.key().0 <= now) {
                let ((at, _), (mut entry, in_time)) = next.remove_entry();
                self.rig.clock.set(Duration::from_micros(at));
                if in_time {
                    entry.answered(false);
                }
            }
            self.rig.clock.set(Duration::from_micros(now));
            let route = usize::from(self.random.f64() * total >= routes[0].0);
            let tally = &mut tallies[route];
            tally.offered += 1.0;
            let Decision::Pass(entry) = self.rig.engine.decide(&calls[route]) else {
                tally.shed += 1.0;
                continue;
            };
            let work = match routes[route].1 {
                Work::Fixed(seconds) => seconds,
                Work::Exponential(mean) => exponential(&mut self.random, mean),
            };
            let done = self.workers.pop().unwrap().0.max(now) + (work * 1e6) as u64;
            self.workers.push(Reverse(done));
            let gives_up = now + (self.deadline * 1e6) as u64;
            self.ending
                .insert((done.min(gives_up), self.random.u64(..)), (entry, done <= gives_up));
            if done <= gives_up { tally.useful += work } else { tally.timed_out += 1.0 }
        }
    }

    fn sum(&self, seconds: Range<usize>, routes: Range<usize>, read: fn(&Tally) -> f64) -> f64 {
        self.tallies[seconds].iter().flat_map(|second| &second[routes.clone()]).map(read).sum()
    }

    fn share(&self, seconds: Range<usize>, read: fn(&Tally) -> f64) -> f64 {
        self.sum(seconds.clone(), 0..2, read) / self.sum(seconds, 0..2, |tally| tally.offered)
    }

    #[track_caller]
    fn assert_serves_capacity(&self, seconds: Range<usize>) {
        let served = self.sum(seconds.clone(), 0..2, |tally| tally.useful)
            / (seconds.len() * self.workers.len()) as f64;
        let timed_out = self.share(seconds.clone(), |tally| tally.timed_out);
        assert!(
            served >= 0.9 && timed_out < 0.01,
            "{seconds:?}: {served:.3} of capacity served, {timed_out:.4} timed out"
        );
    }

    #[track_caller]
    fn assert_sheds_nothing(&self, seconds: Range<usize>) {
        let shed = self.share(seconds.clone(), |tally| tally.shed);
        assert!(shed < 0.001, "{seconds:?}: {shed:.4} shed");
    }
}

const TEN_MS: Work = Work::Fixed(0.01);

#[test]
fn without_protection_a_surge_serves_nothing() {
    let mut pool = Pool::new("rule = []", 4, 1);
    assert_eq!(pool.run(5, &[(1200.0, TEN_MS)]).share(2..5, |tally| tally.timed_out), 1.0);
}

#[test]
fn a_surge_is_served_at_capacity_and_shedding_ends_with_it() {
    for seed in 0..5 {
        for (workers, work, capacity) in
            [(4, TEN_MS, 400.0), (4, Work::Exponential(0.01), 400.0), (16, Work::Fixed(0.1), 160.0)]
        {
            let mut pool = Pool::new(ADAPTIVE, workers, seed);
            pool.run(10, &[(0.7 * capacity, work)])
                .run(12, &[(3.0 * capacity, work)])
                .run(20, &[(0.7 * capacity, work)]);
            pool.assert_sheds_nothing(0..10);
            pool.assert_serves_capacity(12..22);
            pool.assert_sheds_nothing(25..42);
        }
    }
}

#[test]
fn thirty_minutes_of_overload_do_not_drift() {
    let mut pool = Pool::new(ADAPTIVE, 4, 2);
    pool.run(5, &[(280.0, Work::Exponential(0.01))])
        .run(1800, &[(1000.0, Work::Exponential(0.01))]);
    (0..30).for_each(|minute| pool.assert_serves_capacity(7 + 59 * minute..67 + 59 * minute));
    let history = pool.rig.engine.history("GET /a").unwrap();
    let slow_seconds = history.iter().filter(|second| second.p50 > Some(ms(100))).count();
    assert_eq!(slow_seconds, 0);
}

#[test]
fn a_start_under_overload_finds_the_capacity() {
    for seed in 0..5 {
        Pool::new(ADAPTIVE, 4, seed).run(20, &[(1200.0, TEN_MS)]).assert_serves_capacity(2..20);
    }
}

#[test]
fn halved_capacity_is_followed() {
    for offered in [280.0, 1200.0] {
        let mut pool = Pool::new(ADAPTIVE, 4, 3);
        pool.run(10, &[(offered, TEN_MS)]).workers = vec![Reverse(10_000_000); 2].into();
        pool.run(30, &[(offered, TEN_MS)]).assert_serves_capacity(13..40);
    }
}

#[test]
fn a_dependency_that_gets_slower_for_good_becomes_the_new_normal() {
    let mut roomy = Pool::new(ADAPTIVE, 1000, 4);
    roomy
        .run(10, &[(300.0, TEN_MS)])
        .run(60, &[(300.0, Work::Fixed(0.12))])
        .assert_sheds_nothing(0..70);

    let mut tight = Pool::new(ADAPTIVE, 16, 4);
    tight
        .run(10, &[(4000.0, TEN_MS)])
        .run(60, &[(4000.0, Work::Fixed(0.1))])
        .assert_serves_capacity(15..70);
    tight.run(20, &[(110.0, Work::Fixed(0.1))]).assert_sheds_nothing(73..90);
}

#[test]
fn quick_and_slow_routes_share_a_pool_without_drift() {
    let mix = |load: f64| [(load * 4000.0, Work::Fixed(0.001)), (load * 120.0, Work::Fixed(0.1))];
    let mut pool = Pool::new(ADAPTIVE, 16, 5);
    pool.run(5, &mix(0.7)).run(45, &mix(3.0)).run(10, &mix(0.7));
    pool.assert_sheds_nothing(0..5);
    pool.assert_serves_capacity(7..20);
    pool.assert_serves_capacity(35..50);
    pool.assert_sheds_nothing(53..60);
}

#[test]
fn hundreds_of_healthy_calls_in_flight_are_left_alone() {
    for seed in 0..10 {
        for (rate, work) in [
            (5000.0, Work::Fixed(0.1)),
            (500.0, Work::Exponential(1.0)),
            (100.0, Work::Exponential(0.2)),
        ] {
            let mut pool = Pool { deadline: 60.0, ..Pool::new(ADAPTIVE, 5000, seed) };
            pool.run(10, &[(rate, work)])
                .run(5, &[(rate / 20.0, work)])
                .run(10, &[(rate, work)])
                .assert_sheds_nothing(0..25);
        }
    }
}

#[test]
fn a_route_marked_first_gives_way_to_one_marked_last() {
    let mut pool = Pool::new(&format!("{ADAPTIVE}shed_first = ['/a']\nshed_last = ['/b']"), 4, 6);
    pool.run(5, &[(140.0, TEN_MS); 2]).run(20, &[(900.0, TEN_MS), (250.0, TEN_MS)]);
    let shed = |route| {
        pool.sum(8..25, route..route + 1, |tally| tally.shed)
            / pool.sum(8..25, route..route + 1, |tally| tally.offered)
    };
    assert!(shed(0) > 0.7 && shed(1) < 0.1, "{} {}", shed(0), shed(1));
}

#[test]
fn calls_that_hang_do_not_keep_a_route_shut() {
    let mut pool = Pool::new(ADAPTIVE, 4, 9);
    pool.run(3, &[(1200.0, TEN_MS)]);
    let _hung = std::mem::take(&mut pool.ending)
        .into_values()
        .map(|(entry, _)| Decision::Pass(entry))
        .chain((0..100).map(|_| pool.rig.engine.decide(&get("/a"))))
        .collect::<Vec<_>>();
    pool.run(10, &[(280.0, TEN_MS)]).assert_sheds_nothing(8..13);
}

#[test]
fn one_routes_queue_sheds_no_other_route() {
    let mut pool = Pool::new(ADAPTIVE, 4, 7);
    pool.run(3, &[(1200.0, TEN_MS)]);
    assert_eq!([0; 200].map(|_| pool.rig.enter(&get("/b"))).len(), 200);
}

/// One worker that runs its queue in order: requests of 2 ms, and the probe. Returns each second's
/// share that was shed, and the longest wait of an admitted request in it.
fn one_worker(rig: &Rig, phases: &[(f64, usize)], stall_at: Option<f64>) -> Vec<(f64, f64)> {
    let (mut random, mut queue, mut now) = (fastrand::Rng::with_seed(8), VecDeque::new(), 0.0);
    let rates: Vec<f64> = phases.iter().flat_map(|&(rate, seconds)| vec![rate; seconds]).collect();
    let (mut next_arrival, mut next_tick, mut free_at, mut running) =
        (0.0, 0.0, 0.0, None::<Entry>);
    let mut seconds = vec![(0.0, 0.0f64); rates.len()];
    while let Some(&rate) = rates.get(now as usize) {
        rig.clock.set(Duration::from_secs_f64(now));
        while next_arrival <= now {
            queue.push_back(Some(next_arrival));
            next_arrival += exponential(&mut random, 1.0 / rate);
        }
        if next_tick <= now {
            next_tick += 0.005;
            queue.extend(rig.engine.pressure().tick().then_some(None));
        }
        while free_at <= now && !stall_at.is_some_and(|start| (start..start + 0.25).contains(&now))
        {
            running.take().into_iter().for_each(|mut entry| entry.answered(false));
            match queue.pop_front() {
                None => break,
                Some(None) => rig.engine.pressure().probe_ran(),
                Some(Some(arrived)) => match rig.engine.decide(&get("/a")) {
                    Decision::Pass(entry) => {
                        (running, free_at) = (Some(entry), now + 0.00199);
                        seconds[now as usize].1 = seconds[now as usize].1.max(now - arrived);
                    }
                    _ => seconds[now as usize].0 += 1.0 / rate,
                },
            }
        }
        now += 0.0005;
    }
    seconds
}

#[test]
fn a_busy_runtime_sheds_its_excess_and_says_when_and_why() {
    let (rig, events) = (Rig::new(ADAPTIVE), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&events);
    rig.engine.subscribe(move |event, _| {
        seen.lock().unwrap().extend(if let Event::Overload { rule, shedding, .. } = event {
            Some((rule.to_string(), *shedding))
        } else {
            None
        })
    });
    let seconds = one_worker(&rig, &[(350.0, 10), (1500.0, 10), (350.0, 10)], None);
    assert!(
        seconds[..10].iter().chain(&seconds[22..]).all(|(shed, _)| *shed == 0.0),
        "{seconds:?}"
    );
    assert!(
        seconds[11..20].iter().all(|(shed, wait)| (0.55..0.75).contains(shed) && *wait < 0.15),
        "{seconds:?}"
    );
    assert_eq!(
        *events.lock().unwrap(),
        [true, false].map(|shedding| ("overload: scheduler".to_owned(), shedding))
    );
}

#[test]
fn one_stall_is_not_overload() {
    assert!(
        one_worker(&Rig::new(ADAPTIVE), &[(100.0, 4)], Some(2.0))
            .iter()
            .all(|(shed, _)| *shed == 0.0)
    );
}

#[test]
fn a_cpu_limit_under_double_load_settles_without_flapping() {
    let rig = Rig::new("[overload]\nmax_cpu = 0.8\nnever_shed = ['/poll']");
    // 250 requests a reading are offered, and 125 would fill the quota.
    let quarters: Vec<usize> = (0..240)
        .map(|_| rig.after(ms(250)).burst(250))
        .inspect(|passed| {
            rig.engine.pressure().report_host(Some((*passed as f64 / 125.0).min(1.0)), None)
        })
        .collect();
    assert!(quarters[20..].iter().all(|passed| (95..=105).contains(passed)), "{quarters:?}");
    assert_eq!(rig.admitted(&get("/poll"), 100), 100);
}

#[test]
fn system_limits_cover_all_inbound_traffic_together() {
    let rig = Rig::new("[overload]\nmax_rate = '5/s'\nmax_in_flight = 2");
    let held = [rig.enter(&get("/a")), rig.enter(&get("/b"))];
    let refusal = rig.refusal(&get("/c"));
    assert_eq!(
        (refusal.rule(), refusal.reason(), refusal.status()),
        ("overload: max_in_flight", Reason::Overload, 503)
    );
    assert_eq!(rig.admitted(&tower_sentinel_core::Target::named("db"), 9), 9);
    drop(held);
    assert_eq!(rig.burst(9), 3);

    let rig = Rig::new("[overload]\nmax_latency = '100ms'");
    for (latency, then_passes) in [(100, 1), (102, 0)] {
        let mut entry = rig.enter(&get("/"));
        rig.after(ms(latency));
        entry.answered(false);
        assert_eq!(rig.burst(1), then_passes);
    }
    assert_eq!(rig.after(ms(1000)).burst(1), 1);

    let rig = Rig::new("[overload]\nmax_load = 4.0");
    let _held = [rig.enter(&get("/")), rig.enter(&get("/"))];
    for (load, passes) in [(4.0, 1), (4.1, 0)] {
        rig.engine.pressure().report_host(None, Some(load));
        assert_eq!(rig.burst(1), passes);
    }
}
