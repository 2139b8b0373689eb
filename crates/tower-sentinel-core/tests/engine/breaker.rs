use std::sync::{Arc, Mutex};

use tower_sentinel_core::BreakerState::{self, Closed, HalfOpen, Open};
use tower_sentinel_core::{Event, Outcome, Reason};

use crate::support::*;

const RATIO: &str = "max_error_ratio = 0.5, min_requests = 4, window = '10s', open_for = '5s', probe_timeout = '2s'";

fn breaker(fields: &str) -> Rig {
    Rig::one(&format!("breaker = {{ {fields} }}"))
}

/// Plays calls that end at once: `x` fails and `.` succeeds.
fn play(rig: &Rig, calls: &str) -> BreakerState {
    calls.chars().for_each(|call| rig.enter(&get("/")).answered(call == 'x'));
    state(rig)
}

fn taking(rig: &Rig, milliseconds: u64) -> BreakerState {
    let mut entry = rig.enter(&get("/"));
    rig.after(ms(milliseconds));
    entry.answered(false);
    drop(entry);
    state(rig)
}

fn state(rig: &Rig) -> BreakerState {
    rig.rule().breaker.unwrap()
}

fn half_open(fields: &str) -> Rig {
    let rig = breaker(fields);
    assert_eq!(play(&rig, "xxxx"), Open);
    rig.after(ms(5000));
    rig
}

#[test]
fn it_opens_only_above_its_threshold_and_given_enough_calls() {
    assert_eq!(play(&breaker(RATIO), "xxx"), Closed);
    assert_eq!(play(&breaker(RATIO), "xxx."), Open);
    assert_eq!(play(&breaker(RATIO), ".x.x.x"), Closed);
    assert_eq!(play(&breaker(RATIO), ".x.xx"), Open);
    assert_eq!(play(&breaker("max_errors = 3"), "x..x..x.."), Closed);
    assert_eq!(play(&breaker("max_errors = 3"), "x..x..x..x"), Open);
    assert_eq!(play(&breaker("max_error_ratio = 1.0"), "xxxx.xxxx"), Closed);
    assert_eq!(play(&breaker("max_error_ratio = 1.0"), "xxxxx"), Open);
}

#[test]
fn its_window_slides() {
    let rig = breaker("max_errors = 3, min_requests = 1, window = '10s'");
    assert_eq!(
        (play(rig.at(0), "xx"), play(rig.at(9000), "x"), play(rig.at(10_000), "xx")),
        (Closed, Closed, Closed)
    );
    assert_eq!(play(rig.at(18_999), "x"), Open);

    let rig = breaker(RATIO);
    assert_eq!((play(rig.at(0), "........"), play(rig.at(10_000), "xxx")), (Closed, Closed));
    assert_eq!(play(&rig, "."), Open);

    let rig = breaker("max_slow_ratio = 0.5, slow_above = '10ms', min_requests = 3");
    assert_eq!(
        (taking(&rig, 11), taking(&rig, 11), play(rig.at(20_000), "..")),
        (Closed, Closed, Closed)
    );
    assert_eq!(taking(&rig, 11), Closed);
}

#[test]
fn slow_calls_open_it_and_errors_alone_do_not() {
    let rig = breaker("max_slow_ratio = 1.0, slow_above = '5s', min_requests = 2, window = '1min'");
    assert_eq!((taking(&rig, 6000), taking(&rig, 6000)), (Closed, Open));
    let rig = breaker("max_slow_ratio = 0.1, slow_above = '5s', min_requests = 1");
    assert_eq!((taking(&rig, 5000), play(&rig, "xxxx")), (Closed, Closed));
}

#[test]
fn a_quick_cancellation_is_nothing_and_a_slow_one_is_slow() {
    let rig =
        breaker("max_error_ratio = 0.1, max_slow_ratio = 0.5, slow_above = '1s', min_requests = 1");
    assert_eq!((rig.burst(100), state(&rig)), (100, Closed));
    for (waited, expected) in [(1000, Closed), (1001, Open)] {
        let entry = rig.enter(&get("/"));
        rig.after(ms(waited));
        drop(entry);
        assert_eq!(state(&rig), expected);
    }
}

/// Twenty calls together, whose callers give up after so long.
fn giving_up(rig: &Rig, milliseconds: u64) -> BreakerState {
    let entries = [0; 20].map(|_| rig.enter(&get("/")));
    rig.after(ms(milliseconds));
    drop(entries);
    state(rig)
}

#[test]
fn a_call_that_is_dropped_later_than_any_answer_has_come_has_failed() {
    for (usual, in_a_hurry, timed_out) in
        [(Some(5), 40, 41), (Some(300), 384, 385), (None, 1000, 1001)]
    {
        let rig = breaker(RATIO);
        usual.into_iter().for_each(|usual| _ = taking(&rig, usual));
        assert_eq!([in_a_hurry, timed_out].map(|time| giving_up(&rig, time)), [Closed, Open]);
    }
}

#[test]
fn one_slow_answer_excuses_drops_for_a_while_and_not_for_ever() {
    let rig = breaker("max_errors = 9");
    taking(&rig, 900);
    (0..5000).for_each(|_| _ = taking(&rig, 5));
    assert_eq!(giving_up(&rig, 100), Closed);
    taking(rig.after(ms(40_000)), 5);
    assert_eq!(giving_up(&rig, 100), Open);
}

#[test]
fn a_quick_routes_answers_do_not_make_a_slow_ones_callers_look_timed_out() {
    let rig = Rig::new(&format!(
        "http = {{ routes = ['/', '/ping'] }}\nrule = [{{ name = 'r', resource = '*', breaker = {{ {RATIO} }} }}]"
    ));
    rig.enter(&get("/ping")).answered(false);
    assert_eq!(giving_up(&rig, 60), Closed);
}

#[test]
fn a_whole_window_of_drops_with_no_answer_opens_it_however_short_the_timeout() {
    for (usual, timeout, expected) in
        [(None, 500, Open), (Some(490), 500, Open), (None, 40, Closed)]
    {
        let rig = breaker(RATIO);
        usual.into_iter().for_each(|usual| _ = taking(&rig, usual));
        assert!((0..10_000 / timeout).all(|_| giving_up(&rig, timeout) == Closed));
        assert_eq!(giving_up(&rig, timeout), expected);
    }
    let rig = breaker(RATIO);
    for _ in 0..10 {
        taking(&rig, 900);
        assert!((0..10).all(|_| giving_up(&rig, 500) == Closed));
    }
}

#[test]
fn a_late_probe_that_reports_nothing_decides_nothing_until_many_agree() {
    let dropped_after = |rig: &Rig, milliseconds| {
        let mut probe = rig.enter(&get("/"));
        probe.set_outcome(Outcome::Unreported);
        rig.after(ms(milliseconds));
        drop(probe);
        state(rig)
    };
    assert_eq!(dropped_after(&half_open(RATIO), 40), Closed);
    for time in [41, 30_000] {
        let rig = half_open(RATIO);
        assert_eq!([0; 10].map(|_| dropped_after(&rig, time)), [HalfOpen; 10]);
        assert_eq!(dropped_after(&rig, time), Closed);
    }
}

#[test]
fn a_body_that_fails_late_opens_it_from_then() {
    let rig = breaker("max_errors = 0, min_requests = 1, open_for = '5s'");
    let mut entry = rig.enter(&get("/"));
    entry.answered(false);
    rig.after(ms(6000));
    entry.set_outcome(Outcome::Failure);
    drop(entry);
    assert_eq!(rig.refusal(&get("/")).retry_after(), Some(ms(5000)));
}

#[test]
fn a_bad_head_counts_at_once_and_once_and_a_body_error_counts_at_the_end() {
    let rig = breaker("max_errors = 1, min_requests = 1");
    let (mut bad_head, mut bad_body) = (rig.enter(&get("/")), rig.enter(&get("/")));
    bad_head.answered(true);
    bad_body.answered(false);
    drop(bad_head);
    assert_eq!(state(&rig), Closed);
    bad_body.set_outcome(Outcome::Failure);
    drop(bad_body);
    assert_eq!(state(&rig), Open);

    let rig = breaker("max_errors = 0, min_requests = 1");
    let mut streaming = rig.enter(&get("/"));
    streaming.answered(true);
    assert_eq!(state(&rig), Open);
}

#[test]
fn it_stays_open_for_its_time_and_then_a_probe_decides() {
    let rig = breaker(RATIO);
    let changes = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&changes);
    rig.engine.subscribe(move |event, _| {
        seen.lock().unwrap().extend(if let Event::Breaker { rule: "r", state, .. } = event {
            Some(*state)
        } else {
            None
        })
    });
    play(rig.at(1000), "xxxx");
    let refusal = rig.at(2000).refusal(&get("/"));
    assert_eq!(
        (refusal.reason(), refusal.status(), refusal.retry_after()),
        (Reason::Breaker, 503, Some(ms(4000)))
    );
    assert_eq!(play(rig.at(6000), "x"), Open);
    assert_eq!(rig.at(10_999).burst(1), 0);
    assert_eq!(play(rig.at(11_000), "."), Closed);
    assert_eq!(play(&rig, "xxx"), Closed);
    assert_eq!(*changes.lock().unwrap(), [Open, HalfOpen, Open, HalfOpen, Closed]);
}

#[test]
fn all_of_several_probes_must_succeed() {
    let rig = half_open(&format!("{RATIO}, probes = 3"));
    assert_eq!(play(&rig, "."), HalfOpen);
    let [mut second, mut third] = [0, 1].map(|_| rig.enter(&get("/")));
    assert_eq!(rig.burst(1), 0);
    second.answered(false);
    drop(second);
    assert_eq!((state(&rig), rig.burst(1)), (HalfOpen, 0));
    third.answered(false);
    drop(third);
    assert_eq!(state(&rig), Closed);
}

#[test]
fn a_probe_that_hangs_is_dropped_or_panics_never_jams_it() {
    let rig = half_open(RATIO);
    let hanging = rig.enter(&get("/"));
    assert_eq!(rig.after(ms(1999)).burst(1), 0);
    let second = rig.after(ms(1)).enter(&get("/"));
    drop(hanging);
    assert_eq!(rig.burst(1), 0, "the old probe has no place to give up");
    drop(second);
    let probe = rig.enter(&get("/"));
    assert!(std::thread::spawn(move || drop((probe, None::<u8>.as_slice()[0]))).join().is_err());
    assert_eq!(state(&rig), Open);
    assert_eq!(play(rig.after(ms(5000)), "."), Closed);
}

#[test]
fn a_probe_that_another_rule_refuses_takes_no_place() {
    let rig = Rig::new(&format!(
        "{}\n[[rule]]\nresource = '*'\norigin = 'blocked'\nwindow = {{ rate = '0/s' }}",
        on_all(&format!("breaker = {{ {RATIO} }}"))
    ));
    play(&rig, "xxxx");
    assert_eq!(rig.after(ms(5000)).refusal(&from("blocked")).reason(), Reason::Rate);
    assert_eq!(play(&rig, "."), Closed);
}

#[test]
fn a_service_slower_than_the_probe_timeout_can_still_close_it() {
    assert_eq!(taking(&half_open(RATIO), 30_000), Closed);
}

#[test]
fn a_probe_still_streaming_at_its_timeout_has_succeeded_once() {
    for (probes, expected) in [(1, Closed), (2, HalfOpen)] {
        let rig = half_open(&format!("{RATIO}, probes = {probes}"));
        let mut probe = rig.enter(&get("/"));
        probe.answered(false);
        assert_eq!(state(rig.after(ms(1999))), HalfOpen);
        assert_eq!(state(rig.after(ms(1))), expected);
        drop(probe);
        assert_eq!(state(&rig), expected);
    }
}

#[test]
fn a_call_from_before_the_trip_decides_nothing() {
    for failed in [false, true] {
        let rig = breaker(RATIO);
        let mut old = rig.enter(&get("/"));
        play(&rig, "xxxx");
        let _probe = rig.after(ms(5000)).enter(&get("/"));
        old.answered(failed);
        drop(old);
        assert_eq!((state(&rig), rig.burst(1)), (HalfOpen, 0));
    }
}

#[test]
fn an_open_breaker_refuses_before_a_queue_makes_anyone_wait() {
    let rig = Rig::new(
        &(on_all("breaker = { max_errors = 0, min_requests = 1 }")
            + "[[rule]]\nresource = '*'\nqueue = { rate = '10/s' }"),
    );
    play(&rig, "x");
    assert_eq!(rig.refusal(&get("/")).reason(), Reason::Breaker);
}

#[test]
fn each_key_has_its_own_breaker_which_lasts_while_it_is_open() {
    let rig = Rig::one(
        "key = 'origin'\nbreaker = { max_errors = 1, min_requests = 1, window = '5s', open_for = '1min' }",
    );
    let fail = |origin| rig.enter(&from(origin)).answered(true);
    ["a", "b"].into_iter().for_each(fail);
    (0..100).for_each(|_| drop(rig.after(ms(30)).rule()));
    fail("a");
    (0..1000).for_each(|_| drop(rig.after(ms(30)).rule()));
    assert_eq!(
        (rig.admitted(&from("a"), 1), rig.admitted(&from("b"), 1), rig.rule().keys, state(&rig)),
        (0, 1, 1, Open)
    );
}

#[test]
fn streams_that_started_well_count_for_it_while_they_run() {
    let rig = breaker(RATIO);
    let mut streams = [0; 10].map(|_| rig.enter(&get("/")));
    streams.iter_mut().for_each(|stream| stream.answered(false));
    assert_eq!(play(&rig, "xxxxxx"), Closed);
    let states = streams.map(|mut stream| {
        stream.set_outcome(Outcome::Failure);
        drop(stream);
        state(&rig)
    });
    assert_eq!(states[..3], [Closed, Closed, Open]);
}

#[test]
fn a_breaker_with_no_key_reports_no_keys() {
    let rig = breaker(RATIO);
    assert_eq!((play(&rig, "xxxx"), rig.rule().keys), (Open, 0));
}
