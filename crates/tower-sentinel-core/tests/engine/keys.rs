use crate::support::*;

fn at(ip: &str) -> Request {
    Request { ip: Some(ip.parse().unwrap()), ..get("/") }
}

#[test]
fn addresses_are_grouped_as_clients_are() {
    let pairs = [
        ("2001:db8:0:1::1", "2001:db8:0:1:ffff::2", 1),
        ("2001:db8:0:1::1", "2001:db8:0:2::1", 2),
        ("192.0.2.1", "::ffff:192.0.2.1", 1),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", 2),
        ("64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2", 2),
        ("64:ff9b:1:7::192.0.2.1", "64:ff9b:1:7::192.0.2.2", 2),
        ("64:ff9b::192.0.2.1", "192.0.2.1", 1),
    ];
    for (first, second, budgets) in pairs {
        let rig = Rig::one("key = 'ip'\nwindow = { rate = '1/min' }");
        assert_eq!(
            rig.admitted(&at(first), 2) + rig.admitted(&at(second), 2),
            budgets,
            "{first} {second}"
        );
    }
}

#[test]
fn a_list_holds_a_translated_client_by_either_address() {
    for entry in ["192.0.2.0/24", "64:ff9b::/96"] {
        let rig = Rig::one(&format!("access = {{ deny = ['{entry}'] }}"));
        assert_eq!(
            ["64:ff9b::192.0.2.1", "198.51.100.1"].map(|ip| rig.admitted(&at(ip), 1)),
            [0, 1]
        );
    }
}

#[test]
fn a_missing_address_is_an_error_unless_the_rule_says_what_to_do() {
    let window = "window = { rate = '1/min' }";
    let cases = [
        (format!("key = 'ip'\n{window}"), 1),
        (format!("key = ['route', 'ip']\n{window}"), 1),
        ("access = { deny = ['10.0.0.0/8'] }".to_owned(), 5),
        ("access = { allow = ['10.0.0.0/8', 'billing'] }".to_owned(), 0),
    ];
    for (fields, if_shared) in cases {
        let rig = Rig::one(&format!("status = 418\nmessage = 'tea'\n{fields}"));
        let refusal = rig.refusal(&get("/"));
        assert_eq!((refusal.status(), refusal.message().contains("missing_key")), (500, true));
        assert_eq!(
            (rig.burst(4), rig.rule().missing_address, rig.rule().missing_key),
            (0, true, 5)
        );

        let with = |option| Rig::one(&format!("{option}\n{fields}")).burst(5);
        let options = ["missing_key = 'share'", "missing_key = 'skip'", "shadow = true"];
        assert_eq!(options.map(with), [if_shared, 5, 5], "{fields}");
    }
}

#[test]
fn a_list_that_can_judge_a_call_by_its_origin_needs_no_address() {
    let rig = Rig::one("access = { allow = ['10.0.0.0/8', 'billing'], deny = ['bot'] }");
    let status = |origin| rig.offer(&from(origin)).map_or_else(|refusal| refusal.status(), |_| 200);
    assert_eq!(["billing", "bot", "other"].map(status), [200, 403, 500]);
}

#[test]
fn each_rule_counts_the_calls_that_lack_what_it_goes_by() {
    let window = "window = { rate = '9/min' }";
    let cases = [
        (format!("key = 'origin'\n{window}"), 3),
        (format!("key = 'origin'\nmissing_key = 'skip'\n{window}"), 3),
        (format!("origin = 'a'\n{window}"), 3),
        (format!("origin = ''\n{window}"), 0),
        ("access = { deny = ['x'] }".to_owned(), 3),
        (format!("key = 'route'\n{window}"), 5),
        (window.to_owned(), 0),
    ];
    for (fields, expected) in cases {
        let rig = Rig::one(&fields);
        assert_eq!(rig.burst(3) + rig.admitted(&from("a"), 2), 5);
        assert_eq!(rig.rule().missing_key, expected, "{fields}");
    }
}

#[test]
fn calls_that_lack_the_key_share_a_budget_unless_skipped() {
    assert_eq!(Rig::one("key = 'origin'\nwindow = { rate = '2/min' }").burst(5), 2);
    assert_eq!(
        Rig::one("key = 'origin'\nmissing_key = 'skip'\nwindow = { rate = '2/min' }").burst(5),
        5
    );
}

#[test]
fn overrides_replace_fields_for_the_keys_they_name() {
    let rig = Rig::one(
        "key = ['origin', 'ip']\nbucket = { rate = '1/min', burst = 2 }\noverrides = { 'vip|192.0.2.1' = { burst = 7 }, 'vip|2001:db8::/64' = { rate = '0/s' } }",
    );
    let vip = |ip| rig.admitted(&Request { origin: Some("vip".into()), ..at(ip) }, 9);
    assert_eq!(
        (vip("192.0.2.1"), vip("192.0.2.2"), vip("2001:db8::5"), rig.admitted(&at("192.0.2.1"), 9)),
        (7, 2, 0, 2)
    );

    let rig = Rig::one(
        "key = 'ip'\nwindow = { rate = '1/min' }\noverrides = { '192.0.2.1' = { rate = '3/h' } }",
    );
    assert_eq!(rig.admitted(&at("192.0.2.1"), 9), 3);
    (0..200).for_each(|_| drop(rig.after(ms(1000)).rule()));
    assert_eq!(rig.admitted(&at("192.0.2.1"), 9), 0, "it is remembered for its own period");

    let rig = Rig::new(
        &(on_all(
            "key = 'route'\nwindow = { rate = '1/min' }\noverrides = { 'GET /a' = { rate = '4/min' } }",
        ) + "[http]\nroutes = ['/a', '/b']"),
    );
    assert_eq!((rig.admitted(&get("/a"), 9), rig.admitted(&get("/b"), 9)), (4, 1));
}

#[test]
fn path_parameters_are_keys_by_name_or_place_after_decoding() {
    for key in ["path:id", "arg:1", "arg:-1"] {
        let rig = Rig::new(&format!(
            "[[rule]]\nresource = '/t/{{team}}/u/{{id}}'\nkey = '{key}'\nwindow = {{ rate = '1/min' }}"
        ));
        assert_eq!(
            ["/t/a/u/7", "/t/b/u/%37", "/t/a/u/8"].map(|path| rig.admitted(&get(path), 1)),
            [1, 0, 1],
            "{key}"
        );
    }
    let rig = Rig::one("key = 'path:file'\nwindow = { rate = '1/min' }");
    let routed = |path| rig.admitted(&Request { template: Some("/f/{*file}"), ..get(path) }, 1);
    assert_eq!(["/f/a/b", "/f/a/c", "/f/a/b"].map(routed), [1, 1, 0]);
    assert_eq!(["/f//a/b", "/f/./a/b/", "/f/x/../a%2Fb"].map(routed), [0, 0, 0]);
}

#[test]
fn only_keys_leaves_other_keys_alone() {
    let rig = Rig::one("key = 'origin'\nonly_keys = 'bot-.*'\nwindow = { rate = '1/min' }");
    assert_eq!(
        ["bot-a", "bot-b", "a-bot-a", ""].map(|origin| rig.admitted(&from(origin), 3)),
        [1, 1, 3, 3]
    );
}

#[test]
fn a_spent_key_that_keeps_calling_stays_limited_in_a_flood_of_others() {
    for max_keys in [100, 20_000] {
        let rig =
            Rig::one(&format!("key = 'ip'\nmax_keys = {max_keys}\nwindow = {{ rate = '1/h' }}"));
        assert_eq!(rig.admitted(&client(0), 2), 1);
        for number in 1..=10 * max_keys {
            assert_eq!(rig.admitted(&client(number), 1), 1);
            assert!(
                number % (max_keys / 10) != 0 || rig.offer(&client(0)).is_err(),
                "after {number}"
            );
        }
        assert_eq!(rig.rule().keys, max_keys as usize);
        assert_eq!(rig.admitted(&client(10 * max_keys), 1), 0, "the newest is remembered");
    }
}

#[test]
fn a_key_with_calls_in_flight_is_never_evicted() {
    let rig = Rig::one("key = 'ip'\nmax_keys = 10\nconcurrency = { limit = 1 }");
    let _held = rig.enter(&client(0));
    (1..3000).for_each(|number| drop(rig.enter(&client(number))));
    assert_eq!(rig.admitted(&client(0), 1), 0);
    assert!(rig.rule().keys <= 10);
}

#[test]
fn idle_keys_are_reclaimed_unasked_and_spent_ones_are_not() {
    for strategy in [
        "window = { rate = '1/min' }",
        "bucket = { rate = '1/min' }",
        "queue = { rate = '1/min', max_wait = '0s' }",
    ] {
        let rig = Rig::one(&format!("key = 'ip'\n{strategy}"));
        let all = || (0..5000).map(|number| rig.admitted(&client(number), 1)).sum::<usize>();
        let trickle = |steps| (0..steps).for_each(|_| _ = rig.after(ms(100)).offer(&client(9999)));
        assert_eq!(all(), 5000);
        trickle(590);
        assert_eq!(all(), 0, "{strategy}");
        trickle(60);
        assert_eq!(rig.rule().keys, 1, "{strategy}");
    }
}

#[test]
fn a_refused_call_makes_no_key() {
    let rig = Rig::new(
        &(on_all("key = 'ip'\nwindow = { rate = '1/h' }")
            + "[[rule]]\nresource = '*'\nwindow = { rate = '0/s' }"),
    );
    assert_eq!(
        ((0..50).map(|number| rig.admitted(&client(number), 1)).sum::<usize>(), rig.rule().keys),
        (0, 0)
    );
}

#[test]
fn the_most_refused_keys_stand_out_from_a_crowd() {
    let rig = Rig::one("key = 'ip'\nwindow = { rate = '0/s' }");
    for number in 0..2000 {
        rig.admitted(&client(number), 1);
        rig.admitted(&at("2001:db8::1"), usize::from(number % 4 == 0));
    }
    let top = &rig.rule().top_keys[0];
    assert_eq!((top.key.as_str(), top.refused), ("2001:db8::/64", 500));
}
