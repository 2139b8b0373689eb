//! The parsers against near misses of what they accept.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tower_sentinel::rule::{Rate, Resource};
use tower_sentinel::{Loader, SentinelLayer};
use tower_sentinel_core::rule::Pattern;

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_rate_that_is_read_is_written_so_that_it_reads_the_same(text in "[0-9._]{1,6} ?(/| per ) ?[0-9.]{0,3} ?(ns|ms|S|min|h|day|y|é)") {
        if let Ok(rate) = text.parse::<Rate>() {
            prop_assert_eq!(rate.to_string().parse(), Ok(rate));
        }
    }

    #[test]
    fn a_pattern_that_is_read_is_written_so_that_it_reads_the_same(text in "(GET |post |x )?(/?[a%{}*:é ]{0,4}){1,4}") {
        if let Ok(pattern) = Pattern::parse(&Resource::from(text)) {
            prop_assert_eq!(Pattern::parse(&Resource::from(pattern.to_string())).unwrap().to_string(), pattern.to_string());
        }
    }

    #[test]
    fn whatever_imports_also_loads_from_its_toml_and_runs(
        name in "(GET:)?/?[a{}*:?%é./\"]{1,8}",
        fields in prop::collection::btree_map("count|grade|strategy|controlBehavior|timeWindow|paramIdx|burst|qps|regex|limitApp|refResource", "-1|0|1|2|3|0\\.5|1e30|null|true|'other'", 0..4),
    ) {
        let fields: String = fields.iter().map(|(name, value)| format!("{name}: {value},")).collect();
        let count = if fields.contains("count") { "" } else { "count: 2" };
        if let Ok(rules) = Loader::new().sentinel_json(&format!("[{{resource: {name:?}, {fields} {count}}}]")) {
            let again = Loader::new().toml(&rules.to_toml()).unwrap();
            prop_assert_eq!(again.set().to_file(), rules.set().to_file());
            prop_assert!(SentinelLayer::new(again).handle().stats().rules.len() >= rules.set().rules.len());
        }
    }
}
