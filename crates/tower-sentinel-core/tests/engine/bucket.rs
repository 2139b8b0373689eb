use std::time::Duration;

use proptest::prelude::*;

use crate::support::*;

const WARMING: &str =
    "bucket = { rate = '100/s', burst = 200, warm_up = { from = '50/s', over = '10s' } }";

#[test]
fn it_starts_full_refills_at_its_rate_and_drops_the_surplus() {
    let rig = Rig::one("bucket = { rate = '100/s', burst = 200 }");
    assert_eq!(rig.burst(201), 200);
    assert_eq!(rig.refusal(&costing(3)).retry_after(), Some(ms(30)));
    assert_eq!(rig.at(250).burst(99), 25);
    assert_eq!(rig.at(3_600_000).burst(999), 200);
}

#[test]
fn traffic_at_exactly_the_rate_passes_with_no_burst_to_spare() {
    assert_eq!(Rig::one("bucket = { rate = '1000/s', burst = 1 }").steady(1000, 30), [1000; 30]);
}

#[test]
fn it_warms_evenly_and_is_cold_again_after_idling() {
    let rig = Rig::one(WARMING);
    assert_eq!(rig.burst(200), 50);
    assert_eq!(rig.refusal(&costing(2)).retry_after(), Some(ms(40)));
    let seconds = rig.steady(1000, 12);
    for (second, expected) in [(0, 52), (4, 72), (5, 77), (9, 97), (10, 100), (11, 100)] {
        assert!(seconds[second].abs_diff(expected) <= 1, "{seconds:?}");
    }
    assert_eq!(rig.after(ms(5000)).rule().warmth, Some(0.5));
    assert_eq!(rig.burst(300), 125);
    assert_eq!(rig.after(ms(60_000)).burst(200), 50);
}

#[test]
fn traffic_below_the_cold_rate_cools_it_and_traffic_at_that_rate_warms_it() {
    let rig = Rig::one(WARMING);
    rig.steady(50, 11);
    assert_eq!(rig.rule().warmth, Some(1.0));
    rig.steady(25, 4);
    assert!((rig.rule().warmth.unwrap() - 0.6).abs() < 1e-9);
    rig.steady(25, 10);
    assert_eq!(rig.burst(200), 50);
}

#[test]
fn a_call_bigger_than_the_cold_limit_still_passes_now_and_then() {
    for strategy in [WARMING, "window = { rate = '100/s', warm_up = { over = '10s' } }"] {
        let rig = Rig::one(strategy);
        assert_eq!(rig.admitted(&costing(80), 3), 1);
        assert_eq!(
            rig.after(rig.refusal(&costing(80)).retry_after().unwrap()).admitted(&costing(80), 3),
            1
        );
    }
}

#[test]
fn a_lowered_burst_leaves_it_empty_at_worst() {
    let rig = Rig::one("bucket = { rate = '1/s', burst = 1000 }");
    rig.burst(1000);
    rig.engine.replace(rules(&on_all("bucket = { rate = '1/s', burst = 10 }")));
    assert_eq!((rig.burst(1), rig.at(3000).burst(9)), (0, 3));
}

#[test]
fn keys_share_one_warmth() {
    let rig = Rig::one(&format!("key = 'origin'\n{WARMING}"));
    rig.steady(100, 11);
    assert_eq!(rig.admitted(&from("newcomer"), 300), 200);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn it_agrees_with_whole_number_arithmetic(
        rate in 1u64..5000,
        burst in 1u64..300,
        arrivals in prop::collection::vec((prop_oneof![0u64..3, 0u64..2000], 1u32..8), 1..300),
    ) {
        let rig = Rig::one(&format!("bucket = {{ rate = '{rate}/min', burst = {burst} }}"));
        // In sixty-thousandths of a token, so that a millisecond adds `rate`.
        let mut level = burst * 60_000;
        for (pause, cost) in arrivals {
            level = (level + pause * rate).min(burst * 60_000);
            let left = level.checked_sub(u64::from(cost) * 60_000);
            let decided = rig.after(ms(pause)).offer(&costing(cost));
            prop_assert_eq!(decided.is_ok(), left.is_some());
            if let Some(retry) = decided.err().and_then(|refusal| refusal.retry_after()) {
                let exact = Duration::from_nanos((u64::from(cost) * 60_000 - level) * 1_000_000 / rate);
                prop_assert!(retry.abs_diff(exact) < Duration::from_micros(1));
            }
            level = left.unwrap_or(level);
        }
    }
}

#[test]
fn a_call_of_the_whole_burst_gets_a_retry_time_at_which_it_passes_however_large() {
    for burst in [3, 1_000_000_000] {
        let rig = Rig::one(&format!("bucket = {{ rate = '7/s', burst = {burst} }}"));
        rig.burst(1);
        let retry = rig.refusal(&costing(burst)).retry_after().unwrap();
        assert_eq!(rig.after(retry).admitted(&costing(burst), 2), 1);
    }
}

#[test]
fn a_whole_tick_of_silence_cools_it_and_a_shorter_pause_keeps_its_trend() {
    for (pause, expected) in [(999, 0.5999), (1000, 0.4)] {
        let rig = Rig::one(WARMING);
        rig.steady(100, 5);
        let warmth = rig.after(ms(pause)).rule().warmth.unwrap();
        assert!((warmth - expected).abs() < 1e-9, "{warmth}");
    }
}

#[test]
fn a_rate_of_zero_has_no_reset_to_wait_for() {
    let rig = Rig::new(&(on_all("bucket = { rate = '0/s' }") + "[http]\nratelimit_headers = true"));
    assert_eq!(rig.refusal(&get("/")).balance().unwrap().reset, Duration::ZERO);
}
