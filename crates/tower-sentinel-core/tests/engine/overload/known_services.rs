//! The downstream gate on services of known size, whose callers give up at 300 ms.

use std::cmp::Reverse;
use std::sync::{Barrier, Mutex};

use tower_sentinel_core::Decision;

use super::ADAPTIVE;
use super::service::{Flow, Service, Work, route};
use crate::support::*;

const TEN_MS: Work = Work::Fixed(0.01);

#[test]
fn without_protection_a_surge_serves_nothing() {
    let mut pool = Service::new("rule = []", 4, 1);
    assert_eq!(pool.run(5, &[(1200.0, TEN_MS)]).share(2..5, |tally| tally.timed_out), 1.0);
}

#[test]
fn a_surge_is_served_at_capacity_and_shedding_ends_with_it() {
    for seed in 0..5 {
        for (workers, work, capacity) in
            [(4, TEN_MS, 400.0), (4, Work::Exponential(0.01), 400.0), (16, Work::Fixed(0.1), 160.0)]
        {
            let mut pool = Service::new(ADAPTIVE, workers, seed);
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
    let mut pool = Service::new(ADAPTIVE, 4, 2);
    pool.run(5, &[(280.0, Work::Exponential(0.01))])
        .run(1800, &[(1000.0, Work::Exponential(0.01))]);
    (0..30).for_each(|minute| pool.assert_serves_capacity(7 + 59 * minute..67 + 59 * minute));
    let history = pool.rig.engine.history("GET /r0").unwrap();
    let slow_seconds = history.iter().filter(|second| second.p50 > Some(ms(100))).count();
    assert_eq!(slow_seconds, 0);
}

#[test]
fn a_start_under_overload_finds_the_capacity() {
    for seed in 0..5 {
        Service::new(ADAPTIVE, 4, seed).run(20, &[(1200.0, TEN_MS)]).assert_serves_capacity(2..20);
    }
}

#[test]
fn halved_capacity_is_followed() {
    for offered in [280.0, 1200.0] {
        let mut pool = Service::new(ADAPTIVE, 4, 3);
        pool.run(10, &[(offered, TEN_MS)]).workers = vec![Reverse(10_000_000); 2].into();
        pool.run(30, &[(offered, TEN_MS)]).assert_serves_capacity(13..40);
    }
}

#[test]
fn a_dependency_that_gets_slower_for_good_becomes_the_new_normal() {
    let mut roomy = Service::new(ADAPTIVE, 1000, 4);
    roomy
        .run(10, &[(300.0, TEN_MS)])
        .run(60, &[(300.0, Work::Fixed(0.12))])
        .assert_sheds_nothing(0..70);

    let mut tight = Service::new(ADAPTIVE, 16, 4);
    tight
        .run(10, &[(4000.0, TEN_MS)])
        .run(60, &[(4000.0, Work::Fixed(0.1))])
        .assert_serves_capacity(15..70);
    tight.run(20, &[(110.0, Work::Fixed(0.1))]).assert_sheds_nothing(73..90);
}

#[test]
fn quick_and_slow_routes_share_a_pool_without_drift() {
    let mix = |load: f64| [(load * 4000.0, Work::Fixed(0.001)), (load * 120.0, Work::Fixed(0.1))];
    let mut pool = Service::new(ADAPTIVE, 16, 5);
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
            let mut pool = Service { patience: 60.0, ..Service::new(ADAPTIVE, 5000, seed) };
            pool.run(10, &[(rate, work)])
                .run(5, &[(rate / 20.0, work)])
                .run(10, &[(rate, work)])
                .assert_sheds_nothing(0..25);
        }
    }
}

#[test]
fn a_route_marked_first_gives_way_to_one_marked_last() {
    let mut pool =
        Service::new(&format!("{ADAPTIVE}shed_first = ['/r0']\nshed_last = ['/r1']"), 4, 6);
    pool.run(5, &[(140.0, TEN_MS); 2]).run(20, &[(900.0, TEN_MS), (250.0, TEN_MS)]);
    let shed = |route| {
        pool.sum(8..25, route..route + 1, |tally| tally.shed)
            / pool.sum(8..25, route..route + 1, |tally| tally.offered)
    };
    assert!(shed(0) > 0.7 && shed(1) < 0.1, "{} {}", shed(0), shed(1));
}

#[test]
fn calls_that_hang_do_not_keep_a_route_shut() {
    let mut pool = Service::new(ADAPTIVE, 4, 9);
    pool.run(3, &[(1200.0, TEN_MS)]);
    let _hung = std::mem::take(&mut pool.ending)
        .into_values()
        .map(|(entry, _)| Decision::Pass(entry))
        .chain((0..100).map(|_| pool.rig.engine.decide(&route(0))))
        .collect::<Vec<_>>();
    pool.run(10, &[(280.0, TEN_MS)]).assert_sheds_nothing(8..13);
}

#[test]
fn one_routes_queue_sheds_no_other_route() {
    let elsewhere = Flow { routes: 1..2, is_pooled: false, ..Flow::new(2000.0, Work::Fixed(0.1)) };
    let mut pool = Service::new(ADAPTIVE, 4, 7);
    pool.offer(5, &[Flow::new(200.0, TEN_MS), elsewhere.clone()]);
    pool.offer(10, &[Flow::new(1200.0, TEN_MS), elsewhere]).assert_serves_capacity(7..15);
    assert_eq!(pool.served(0..15, 1), 1.0);
}

#[test]
fn a_route_so_busy_that_each_thread_has_a_window_is_protected_alike() {
    const THREADS: usize = 3;
    let pool = Mutex::new(Service { unit: 0.002, ..Service::new(ADAPTIVE, 30, 8) });
    let (seconds, turns) = (|count: usize| count * 500, Barrier::new(THREADS));
    let serve = |thread| {
        for unit in 0..seconds(24) {
            if unit % THREADS == thread {
                let is_surge = (seconds(8)..seconds(16)).contains(&unit);
                pool.lock().unwrap().run(1, &[(if is_surge { 9000.0 } else { 2100.0 }, TEN_MS)]);
            }
            turns.wait();
        }
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|thread| _ = scope.spawn(move || serve(thread)))
    });
    let pool = pool.into_inner().unwrap();
    pool.assert_sheds_nothing(0..seconds(8));
    pool.assert_serves_capacity(seconds(10)..seconds(16));
    pool.assert_sheds_nothing(seconds(18)..seconds(24));
}

#[test]
fn a_limit_that_has_come_to_be_above_all_demand_still_follows_a_collapse() {
    let mut pool = Service::new(ADAPTIVE, 400, 10);
    pool.run(5, &[(2000.0, Work::Fixed(0.1))]).run(10, &[(12_000.0, Work::Fixed(0.1))]);
    pool.run(2, &[(1000.0, Work::Fixed(0.1))]).workers = vec![Reverse(17_000_000); 50].into();
    pool.run(23, &[(1000.0, Work::Fixed(0.1))]).assert_serves_capacity(32..40);
}
