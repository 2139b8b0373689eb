//! Reserve on entry, settle once.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tower_sentinel_core::Outcome;

use super::*;

fn each(fields: &str, test: impl Fn(Rig)) {
    for strategy in STRATEGIES {
        println!("{strategy}");
        test(Rig::one(&format!("{strategy}\n{fields}")));
    }
}

#[test]
fn of_five_parallel_calls_that_each_cost_more_than_the_limit_one_passes() {
    each("settle = true\ncost = 100", |rig| {
        let first = rig.enter(&get("/"));
        assert_eq!(rig.burst(4), 0);
        settle(first, 130);
        assert_eq!((read(&rig, "").remaining, read(&rig, "").debt), (0, 30));
    });
}

#[test]
fn an_estimate_above_the_limit_is_cut_to_it() {
    each("settle = true\ncost = 1024", |rig| {
        settle(rig.enter(&get("/")), 7);
        assert_eq!(read(&rig, "").remaining, 93);
    });
}

#[test]
fn a_key_in_debt_is_refused_even_at_no_cost_until_its_retry_time() {
    each("settle = true", |rig| {
        settle(rig.enter(&costing(0)), 100);
        settle(rig.enter(&costing(0)), 15_000);
        for cost in [0, 50] {
            let wait = rig.refusal(&costing(cost)).retry_after().unwrap();
            assert!(wait >= ms(if cost == 0 { 150 * 60_000 } else { 30_000 }), "{wait:?}");
            rig.after(wait - ms(1)).refusal(&costing(cost));
            drop(rig.after(ms(1)).enter(&costing(cost)));
        }
    });
}

#[test]
fn in_the_long_run_a_key_gets_its_rate_whatever_it_estimates() {
    for (strategy, minutes) in STRATEGIES.into_iter().zip([1, 1, 60]) {
        for (estimate, real) in [(1, 70), (1, 950), (30, 2), (10, 10)] {
            let rig = Rig::one(&format!("{strategy}\nsettle = true\ncost = {estimate}"));
            let mut spent = 0;
            for _ in 0..100 * 100 {
                if let tower_sentinel_core::Decision::Pass(entry) = rig.engine.decide(&get("/")) {
                    settle(entry, real);
                    spent += real;
                }
                rig.after(ms(600 * minutes));
            }
            let least = 100 * (100 - estimate) * 9 / 10;
            assert!(
                (least..=10_100 + real).contains(&spent),
                "{strategy} {estimate} {real}: {spent}"
            );
        }
    }
}

#[test]
fn a_refund_after_the_period_has_moved_on_credits_nothing_to_the_new_one() {
    each("settle = true", |rig| {
        let old = rig.enter(&costing(100));
        settle(rig.at(3_600_000).enter(&costing(100)), 100);
        settle(old, 0);
        assert_eq!(read(&rig, "").remaining, 0);
    });
}

#[test]
fn a_busy_bucket_refunds_long_calls_in_full() {
    let rig = Rig::one("bucket = { rate = '100/min' }\nsettle = true");
    settle(rig.enter(&costing(80)), 80);
    let long = rig.enter(&costing(10));
    settle(rig.at(6000).enter(&costing(20)), 20);
    settle(long, 0);
    assert_eq!(read(&rig, "").remaining, 10);
}

#[test]
fn hanging_up_a_panic_or_silence_is_never_free() {
    each("settle = true\ncount_if = ['failure']\ncost = 10", |rig| {
        drop(rig.enter(&get("/")));
        rig.enter(&get("/")).meter().unwrap().charge(1);
        rig.enter(&get("/")).meter().unwrap().charge(15);
        rig.enter(&get("/")).set_outcome(Outcome::Unreported);
        let panicking = || {
            let entry = rig.enter(&get("/"));
            entry.meter().unwrap().charge(0);
            std::panic::resume_unwind(Box::new(entry.ending().is_some()))
        };
        assert!(catch_unwind::<_, ()>(AssertUnwindSafe(panicking)).is_err());
        assert_eq!((read(&rig, "").remaining, rig.rule().unsettled), (45, 1));
    });
}

#[test]
fn a_cost_header_that_is_missing_or_bad_keeps_the_reservation_and_is_counted() {
    each("settle = 'header:x-cost'\ncost = 10", |rig| {
        for told in [None, Some("-1"), Some("99999999999"), Some("ten"), Some(""), Some(" 3 ")] {
            let mut entry = rig.enter(&get("/"));
            entry.hear_fields(|name| told.filter(|_| name == "x-cost"));
            answer(entry, 200);
        }
        assert_eq!((read(&rig, "").remaining, rig.rule().unsettled), (47, 5));
    });
}

#[test]
fn count_if_refunds_other_answers_and_reset_if_clears_the_count() {
    each("count_if = [401, '5xx']\nreset_if = ['success']", |rig| {
        for (status, left) in [(401, 99), (404, 99), (503, 98), (302, 98), (204, 100)] {
            answer(rig.enter(&get("/")), status);
            assert_eq!(read(&rig, "").remaining, left, "{status}");
        }
    });
}

#[test]
fn refunded_calls_leave_a_small_window_exact() {
    let rig = Rig::one("window = { rate = '2/min' }\nkey = 'origin'\ncount_if = [401]");
    (0..100).for_each(|at| answer(rig.at(at).enter(&from("a")), 200));
    [100, 200].into_iter().for_each(|at| answer(rig.at(at).enter(&from("a")), 401));
    assert_eq!(rig.refusal(&from("a")).retry_after(), Some(ms(59_900)));
}

#[test]
fn a_call_that_is_refused_after_a_wait_is_refunded_and_one_that_leaves_is_not() {
    let rig = Rig::new(&format!(
        "{}[[rule]]\nresource = '*'\nconcurrency = {{ limit = 1, max_wait = '1s' }}",
        on_all("window = { rate = '100/min' }\ncount_if = ['success']")
    ));
    let _running = rig.enter(&get("/"));
    let [refused, leaver] = [(); 2].map(|()| rig.wait(&get("/")));
    drop(leaver);
    assert!(rig.at(1000).resume(refused).is_err());
    assert_eq!(read(&rig, "").remaining, 98);
}

#[test]
fn threads_that_settle_lose_nothing() {
    for strategy in ["window = { rate = '1000000/h' }", "bucket = { rate = '1000000/h' }"] {
        let rig = Rig::one(&format!("{strategy}\nsettle = true\ncost = 9"));
        let calls = on_threads(4, || {
            (0..2000).map(|it| settle(rig.enter(&get("/")), 3 + it % 2 * 14)).count()
        });
        assert_eq!(read(&rig, "").remaining, 1_000_000 - 10 * calls as u64);
    }
}

#[test]
fn what_a_handler_has_charged_stands_even_if_its_call_then_fails() {
    each("settle = true\ncount_if = ['success']\ncost = 10", |rig| {
        answer(rig.enter(&get("/")), 408);
        let mut broken = rig.enter(&get("/"));
        broken.meter().unwrap().charge(30);
        broken.replied(Reply { status: Some(200), has_failed: true });
        broken.answered(true);
        drop(broken);
        assert_eq!(read(&rig, "").remaining, 70);
    });
}
