//! The rule file and the builder.

use std::error::Error;
use std::io;

use tower_sentinel::internal::Validated;
use tower_sentinel::rule::*;
use tower_sentinel::{Loader, Rules};
use tower_sentinel_tests::ms;

fn error(text: &str) -> String {
    Rules::from_toml(text).unwrap_err().to_string()
}

#[test]
fn an_error_names_the_line_the_field_and_the_fix() {
    let cases = [
        ("window = { treshold = 5 }", "`window.treshold`: unknown field; did you mean `rate`?"),
        ("windw = { rate = '5/s' }", "`windw`: unknown field; did you mean `window`?"),
        ("window = { rate = 5 }", "`window.rate`: expected text in quotes, such as \"100/s\""),
        ("window = '5/s'", "expected a table"),
        ("window = { rate = '5 a sec' }", "write it like \"100/s\""),
        ("window = { rate = '1,000/s' }", "thousands or a fraction"),
        ("window = { rate = '2.5/s' }", "whole calls"),
        ("window = { rate = '1000000001/s' }", "limit of 1000000000/s"),
        ("window = {}", "missing field `rate`"),
        (
            "queue = { rate = '5/s', max_wait = '5' }",
            "`queue.max_wait`: \"5\" is not a length of time",
        ),
        ("queue = { rate = '5/s', overflow = 'drop' }", "is not one of [\"refuse\", \"pass\"]"),
        ("bucket = { rate = '5/s', burst = 0 }", "`bucket.burst`"),
        ("bucket = { rate = '5/s', burst = -1 }", "expected a whole number"),
        (
            "bucket = { rate = '5/s', warm_up = { from = '6/s', over = '1s' } }",
            "`bucket.warm_up.from`: must be above zero and at most 5/s",
        ),
        ("breaker = { max_error_ratio = 50 }", "for 50% write 0.5"),
        ("breaker = { max_slow_ratio = 0.5 }", "needs `slow_above`"),
        ("breaker = {}", "needs `max_error_ratio`"),
        ("access = { allow = ['10.0.0.300/8'] }", "not an address or a range"),
        ("access = { allow = [] }", "needs someone"),
        ("key = 'heder:x'\nconcurrency = { limit = 1 }", "did you mean `header:NAME`?"),
        ("key = 'path:id'\nconcurrency = { limit = 1 }", "no parameter {id}"),
        ("overrides = { vip = { limit = 2 } }\nconcurrency = { limit = 1 }", "needs a key"),
        (
            "overrides = { vip = { burst = 2 } }\nkey = 'origin'\nconcurrency = { limit = 1 }",
            "`overrides.vip`: has a field that `concurrency` does not",
        ),
        (
            "overrides = { '10.0.0.0/8' = { limit = 2 } }\nkey = 'ip'\nconcurrency = { limit = 1 }",
            "is a range",
        ),
        ("counts = '/b'\nqueue = { rate = '1/s' }", "not with `queue`"),
        ("cluster = true\nbreaker = { max_errors = 1 }", "not with `breaker`"),
        (
            "cluster = true\nwindow = { rate = '1/s', warm_up = { over = '1s' } }",
            "does not work with `warm_up`",
        ),
        ("cluster = true\nwindow = { rate = '1/s' }", "$SENTINEL_REDIS_URL"),
        ("bucket = { rate = '1/s' }\nwindow = { rate = '1/s' }", "split it into two rules"),
        ("name = 'first'\nwindow = { rate = '1/s' }", "another rule is also called"),
    ];
    for (fields, expected) in cases {
        let error = error(&format!(
            "[[rule]]\nname = 'first'\nresource = '*'\nwindow = {{ rate = '1/s' }}\n[[rule]]\nresource = '/a'\n{fields}"
        ));
        assert!(
            error.starts_with("line 7: rule 2: ") && error.contains(expected),
            "{fields}: {error}"
        );
    }
}

#[test]
fn a_bad_pattern_or_section_says_what_to_write() {
    let patterns = [
        ("/users/:id", "`{id}`"),
        ("GTE /a", "`GET`"),
        ("GET:/a", "\"GET /a\""),
        ("/a/*/b", "only end"),
        ("/a?b=1", "query"),
        ("/a/**", "regex"),
        ("db.*", "regex"),
    ];
    for (pattern, expected) in patterns {
        assert!(
            error(&format!("rule = [{{ resource = '{pattern}', window = {{ rate = '1/s' }} }}]"))
                .contains(expected),
            "{pattern}"
        );
    }
    let files = [
        (
            "\n[http]\norigin_header = 'x-who'",
            "line 3: `http.origin_header`: anyone could forge it",
        ),
        ("[http]\nexclude = ['health']", "line 2: `http.exclude`: a path starts with a slash"),
        ("[overload]\nmax_cpu = 80", "line 2: `overload.max_cpu`"),
        ("[overload]\nfair_by = 'ip'", "line 2: `overload.fair_by`: needs adaptive = true"),
        ("[overload]\nadaptive = true\nfair_by = 'heder:x'", "line 3: `overload.fair_by`"),
        ("[[rules]]\nresource = '*'", "line 1: `rules`: unknown field; did you mean `rule`?"),
        ("[rule]\nresource = '*'", "line 1: `rule`: each rule starts with [[rule]]"),
        ("[[rule]]\nresource = '*'", "line 2: rule 1: `resource`: the rule has no strategy"),
        (
            "[[rule]]\nresource = { regex = 'a)|(b' }\nwindow = { rate = '1/s' }",
            "line 2: rule 1: `resource`: the regular expression is not valid",
        ),
        ("# only a comment\n", "is empty"),
        ("a = \n", "line 1: "),
    ];
    for (text, expected) in files {
        assert!(error(text).starts_with(expected), "{}", error(text));
    }
}

#[test]
fn a_redis_password_is_in_no_error() {
    let files = [
        "[cluster]\nredis = 'redis://:hunter2@host:port'",
        "cluster = 'redis://:hunter2@host'",
        "[cluster]\nredis = 'redis://:hunter2@host",
        "[cluster]\nnodes = 'redis://:hunter2@host'",
        "[cluster]\ntimeout = 'redis://:hunter2@host'",
    ];
    for text in files {
        let error = Rules::from_toml(text).unwrap_err();
        for link in std::iter::successors(Some(&error as &dyn Error), |link| (*link).source()) {
            assert!(!format!("{link} {link:?}").contains("hunter2"), "{link:?}");
        }
    }
    assert!(
        !format!(
            "{:?}",
            Rules::from_toml("[cluster]\nredis = 'redis://:hunter2@host'").unwrap().set()
        )
        .contains("hunter2")
    );
}

#[test]
fn an_error_gives_the_one_behind_it_and_still_clones_and_compares() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rules.toml");
    let load = || Rules::from_file(&path).unwrap_err();
    let kind = |error: &dyn Error| error.source()?.downcast_ref().map(io::Error::kind);
    let missing = load();
    assert_eq!(kind(&missing.clone()), Some(io::ErrorKind::NotFound));
    assert_eq!(missing, load());
    std::fs::write(&path, b"\xff").unwrap();
    assert_eq!(kind(&load()), Some(io::ErrorKind::InvalidData));
    assert_ne!(missing, load());

    // The password elsewhere in the file neither hides the source nor shows in it.
    let error =
        Rules::from_toml("[cluster]\nredis = 'redis://:hunter2@host'\nnodes = ").unwrap_err();
    let source: &toml::de::Error = error.source().unwrap().downcast_ref().unwrap();
    assert!(!format!("{source} {source:?}").contains("hunter2"), "{source:?}");
    assert!(Loader::new().sentinel_json("[{").unwrap_err().source().is_some());
    assert!(Rules::from_toml("[[rule]]\nresource = '*'").unwrap_err().source().is_none());
}

#[test]
fn a_file_as_people_save_it_equals_the_builders_rules() {
    let typed = "\u{feff}\r\n[[rule]]\r\nresource = ' post   /login '\r\nkey = ' Header : X-Key '\r\n\r\nqueue = { rate = '1_000 Per Minute', max_wait = '1.5 S', overflow = 'PASS' }\r\n";
    let queue = Queue::new(Rate::per_minute(1000)).max_wait(ms(1500)).overflow(Overflow::Pass);
    let built = Rules::builder()
        .rule(Rule::new("POST /login").key(Key::Header("x-key".into())).queue(queue))
        .build()
        .unwrap();
    for other in [Rules::from_toml(typed).unwrap(), Rules::from_toml(&built.to_toml()).unwrap()] {
        let (ours, theirs) = (&built.set().rules[0], &other.set().rules[0]);
        assert_eq!((&ours.id, &ours.strategy), (&theirs.id, &theirs.strategy));
    }
    let error = Rules::builder()
        .rule(Rule::new("/a").bucket(Bucket::new(Rate::per_second(1)).burst(0)))
        .build()
        .unwrap_err();
    assert_eq!(error.field(), Some("bucket.burst"));
}

#[test]
fn files_combine_and_errors_name_the_right_one() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let (toml, json) = (
        write("a.toml", b"http = {}\nrule = [{ resource = '*', window = { rate = '1/s' } }]"),
        write("flow-rules", b"[{resource: '/b', count: 1}]"),
    );
    assert_eq!(Rules::from_files([&toml, &json]).unwrap().set().rules.len(), 2);
    let cases = [
        (
            write("b.toml", b"\n[[rule]]\nresource = '/:id'\nwindow = { rate = '1/s' }"),
            "b.toml:3: rule 1: `resource`",
        ),
        (write("c.toml", b"[http]"), "c.toml:1: `http`: an earlier file"),
        (write("d.toml", b"\xff\xfer\0u\0"), "d.toml: is not UTF-8"),
        (
            write("e.toml", &vec![b'#'; (16 << 20) + 1]),
            "e.toml: is larger than the limit of 16 MiB",
        ),
        (
            write("f.toml", "[[rule]]\n".repeat(100_001).as_bytes()),
            "f.toml: has more rules than the limit of 100000",
        ),
        (write("g.json", "[".repeat(100_000).as_bytes()), "nested deeper"),
        (folder.path().join("h.toml"), "h.toml: No such file"),
    ];
    for (path, expected) in cases {
        let error = Rules::from_files([&toml, &path]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
