use std::time::Duration;

use tower_sentinel_core::{Decision, Reason};

use crate::support::*;

fn waits(rig: &Rig, calls: usize) -> Vec<u128> {
    (0..calls).filter_map(|_| rig.offer(&get("/")).ok()).map(|wait| wait.as_millis()).collect()
}

#[test]
fn of_twenty_at_once_eleven_wait_their_turn_and_nine_are_refused() {
    let rig = Rig::one("queue = { rate = '100/s', max_wait = '100ms' }");
    assert_eq!(waits(&rig, 20), [0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]);
    let refusal = rig.refusal(&get("/"));
    assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::QueueFull, Some(ms(10))));
    assert_eq!(waits(rig.at(10), 2), [100]);
}

#[test]
fn an_overflow_that_passes_goes_at_once_and_takes_no_slot() {
    let rig = Rig::one("queue = { rate = '100/s', max_wait = '100ms', overflow = 'pass' }");
    assert_eq!(waits(&rig, 20)[10..], [100, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(waits(rig.at(50), 1), [60]);
}

#[test]
fn a_call_that_cannot_make_its_deadline_is_refused_whatever_overflow_says() {
    for overflow in ["refuse", "pass"] {
        let rig = Rig::one(&format!(
            "queue = {{ rate = '10/s', max_wait = '1s', timeout = '200ms', overflow = '{overflow}' }}"
        ));
        assert_eq!(waits(&rig, 1), [0]);
        let hurried = rig.refusal(&Request { time_left: Some(ms(99)), ..get("/") });
        assert_eq!((hurried.reason(), hurried.retry_after()), (Reason::Deadline, Some(ms(1))));
        assert_eq!(waits(&rig, 5), [100, 200]);
        assert_eq!(rig.refusal(&get("/")).reason(), Reason::Deadline);
    }
}

#[test]
fn the_retry_time_after_a_missed_deadline_also_clears_max_wait() {
    let rig = Rig::one("queue = { rate = '1/s', max_wait = '100ms', timeout = '300ms' }");
    rig.burst(1);
    assert_eq!(rig.refusal(&get("/")).retry_after(), Some(ms(900)));
}

#[test]
fn thirds_of_a_second_do_not_drift() {
    let ten = waits(&Rig::one("queue = { rate = '3/s', max_wait = '20s' }"), 10);
    assert_eq!(ten, [0, 333, 666, 1000, 1333, 1666, 2000, 2333, 2666, 3000]);
    for max_wait in ["1.1s", "1s"] {
        assert_eq!(
            Rig::one(&format!("queue = {{ rate = '3/s', max_wait = '{max_wait}' }}")).burst(10),
            4
        );
    }
    let fast = Rig::one("queue = { rate = '400000000/s', max_wait = '1us' }");
    assert_eq!(fast.burst(1000), 401);
}

#[test]
fn rates_hold_within_one_percent_when_offered_double() {
    for rate in [0.2, 1500.0, 2500.0, 50_000.0, 1_000_000.0] {
        let rig = Rig::one(&format!(
            "queue = {{ rate = '{rate}/s', max_wait = '{}us' }}",
            (20e6 / rate) as u64
        ));
        let leaving: Vec<Duration> = (0..4000)
            .filter_map(|_| {
                Some(
                    rig.after(Duration::from_secs_f64(0.5 / rate)).offer(&get("/")).ok()?
                        + rig.now(),
                )
            })
            .collect();
        let measured =
            (leaving.len() - 1) as f64 / (leaving[leaving.len() - 1] - leaving[0]).as_secs_f64();
        assert!(
            (measured / rate - 1.0).abs() < 0.01 && leaving.is_sorted(),
            "{measured} for {rate}"
        );
    }
}

#[test]
fn idle_time_earns_no_burst_and_a_costly_call_delays_the_next() {
    let rig = Rig::one("queue = { rate = '10/s' }");
    assert_eq!(waits(rig.at(60_000), 2), [0, 100]);
    assert_eq!(rig.at(70_000).offer(&costing(4)), Ok(Duration::ZERO));
    assert_eq!(waits(&rig, 1), [400]);
    let patient = Rig::one("queue = { rate = '2/s', max_wait = '2s' }");
    assert!(patient.refusal(&costing(6)).is_final() && patient.offer(&costing(5)).is_ok());
}

#[test]
fn a_fast_warming_queue_keeps_to_its_rate() {
    let seconds =
        Rig::one("queue = { rate = '10000/s', max_wait = '1ms', warm_up = { over = '2s' } }")
            .steady(20_000, 4);
    assert!(
        (3333..5500).contains(&seconds[0]) && (9900..=10_001).contains(&seconds[3]),
        "{seconds:?}"
    );
}

#[test]
fn under_several_queues_the_longest_wait_and_the_earliest_deadline_hold() {
    let rig = Rig::new(
        "rule = [{ resource = '*', queue = { rate = '5/s', max_wait = '5s' } }, { resource = '*', queue = { rate = '100/s', timeout = '400ms' } }]",
    );
    assert_eq!(waits(&rig, 5), [0, 200, 400]);
}

#[test]
fn the_queue_is_bounded_over_all_keys() {
    let rig = Rig::one("key = 'origin'\nqueue = { rate = '1/s', max_wait = '1h', max_queued = 3 }");
    let decisions: Vec<Decision> =
        ["a", "a", "a", "b", "b"].iter().map(|origin| rig.engine.decide(&from(origin))).collect();
    assert_eq!(rig.rule().waiting, 3);
    assert_eq!(rig.refusal(&from("b")).reason(), Reason::QueueFull);
    drop(decisions);
    assert_eq!((rig.rule().waiting, rig.offer(&from("b"))), (0, Ok(ms(1000))));
}

#[test]
fn a_queued_call_takes_its_permit_when_its_wait_ends_and_waiting_is_not_latency() {
    let rig = Rig::new(
        "rule = [{ resource = '*', queue = { rate = '10/s' } }, { resource = '*', concurrency = { limit = 1 } }]",
    );
    let first = rig.enter(&get("/"));
    let [Decision::Wait(second), Decision::Wait(third)] =
        [0, 1].map(|_| rig.engine.decide(&get("/")))
    else {
        panic!("both should wait")
    };
    rig.at(100);
    assert_eq!(rig.resume(second).err().unwrap().reason(), Reason::Concurrency);
    drop(first);
    rig.at(200);
    let mut third = rig.resume(third).ok().unwrap();
    assert_eq!(rig.at(500).refusal(&get("/")).reason(), Reason::Concurrency);
    third.answered(false);
    drop(third);
    let resource = rig.only_resource();
    assert_eq!((resource.mean_latency, resource.in_flight), (Some(ms(300)), 0));
    assert_eq!((resource.total.passed, resource.total.queued, resource.total.refused), (2, 2, 2));
}
