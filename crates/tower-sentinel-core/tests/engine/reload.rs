use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tower_sentinel_core::{BreakerState, Decision};

use crate::support::*;

fn unnamed(fields: &str) -> String {
    format!("[[rule]]\nresource = '*'\n{fields}\n")
}

#[test]
fn what_was_spent_stays_spent() {
    for strategy in ["window", "bucket"] {
        for key in ["", "key = 'origin'", "key = 'route'"] {
            let limit = |count| unnamed(&format!("{key}\n{strategy} = {{ rate = '{count}/min' }}"));
            let rig = Rig::new(&limit(10));
            assert_eq!(rig.burst(20), 10);
            rig.engine.replace(rules(&(unnamed("concurrency = { limit = 9 }") + &limit(10))));
            assert_eq!(rig.burst(20), 0, "{strategy} {key}");
            rig.engine.replace(rules(&limit(12)));
            assert_eq!(rig.burst(20), 2, "{strategy} {key}");
        }
    }
}

#[test]
fn what_was_spent_stays_spent_through_a_rate_of_zero() {
    for strategy in ["window", "bucket"] {
        for (key, zero) in [("", "0/h"), ("key = 'origin'", "0/h"), ("key = 'origin'", "0/s")] {
            let limit = |rate| on_all(&format!("{key}\n{strategy} = {{ rate = '{rate}' }}"));
            let rig = Rig::new(&limit("10/h"));
            assert_eq!(rig.burst(7), 7);
            rig.engine.replace(rules(&limit(zero)));
            assert_eq!(rig.steady(10, 5), [0; 5]);
            rig.engine.replace(rules(&limit("10/h")));
            assert_eq!(rig.burst(20), 3, "{strategy} {key} {zero}");
        }
    }
}

#[test]
fn a_lowered_limit_holds_at_once_even_against_a_threads_batch() {
    let rig = Rig::one("window = { rate = '100000/s' }");
    rig.burst(10);
    rig.engine.replace(rules(&on_all("window = { rate = '15/s' }")));
    assert_eq!(rig.burst(100), 5);
}

#[test]
fn a_rule_keeps_its_state_and_identity_when_a_look_alike_is_added() {
    let limit = unnamed("window = { rate = '3/min' }");
    let rig = Rig::new(&limit);
    rig.burst(3);
    rig.engine.replace(rules(&(unnamed("shadow = true\nwindow = { rate = '1/min' }") + &limit)));
    assert_eq!(rig.refusal(&get("/")).rule(), "* window/1min");
    rig.engine.replace(rules(&(unnamed("window = { rate = '2/min' }") + &limit)));
    assert_eq!(rig.burst(1), 0);
}

#[test]
fn an_unrelated_change_leaves_breakers_open_and_warm_rules_warm() {
    let kept = on_all("bucket = { rate = '90/s', warm_up = { over = '2s' } }")
        + "[[rule]]\nresource = '/b'\nbreaker = { max_errors = 0, min_requests = 1 }\n";
    let rig = Rig::new(&kept);
    rig.steady(50, 3);
    rig.enter(&get("/b")).answered(true);
    rig.engine.replace(rules(&(unnamed("concurrency = { limit = 9 }") + &kept)));
    assert_eq!(
        (rig.rule().warmth, rig.engine.stats().rules[2].breaker),
        (Some(1.0), Some(BreakerState::Open))
    );
}

#[test]
fn each_field_changed_alone_takes_effect() {
    let before = "window = { rate = '1/h' }";
    let changes = [
        "enabled = false",
        "shadow = true",
        "origin = 'x'",
        "key = 'origin'",
        "via = '/x'",
        "counts = '/x'\nkey = 'origin'",
    ];
    for after in changes
        .map(|field| format!("{field}\n{before}"))
        .into_iter()
        .chain(["window = { rate = '1/s' }", "bucket = { rate = '1/h' }"].map(String::from))
    {
        let rig = Rig::one(before);
        assert_eq!(rig.burst(2), 1);
        rig.engine.replace(rules(&on_all(&after)));
        assert_eq!(rig.after(ms(1000)).burst(1), 1, "{after}");
    }
    let rig = Rig::one("queue = { rate = '1/h', max_wait = '0s' }");
    rig.burst(1);
    rig.engine.replace(rules(&on_all(
        "status = 418\nmessage = 'tea'\nqueue = { rate = '1/s', max_wait = '0s' }",
    )));
    let refusal = rig.refusal(&get("/"));
    assert_eq!(
        (refusal.status(), refusal.message(), refusal.retry_after()),
        (418, "tea", Some(ms(1000)))
    );
}

#[test]
fn a_thousand_reloads_under_traffic_exceed_no_limit_and_leak_no_permit() {
    let version = |number: usize| {
        let others = format!("[[rule]]\nresource = '/{number}'\nwindow = {{ rate = '1/s' }}\n");
        rules(
            &(others
                + &unnamed(&format!("concurrency = {{ limit = {} }}", 2 + number % 2))
                + "[[rule]]\nresource = '/'\nwindow = { rate = '5000/h' }"),
        )
    };
    let (rig, done, held, passed) =
        (Rig::new("rule = []"), AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    rig.engine.replace(version(0));
    let traffic = || {
        while !done.load(SeqCst) {
            let entries = ["/", "/other"].map(|path| {
                Some(rig.engine.decide(&get(path)))
                    .filter(|decision| matches!(decision, Decision::Pass(_)))
            });
            let count = entries.iter().flatten().count();
            passed.fetch_add(entries[0].is_some().into(), SeqCst);
            assert!(held.fetch_add(count, SeqCst) + count <= 3);
            held.fetch_sub(count, SeqCst);
        }
    };
    std::thread::scope(|scope| {
        let _threads = [scope.spawn(traffic), scope.spawn(traffic)];
        (1..=1000).for_each(|number| rig.engine.replace(version(number)));
        done.store(true, SeqCst);
    });
    assert_eq!(passed.into_inner() + rig.burst(6000), 5000);
    assert!(rig.engine.stats().resources.iter().all(|resource| resource.in_flight == 0));
    assert!(rig.offer(&Request { cost: 2, ..get("/other") }).is_ok());
}
