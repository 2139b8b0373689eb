//! The checks on one rule.

use std::ops::Deref;
use std::sync::Arc;

use super::audience::Network;
use super::key::{Cost, Key};
use super::limits::{Breaker, Strategy};
use super::model::{Rule, Scope};
use super::pattern::{Pattern, Resource};
use super::rate::Period;
use super::regex::Regex;
use super::text::{BadValue, Invalid, require};

const MAX_KEYS: u32 = 10_000_000;
const MAX_KEY_PARTS: usize = 8;
const MAX_BUCKETS: u32 = 1000;
const MAX_BURST: u64 = 1_000_000_000_000;

/// A [`Rule`] that has passed validation, with its patterns parsed.
#[derive(Clone, Debug)]
pub struct ValidRule {
    pub(crate) written: Rule,
    /// Its `name`, or else a description that no other rule has.
    pub id: Arc<str>,
    /// The identity before look-alikes were numbered.
    pub(crate) family: Arc<str>,
    /// Its `resource`.
    pub pattern: Pattern,
    /// Its `counts`.
    pub counted: Option<Box<Pattern>>,
    /// Its `via`.
    pub entrance: Option<Box<Pattern>>,
    /// Its one strategy.
    pub strategy: Strategy,
    pub(crate) overridden: Vec<(String, Strategy)>,
    pub(crate) key_filter: Option<Regex>,
}

impl Deref for ValidRule {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.written
    }
}

pub(super) fn at<T>(field: &str, checked: Result<T, BadValue>) -> Result<T, Invalid> {
    checked.map_err(|problem| Invalid::new(field, problem))
}

pub(super) fn check_period(field: &str, period: Option<Period>) -> Result<(), Invalid> {
    at(field, period.map_or(Ok(()), |period| period.check(false)))
}

pub(super) fn check_buckets(field: &str, buckets: Option<u32>) -> Result<(), Invalid> {
    require!(
        buckets.is_none_or(|count| (1..=MAX_BUCKETS).contains(&count)),
        field,
        "must be from 1 to {MAX_BUCKETS}"
    );
    Ok(())
}

pub(super) fn check_ratio(field: &str, ratio: Option<f64>) -> Result<(), Invalid> {
    require!(
        ratio.is_none_or(|ratio| (0.0..=1.0).contains(&ratio)),
        field,
        "must be from 0 to 1; for 50% write 0.5"
    );
    Ok(())
}

impl ValidRule {
    /// Its identity is filled in afterwards.
    pub(super) fn new(rule: Rule, blank: &Arc<str>) -> Result<Self, Invalid> {
        let strategy = only_strategy(&rule)?;
        check_strategy(&strategy)?;
        let parse = |field, resource: &Option<Resource>| {
            at(
                field,
                resource
                    .as_ref()
                    .map(|resource| Pattern::parse(resource).map(Box::new))
                    .transpose(),
            )
        };
        let valid = Self {
            id: Arc::clone(blank),
            family: Arc::clone(blank),
            pattern: at("resource", Pattern::parse(&rule.resource))?,
            counted: parse("counts", &rule.counts)?,
            entrance: parse("via", &rule.via)?,
            overridden: apply_overrides(&rule, &strategy)?,
            key_filter: at("only_keys", rule.only_keys.as_deref().map(Regex::new).transpose())?,
            strategy,
            written: rule,
        };
        valid.check_key()?;
        valid.check_options()?;
        Ok(valid)
    }

    /// The parts of its key; none if it has one budget.
    pub fn key_parts(&self) -> &[Key] {
        self.key.as_ref().map_or(&[], |keys| &keys.0)
    }

    /// Whether it is in force.
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// Whether it only counts what it would refuse.
    pub fn is_shadow(&self) -> bool {
        self.shadow == Some(true)
    }

    /// Whether its budget is in Redis.
    pub fn is_cluster(&self) -> bool {
        self.cluster.unwrap_or_default() != Scope::Local
    }

    fn check_key(&self) -> Result<(), Invalid> {
        if self.key.is_none() {
            let keyed = [
                ("overrides", self.overrides.is_some()),
                ("missing_key", self.missing_key.is_some()),
                ("only_keys", self.only_keys.is_some()),
                ("max_keys", self.max_keys.is_some()),
            ];
            for (field, is_set) in keyed {
                require!(!is_set, field, "needs a key; add one such as key = \"ip\"");
            }
            return Ok(());
        }
        let parts = self.key_parts();
        require!(
            (1..=MAX_KEY_PARTS).contains(&parts.len()),
            "key",
            "has from 1 to {MAX_KEY_PARTS} parts"
        );
        require!(
            self.max_keys.is_none_or(|max| (1..=MAX_KEYS).contains(&max)),
            "max_keys",
            "must be from 1 to {MAX_KEYS}"
        );
        for part in parts {
            // The builder can make keys that the file's parser would not.
            at("key", part.to_string().parse::<Key>())?;
            if let (Key::Path(name), Some(path)) = (part, self.pattern.path()) {
                let possible = path.is_open_ended() || path.params().any(|param| param.0 == name);
                require!(possible, "key", "the resource has no parameter {{{name}}}");
            }
        }
        for (text, _) in &self.overridden {
            let values: Vec<&str> = text.splitn(parts.len(), '|').collect();
            require!(
                values.len() == parts.len(),
                "overrides",
                "{text:?} needs a value for each part of the key, joined by |"
            );
            for (_, value) in parts.iter().zip(values).filter(|(part, _)| **part == Key::Ip) {
                let range = at("overrides", value.parse::<Network>())?.0;
                let single = range.prefix_len() >= range.max_prefix_len().min(64);
                require!(
                    single,
                    "overrides",
                    "{value:?} is a range, and an override names one address"
                );
            }
        }
        Ok(())
    }

    fn check_options(&self) -> Result<(), Invalid> {
        let kind = self.strategy.name();
        let named = |name: &String| {
            (1..=200).contains(&name.trim().len()) && !name.contains(char::is_control)
        };
        require!(
            self.name.as_ref().is_none_or(named),
            "name",
            "must be 1 to 200 bytes on one line"
        );
        require!(
            self.status.is_none_or(|status| (200..=599).contains(&status)),
            "status",
            "must be from 200 to 599"
        );
        require!(
            !self.origin.as_ref().is_some_and(|o| o.covers_nobody()),
            "origin",
            "is empty, so the rule would apply to nobody"
        );
        require!(
            self.cost != Some(Cost::Fixed(0)),
            "cost",
            "must be at least 1; to turn a rule off write enabled = false"
        );
        require!(
            self.key.is_none() || kind != "access",
            "key",
            "an access rule has no budget to split"
        );
        require!(
            self.cost.is_none() || !matches!(kind, "access" | "breaker"),
            "cost",
            "`{kind}` has no budget to take a cost from"
        );
        let countable = matches!(kind, "window" | "bucket" | "concurrency");
        require!(
            self.counts.is_none() || countable,
            "counts",
            "works with window, bucket and concurrency, not with `{kind}`"
        );
        let by_route =
            self.key_parts().iter().any(|part| matches!(part, Key::Route | Key::Template));
        require!(
            self.counts.is_none() || !by_route,
            "counts",
            "counts other routes, so the key cannot be the route"
        );
        require!(
            !matches!(self.entrance.as_deref(), Some(Pattern::Host { .. })),
            "via",
            "names an inbound route, not a host"
        );
        if !self.is_cluster() {
            require!(self.on_outage.is_none(), "on_outage", "needs cluster = true");
            return Ok(());
        }
        match self.strategy.pace() {
            None => Err(Invalid::new(
                "cluster",
                format_args!("works with window, bucket and queue, not with `{kind}`"),
            )),
            Some((_, Some(_))) => Err(Invalid::new(
                "cluster",
                "does not work with `warm_up`; warm each node with a second, local rule",
            )),
            Some(_) if self.counts.is_some() => {
                Err(Invalid::new("cluster", "does not work with `counts`; remove one of them"))
            }
            Some(_) => Ok(()),
        }
    }
}

fn only_strategy(rule: &Rule) -> Result<Strategy, Invalid> {
    let mut given = [
        rule.window.clone().map(Strategy::Window),
        rule.queue.clone().map(Strategy::Queue),
        rule.bucket.clone().map(Strategy::Bucket),
        rule.concurrency.clone().map(Strategy::Concurrency),
        rule.breaker.clone().map(Box::new).map(Strategy::Breaker),
        rule.access.clone().map(Strategy::Access),
    ]
    .into_iter()
    .flatten();
    match (given.next(), given.next()) {
        (Some(strategy), None) => Ok(strategy),
        (Some(first), Some(second)) => Err(Invalid::new(
            second.name(),
            format_args!(
                "a rule has one strategy, and this one has `{}` too; split it into two rules",
                first.name()
            ),
        )),
        (None, _) => Err(Invalid::new(
            "resource",
            "the rule has no strategy; add window = { rate = \"100/s\" }, or queue, bucket, concurrency, breaker or access",
        )),
    }
}

fn apply_overrides(rule: &Rule, strategy: &Strategy) -> Result<Vec<(String, Strategy)>, Invalid> {
    // Checked first, since each override would copy the lists.
    require!(
        rule.overrides.is_none() || rule.access.is_none(),
        "overrides",
        "an access rule has no limits to override"
    );
    let apply = |(key, fields)| {
        let key: &String = key;
        let within = |mut invalid: Invalid| {
            invalid.field.splice(..1, ["overrides".to_owned(), key.clone()]);
            invalid
        };
        let foreign =
            || Invalid::new("", format_args!("has a field that `{}` does not", strategy.name()));
        let changed = strategy.overridden(fields).ok_or_else(foreign).map_err(within)?;
        check_limits(&changed).map_err(within)?;
        Ok((key.clone(), changed))
    };
    rule.overrides.iter().flatten().map(apply).collect()
}

fn check_strategy(strategy: &Strategy) -> Result<(), Invalid> {
    check_limits(strategy)?;
    let Some((rate, Some(warm_up))) = strategy.pace() else { return Ok(()) };
    let field = |name| format!("{}.warm_up.{name}", strategy.name());
    check_period(&field("over"), Some(warm_up.over))?;
    if let Some(from) = warm_up.from {
        at(&field("from"), from.check())?;
        require!(
            from.count > 0.0 && from.each_second() <= rate.each_second(),
            &field("from"),
            "must be above zero and at most {rate}"
        );
    }
    Ok(())
}

/// The fields that an override can replace.
fn check_limits(strategy: &Strategy) -> Result<(), Invalid> {
    if let Some((rate, _)) = strategy.pace() {
        rate.check()
            .map_err(|problem| Invalid::new(&format!("{}.rate", strategy.name()), problem))?;
    }
    match strategy {
        Strategy::Window(window) => {
            let count = window.rate.count;
            require!(
                count < 1.0 || count.fract() == 0.0,
                "window.rate",
                "a window counts whole calls; round {count}, or lengthen the period"
            );
            check_buckets("window.buckets", window.buckets)
        }
        Strategy::Queue(queue) => {
            at("queue.max_wait", queue.longest_wait().check(true))?;
            require!(queue.max_queued != Some(0), "queue.max_queued", "must be at least 1");
            check_period("queue.timeout", queue.timeout)
        }
        Strategy::Bucket(bucket) => {
            let in_range = bucket.burst.is_none_or(|burst| (1..=MAX_BURST).contains(&burst));
            require!(in_range, "bucket.burst", "is the bucket's whole size, from 1 to {MAX_BURST}");
            Ok(())
        }
        Strategy::Concurrency(_) => Ok(()),
        Strategy::Breaker(breaker) => check_breaker(breaker),
        Strategy::Access(access) => {
            require!(
                !access.allow.is_empty() || !access.deny.is_empty(),
                "access",
                "needs someone in `allow` or `deny`"
            );
            for (field, entries) in [("access.allow", &access.allow), ("access.deny", &access.deny)]
            {
                for entry in entries.iter().map(|entry| entry.trim()) {
                    require!(!entry.is_empty(), field, "has an empty entry");
                    require!(
                        entry != "*",
                        field,
                        "has no wildcard; for every address write \"0.0.0.0/0\" and \"::/0\""
                    );
                    if Network::is_meant(entry) {
                        at(field, entry.parse::<Network>())?;
                    }
                }
            }
            Ok(())
        }
    }
}

fn check_breaker(breaker: &Breaker) -> Result<(), Invalid> {
    let Breaker { max_error_ratio, max_errors, max_slow_ratio, slow_above, .. } = *breaker;
    check_ratio("breaker.max_error_ratio", max_error_ratio)?;
    check_ratio("breaker.max_slow_ratio", max_slow_ratio)?;
    require!(
        max_slow_ratio.is_none() || slow_above.is_some(),
        "breaker.max_slow_ratio",
        "needs `slow_above`, such as \"1s\""
    );
    require!(
        max_slow_ratio.is_some() || slow_above.is_none(),
        "breaker.slow_above",
        "needs `max_slow_ratio`, such as 0.5"
    );
    let has_threshold =
        max_error_ratio.is_some() || max_errors.is_some() || max_slow_ratio.is_some();
    require!(has_threshold, "breaker", "needs `max_error_ratio`, `max_errors` or `max_slow_ratio`");
    require!(breaker.min_requests != Some(0), "breaker.min_requests", "must be at least 1");
    require!(breaker.probes != Some(0), "breaker.probes", "must be at least 1");
    at("breaker.slow_above", slow_above.map_or(Ok(()), |limit| limit.check(true)))?;
    check_period("breaker.window", breaker.window)?;
    check_period("breaker.open_for", breaker.open_for)?;
    check_period("breaker.probe_timeout", breaker.probe_timeout)
}
