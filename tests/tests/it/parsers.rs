//! The parsers against valid texts of known meaning, and against near misses of them.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tower_sentinel::internal::Validated;
use tower_sentinel::rule::{Concurrency, Origins, Queue, Rate, Resource, Rule, Window};
use tower_sentinel::{Loader, SentinelLayer};
use tower_sentinel_core::rule::{Method, Pattern};

const CASES: u32 = 500;
const UNITS: &[(&str, u64)] = &[
    ("ms", 1),
    ("s", 1000),
    ("S", 1000),
    ("min", 60_000),
    ("Minute", 60_000),
    ("h", 3_600_000),
    ("day", 86_400_000),
];

fn config() -> Config {
    Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

/// `check` says whether its input was accepted. Both answers must be common, or it has shown nothing.
fn near_misses<S: Strategy>(inputs: S, check: impl Fn(S::Value) -> bool) {
    let mut runner = TestRunner::new(config());
    let accepted: u32 =
        (0..CASES).map(|_| u32::from(check(inputs.new_tree(&mut runner).unwrap().current()))).sum();
    assert!((CASES / 10..CASES - CASES / 10).contains(&accepted), "{accepted} were accepted");
}

fn pattern(text: &str) -> Option<Pattern> {
    Pattern::parse(&Resource::from(text)).ok()
}

#[test]
fn a_rate_that_is_read_is_written_so_that_it_reads_the_same() {
    near_misses("[0-9._]{1,6} ?(/| per ) ?[0-9.]{0,3} ?(ns|ms|S|min|h|day|y|é)", |text| {
        let Ok(rate) = text.parse::<Rate>() else { return false };
        assert_eq!(rate.to_string().parse(), Ok(rate), "{text}");
        true
    });
}

#[test]
fn a_pattern_that_is_read_is_written_so_that_it_reads_the_same() {
    near_misses("(GET |post |x )?(/?[a%{}*:é ]{0,4}){1,4}", |text| {
        let Some(written) = pattern(&text).map(|read| read.to_string()) else { return false };
        assert_eq!(pattern(&written).map(|read| read.to_string()), Some(written), "{text}");
        true
    });
}

#[test]
fn whatever_imports_also_loads_from_its_toml_and_runs() {
    let fields = prop::collection::btree_map(
        "count|grade|strategy|controlBehavior|timeWindow|paramIdx|burst|qps|regex|limitApp|refResource",
        "-1|0|1|2|3|0\\.5|1e30|null|true|'other'",
        0..4,
    );
    near_misses(("(GET:)?/?[a{}*:?%é./\"]{1,8}", fields), |(name, fields)| {
        let fields: String =
            fields.iter().map(|(name, value)| format!("{name}: {value},")).collect();
        let count = if fields.contains("count") { "" } else { "count: 2" };
        let text = format!("[{{resource: {name:?}, {fields} {count}}}]");
        let Ok(rules) = Loader::new().sentinel_json(&text) else { return false };
        let again = Loader::new().toml(&rules.to_toml()).unwrap();
        assert_eq!(again.set().to_file(), rules.set().to_file(), "{text}");
        let running = SentinelLayer::new(again).handle().stats().rules.len();
        assert!(running >= rules.set().rules.len(), "{text}");
        true
    });
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_rate_means_its_count_in_its_period(
        count in 0..1_000_000_u32,
        per in " ?/ ?| per ",
        length in prop::option::of(1..300_u64),
        (unit, milliseconds) in select(UNITS),
    ) {
        let text = format!("{count}{per}{}{unit}", length.map_or(String::new(), |length| length.to_string()));
        let period = Duration::from_millis(length.unwrap_or(1) * milliseconds);
        prop_assert_eq!(text.parse(), Ok(Rate::new(count.into(), period)));
    }

    #[test]
    fn a_pattern_covers_the_requests_that_it_was_made_from(
        method in "(GET |get )?",
        segments in prop::collection::vec(("[a-z0-9é._-]{1,5}", any::<bool>()), 1..5),
        is_open in any::<bool>(),
    ) {
        let written = |(at, (word, is_parameter)): (usize, &(String, bool))| {
            if *is_parameter { format!("/{{p{at}}}") } else { format!("/{word}") }
        };
        let template: String = segments.iter().enumerate().map(written).collect();
        let path: String = segments.iter().map(|(word, _)| format!("/{word}")).collect();
        let (rest, tail) = if is_open { ("/*", "/x") } else { ("", "") };
        let Some(Pattern::Path(read)) = pattern(&format!("{method}{template}{rest}")) else {
            return Err(TestCaseError::fail("it is not read as a path"));
        };
        let (path, get, post) = (path + tail, Method::GET, "POST".parse().unwrap());
        let (longer, renamed) = (format!("{path}/y"), path.replacen('/', "/other", 1));
        prop_assert!(read.matches(get, &path));
        prop_assert_eq!(read.matches(post, &path), method.is_empty());
        prop_assert_eq!(read.matches(get, &longer), is_open);
        prop_assert_eq!(read.matches(get, &renamed), segments[0].1);
    }

    #[test]
    fn a_flow_rule_imports_as_the_rule_that_it_describes(
        path in "(/[a-z]{1,5}){1,3}",
        count in 1..100_000_u32,
        origin in prop::option::of("app-[a-z]{1,5}"),
        (grade, behaviour) in select(&[(0, 0), (1, 0), (1, 2)][..]),
        wait in 1..5000_u64,
    ) {
        let app = origin.as_deref().unwrap_or("default");
        let text = format!(
            "[{{resource: 'POST:{path}', limitApp: '{app}', count: {count}, grade: {grade}, controlBehavior: {behaviour}, maxQueueingTimeMs: {wait}}}]"
        );
        let (rule, rate) = (Rule::new(format!("POST {path}")), Rate::per_second(count));
        let mut expected = match (grade, behaviour) {
            (0, _) => rule.concurrency(Concurrency::new(count)),
            (_, 0) => rule.window(Window::new(rate)),
            _ => rule.queue(Queue::new(rate).max_wait(Duration::from_millis(wait))),
        };
        expected.origin = origin.map(|origin| Origins::only([origin]));
        prop_assert_eq!(Loader::new().sentinel_json(&text)?.set().to_file().rules, [expected]);
    }
}
