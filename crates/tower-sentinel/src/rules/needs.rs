//! Whether this program has what the rules name: features, extractors and a Redis.

use tower_sentinel_core::rule::{Cost, Invalid, Key, RuleFile, RuleSet, ValidRule, hint};

const HAS_REDIS: bool = cfg!(feature = "redis");
const NO_REDIS: &str = "needs tower-sentinel's `redis` feature";
const NO_URL: &str = "needs a Redis: set `redis` under [cluster], or $SENTINEL_REDIS_URL";

fn require(holds: bool, field: &str, message: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, message)) }
}

pub(super) fn check_sections(file: &RuleFile) -> Result<(), Invalid> {
    require(file.cluster.is_none() || HAS_REDIS, "cluster", NO_REDIS)?;
    let Some(overload) = &file.overload else { return Ok(()) };
    require(cfg!(feature = "overload"), "overload", "needs tower-sentinel's `overload` feature")?;
    let host = [("overload.max_cpu", overload.max_cpu), ("overload.max_load", overload.max_load)];
    host.iter().try_for_each(|(field, limit)| {
        let is_readable = limit.is_none() || cfg!(any(target_os = "linux", target_os = "android"));
        require(is_readable, field, "works only on Linux; use `adaptive = true`")
    })
}

/// `keys` and `costs` are the names of the extractors.
pub(super) fn check_rules(set: &RuleSet, keys: &[String], costs: &[String]) -> Result<(), Invalid> {
    let registered = |field: &str, name: &str| {
        let (known, method) = if field == "cost" { (costs, "cost") } else { (keys, "key") };
        if known.iter().any(|known| known == name) {
            return Ok(());
        }
        let hint = hint(name, known.iter().map(String::as_str));
        let fix = format!("register it with `Loader::{method}` before loading{hint}");
        Err(Invalid::new(field, format_args!("no extractor is called {name:?}; {fix}")))
    };
    let check = |rule: &ValidRule| {
        for (field, key) in rule.keys_read() {
            if let Key::Custom(name) = key {
                registered(field, name)?;
            }
        }
        if let Some(Cost::Custom(name)) = &rule.cost {
            registered("cost", name)?;
        }
        require(!rule.is_cluster() || HAS_REDIS, "cluster", NO_REDIS)?;
        require(!rule.is_cluster() || set.redis.is_some(), "cluster", NO_URL)
    };
    require(!set.cluster.shares_any() || set.redis.is_some(), "cluster.share", NO_URL)?;
    for part in set.overload.client_key() {
        if let Key::Custom(name) = part {
            registered("overload.fair_by", name)?;
        }
    }
    set.rules.iter().enumerate().try_for_each(|(place, rule)| {
        check(rule).map_err(|invalid| Invalid { rule: Some(place), ..invalid })
    })
}
