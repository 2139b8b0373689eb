//! Several rules on one call, and the options that any rule may have.

use std::sync::Mutex;

use tower_sentinel_core::{Decision, Reason};

use crate::support::*;

#[test]
fn a_refused_call_spends_nothing_in_either_order() {
    let global = "{ resource = '*', window = { rate = '100/min' } }";
    let each = "{ resource = '*', key = 'origin', bucket = { rate = '5/min' } }";
    for text in [format!("rule = [{global}, {each}]"), format!("rule = [{each}, {global}]")] {
        let rig = Rig::new(&text);
        assert_eq!(
            (on_threads(4, || rig.admitted(&from("a"), 250)), rig.admitted(&from("b"), 5)),
            (5, 5)
        );
        assert_eq!(
            (0..200).map(|number| rig.admitted(&from(&number.to_string()), 1)).sum::<usize>(),
            90
        );
    }
}

#[test]
fn the_refusal_has_the_longest_retry_time_and_access_comes_first() {
    let rig = Rig::new(
        "rule = [{ resource = '*', window = { rate = '1/s' } }, { name = 'hourly', resource = '*', window = { rate = '1/h' } },
                 { resource = '*', origin = 'x', window = { rate = '0/s' } }, { resource = '*', access = { deny = ['x'] } }]",
    );
    rig.burst(1);
    let refusal = rig.refusal(&get("/"));
    assert_eq!((refusal.rule(), refusal.retry_after()), ("hourly", Some(ms(3_600_000))));
    assert_eq!(rig.refusal(&from("x")).reason(), Reason::Access);
}

#[test]
fn two_hundred_at_once_peak_at_the_concurrency_limit_even_on_a_new_key() {
    for key in ["", "key = 'origin'"] {
        let (rig, held) =
            (Rig::one(&format!("{key}\nconcurrency = {{ limit = 10 }}")), Mutex::new(Vec::new()));
        let passed = on_threads(200, || {
            let decision = rig.engine.decide(&from("new"));
            let passed = matches!(decision, Decision::Pass(_));
            held.lock().unwrap().push(decision);
            passed.into()
        });
        assert_eq!((passed, rig.only_resource().in_flight), (10, 10));
        assert!(!rig.refusal(&from("new")).is_final());
        drop(held);
        assert_eq!(
            (
                rig.only_resource().in_flight,
                rig.offer(&Request { cost: 10, ..from("new") }).is_ok()
            ),
            (0, true)
        );
    }
}

#[test]
fn a_shadow_counts_what_it_would_refuse_and_refuses_nothing() {
    let rig = Rig::new(
        &(on_all("shadow = true\nwindow = { rate = '1/min' }")
            + "[[rule]]\nresource = '*'\nwindow = { rate = '3/min' }"),
    );
    assert_eq!(rig.burst(10), 3);
    assert_eq!(
        (rig.rule().shadow_refused, rig.rule().refused, rig.only_resource().total.refused),
        (9, 0, 7)
    );

    for strategy in [
        "queue = { rate = '1/s', max_wait = '1s' }",
        "concurrency = { limit = 2 }",
        "access = { deny = ['x'] }",
    ] {
        let rig = Rig::one(&format!("shadow = true\n{strategy}"));
        let _held = [from("a"), from("b"), from("x")].map(|call| rig.enter(&call));
        assert_eq!(rig.rule().shadow_refused, 1, "{strategy}");
    }
}

#[test]
fn a_disabled_rule_does_nothing() {
    let rig = Rig::one("enabled = false\nwindow = { rate = '0/s' }");
    assert_eq!((rig.burst(3), rig.rule().matched), (3, false));
}

#[test]
fn a_rule_applies_to_named_origins_or_to_all_but_those() {
    for (origin, limited) in [
        ("['a', 'b']", [true, false, false]),
        ("{ except = ['a'] }", [false, true, true]),
        ("{ except = ['a', ''] }", [false, true, false]),
    ] {
        let rig = Rig::one(&format!("origin = {origin}\nwindow = {{ rate = '0/s' }}"));
        assert_eq!(
            ["a", "c", ""].map(|origin| rig.offer(&from(origin)).is_err()),
            limited,
            "{origin}"
        );
    }
}

#[test]
fn an_allow_list_admits_only_those_on_it() {
    let rig = Rig::one(
        "access = { allow = ['a', '10.0.0.0/8', '2001:db8::/32', '::ffff:192.0.2.1'], deny = ['10.9.0.0/16'] }",
    );
    let outside = |origin| Request { ip: client(1).ip, ..from(origin) };
    assert_eq!(
        ["a", "aa", "A", ""].map(|origin| rig.offer(&outside(origin)).is_ok()),
        [true, false, false, false]
    );
    let addresses = [
        "10.1.2.3",
        "10.9.0.1",
        "11.0.0.0",
        "9.255.255.255",
        "2001:db8::1",
        "2001:db9::",
        "::ffff:10.0.0.1",
        "192.0.2.1",
    ];
    let admitted = addresses
        .map(|ip| rig.offer(&Request { ip: Some(ip.parse().unwrap()), ..get("/") }).is_ok());
    assert_eq!(admitted, [true, false, false, false, true, false, true, true]);
    assert_eq!((rig.refusal(&outside("b")).status(), rig.rule().missing_address), (403, false));

    assert!(rig.offer(&outside("10.0.0.0/8")).is_err());
    assert!(Rig::one("access = { allow = ['origin:10.0.0.1'] }").offer(&from("10.0.0.1")).is_ok());

    let by_name = Rig::one("access = { deny = ['a'] }");
    assert_eq!((by_name.burst(1), by_name.rule().missing_address), (1, false));
}

#[test]
fn relate_refuses_one_resource_while_another_is_busy() {
    for strategy in
        ["window = { rate = '3/s' }", "bucket = { rate = '3/s' }", "concurrency = { limit = 3 }"]
    {
        let rig = Rig::new(&format!("[[rule]]\nresource = '/read'\ncounts = '/write'\n{strategy}"));
        let _reads: Vec<_> = (0..20).map(|_| rig.enter(&get("/read"))).collect();
        let mut writes = vec![rig.enter(&get("/write")), rig.enter(&get("/write"))];
        assert_eq!(rig.admitted(&get("/read"), 1), 1, "{strategy}");
        writes.extend((0..50).map(|_| rig.enter(&get("/write"))));
        assert_eq!(rig.admitted(&get("/read"), 1), 0, "{strategy}");
        drop(writes);
        assert_eq!(rig.at(1000).admitted(&get("/read"), 1), 1, "{strategy}");
    }
}

#[test]
fn a_call_that_is_both_counted_and_limited_is_counted_once() {
    let rig = Rig::new("[[rule]]\nresource = '/a'\ncounts = '*'\nwindow = { rate = '5/s' }");
    assert_eq!(
        (rig.admitted(&get("/b"), 2), rig.admitted(&get("/a"), 9), rig.admitted(&get("/b"), 2)),
        (2, 3, 2)
    );
}

#[test]
fn a_fixed_cost_replaces_the_calls_own() {
    assert_eq!(Rig::one("cost = 4\nwindow = { rate = '10/s' }").admitted(&costing(9), 5), 2);
}

#[test]
fn balances_tell_what_is_left() {
    let rig = Rig::new(
        "http = { ratelimit_headers = true }
         rule = [{ resource = '*', concurrency = { limit = 4 } }, { resource = '*', window = { rate = '5/min' } }, { resource = '*', bucket = { rate = '1/10s', burst = 3 } }]",
    );
    let _first = rig.enter(&get("/"));
    let second = rig.at(4000).enter(&get("/"));
    let mut headers = http::HeaderMap::new();
    second.add_ratelimit_headers(&mut headers);
    assert_eq!(headers["ratelimit"], r#""rule-3";r=1;t=6, "rule-1";r=2, "rule-2";r=3;t=56"#);
    assert_eq!(
        headers["ratelimit-policy"],
        r#""rule-3";q=3;w=30, "rule-1";q=4;qu="concurrent-requests", "rule-2";q=5;w=60"#
    );
}
