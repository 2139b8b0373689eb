use std::time::Duration;

use proptest::prelude::*;

use crate::support::*;

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn no_span_is_ever_over_the_limit_and_nothing_is_refused_without_cause(
        limit in prop_oneof![1u64..60, 60u64..3000],
        buckets in 1u64..60,
        keyed in any::<bool>(),
        arrivals in prop::collection::vec((prop_oneof![0u64..50, 0u64..30_000, 0u64..900_000], 1u32..6, 1usize..40, 1usize..4), 1..60),
    ) {
        let key = if keyed { "key = 'origin'" } else { "" };
        let rig = Rig::one(&format!("{key}\nwindow = {{ rate = '{limit}/s', buckets = {buckets} }}"));
        let mut admitted: Vec<(Duration, u32)> = Vec::new();
        for (pause, cost, calls, threads) in arrivals {
            let now = rig.after(Duration::from_micros(pause)).now();
            let passed = on_threads(threads, || rig.admitted(&costing(cost), calls));
            admitted.extend(std::iter::repeat_n((now, cost), passed));
            if passed < calls * threads {
                // A bucket, and a thread's batch within it, may be counted that much too long.
                let reach = ms(1001) + ms(1000) / buckets as u32;
                let recent: u64 = admitted.iter().filter(|(at, _)| *at + reach > now).map(|(_, cost)| u64::from(*cost)).sum();
                prop_assert!(recent + u64::from(cost) > limit);
            }
        }
        prop_assert!(worst_span(&admitted, ms(1000)) <= limit);
    }

    #[test]
    fn the_retry_time_is_the_first_moment_that_the_call_passes(limit in 1u32..400, cost in 1u32..4, pauses in prop::collection::vec(0u64..9000, 400)) {
        prop_assume!(cost <= limit);
        let rig = Rig::one(&format!("window = {{ rate = '{limit}/4s' }}"));
        let refusal = pauses.iter().cycle().find_map(|pause| rig.after(Duration::from_micros(*pause)).offer(&costing(cost)).err());
        let retry = refusal.unwrap().retry_after().unwrap();
        prop_assert!(rig.after(retry - Duration::from_nanos(1)).offer(&costing(cost)).is_err());
        prop_assert!(rig.after(Duration::from_nanos(1)).offer(&costing(cost)).is_ok());
    }
}

#[test]
fn sixteen_threads_on_a_frozen_clock_pass_exactly_the_limit() {
    for (limit, strategy) in [(100, "window"), (100, "bucket"), (9000, "window")] {
        let rig = Rig::one(&format!("{strategy} = {{ rate = '{limit}/s' }}"));
        assert_eq!(on_threads(16, || rig.burst(1000)), limit);
        assert_eq!(rig.at(1000).burst(20_000), limit);
    }
}

#[test]
fn what_an_idle_thread_set_aside_is_not_lost() {
    let rig = Rig::one("window = { rate = '5000/s' }");
    assert_eq!(on_threads(1, || rig.burst(10)), 10);
    assert_eq!(rig.at(500).burst(6000), 4990);
    assert_eq!(rig.at(1000).burst(6000), 10);
}

#[test]
fn a_burst_on_each_side_of_an_edge_gets_the_limit_once() {
    let rig = Rig::one("window = { rate = '100/s' }");
    assert_eq!(rig.at(499).burst(100), 100);
    assert_eq!(rig.at(1000).burst(100), 0);
    assert_eq!(rig.at(1499).burst(101), 100);
}

#[test]
fn steady_traffic_at_95_percent_is_never_refused() {
    for key in ["", "key = 'origin'"] {
        assert_eq!(
            Rig::one(&format!("{key}\nwindow = {{ rate = '200/s' }}")).steady(190, 60),
            [190; 60]
        );
    }
    assert_eq!(Rig::one("window = { rate = '40000/s' }").steady(38_000, 3), [38_000; 3]);
}

#[test]
fn a_flood_gets_at_least_97_percent() {
    for (limit, offered) in [(100, 1000), (1000, 1250), (10_000, 20_000)] {
        let passed: usize = Rig::one(&format!("window = {{ rate = '{limit}/s' }}"))
            .steady(offered, 10)
            .iter()
            .sum();
        assert!((limit * 97 / 10..=limit * 10).contains(&passed), "{passed} of {limit}/s");
    }
}

#[test]
fn traffic_at_exactly_a_small_limit_passes() {
    let rig = Rig::one("key = 'origin'\nwindow = { rate = '5/min' }");
    assert!((0..50).all(|turn| rig.at(turn * 12_000).burst(1) == 1));
    assert_eq!(Rig::one("window = { rate = '50/s', buckets = 50 }").steady(50, 5), [50; 5]);
}

#[test]
fn a_small_limit_is_counted_call_by_call() {
    let rig = Rig::one("window = { rate = '2/min' }");
    assert_eq!(rig.at(0).burst(1) + rig.at(1).burst(1), 2);
    assert_eq!(rig.at(60_000).burst(2), 1);
}

#[test]
fn a_rate_below_one_stretches_the_period() {
    let rig = Rig::one("window = { rate = '0.2/s' }");
    assert_eq!((rig.burst(3), rig.at(4999).burst(3), rig.at(5000).burst(3)), (1, 0, 1));
}

#[test]
fn a_call_that_can_never_pass_gets_no_retry_time_and_spends_nothing() {
    for strategy in [
        "window = { rate = '10/s' }",
        "bucket = { rate = '10/s' }",
        "queue = { rate = '10/s' }",
        "concurrency = { limit = 10 }",
    ] {
        let rig = Rig::one(strategy);
        let refusal = rig.refusal(&costing(11));
        assert_eq!((refusal.retry_after(), refusal.is_final()), (None, true), "{strategy}");
        assert_eq!(rig.offer(&costing(10)), Ok(Duration::ZERO), "{strategy}");
    }
}

#[test]
fn a_rate_of_zero_refuses_all() {
    let strategies = [
        "window = { rate = '0/s' }",
        "bucket = { rate = '0/s', burst = 5 }",
        "queue = { rate = '0/s', overflow = 'pass' }",
        "concurrency = { limit = 0 }",
    ];
    for strategy in strategies {
        assert!(Rig::one(strategy).refusal(&get("/")).is_final(), "{strategy}");
        assert!(Rig::one(strategy).refusal(&costing(0)).is_final(), "{strategy}");
    }
}

#[test]
fn a_warming_window_ramps_from_a_third_and_small_rates_still_admit() {
    let rig = Rig::one("window = { rate = '99/s', warm_up = { over = '10s' } }");
    assert_eq!(rig.burst(100), 33);
    assert_eq!(rig.refusal(&get("/")).retry_after(), Some(ms(1000)));
    let seconds = rig.steady(500, 14);
    assert!(
        (60..=73).contains(&seconds[5])
            && seconds[12] >= 95
            && seconds.iter().all(|passed| *passed <= 99),
        "{seconds:?}"
    );
    for strategy in ["window", "bucket", "queue"] {
        for rate in [1, 2] {
            let seconds = Rig::one(&format!(
                "{strategy} = {{ rate = '{rate}/s', warm_up = {{ over = '5s' }} }}"
            ))
            .steady(10, 20);
            assert!(
                seconds[0] >= 1 && seconds[10..].iter().sum::<usize>() == 10 * rate,
                "{strategy}: {seconds:?}"
            );
        }
    }
}

#[test]
fn a_clock_that_steps_back_starts_a_new_window() {
    for strategy in ["window = { rate = '5/min' }", "bucket = { rate = '5/min' }"] {
        let rig = Rig::one(strategy);
        assert_eq!(rig.at(3_600_000).burst(9), 5);
        assert_eq!(rig.at(3_599_990).burst(9), 0, "a jitter is no step");
        assert_eq!(rig.at(1000).burst(9), 5);
        assert_eq!(rig.only_resource().window.passed, 5);
        assert_eq!(rig.at(61_000).burst(9), 5);
    }
}

#[test]
fn a_call_that_costs_nothing_passes_a_full_window_and_does_not_delay_it() {
    let rig = Rig::one("window = { rate = '100/h' }");
    assert_eq!(rig.burst(101), 100);
    assert_eq!(rig.at(60_000).admitted(&costing(0), 1), 1);
    assert_eq!(rig.refusal(&get("/")).retry_after(), Some(ms(3_540_000)));
    assert_eq!(rig.at(3_600_000).burst(101), 100);
}
