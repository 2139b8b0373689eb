//! The checks on one rule.

use std::ops::Deref;
use std::sync::Arc;

use super::conditions::{Condition, Conditions};
use super::key::{Cost, Key, fold};
use super::model::{Rule, Scope};
use super::pattern::{Pattern, Resource};
use super::plans::Plan;
use super::regex::Regex;
use crate::address::Network;
use crate::strategy::{Override, Profile, Strategy};
use crate::value::at;
use crate::value::text::{Invalid, require};

const MAX_KEYS: u32 = 10_000_000;
pub(super) const MAX_KEY_PARTS: usize = 8;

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
    pub(crate) profile: Profile,
    pub(crate) overridden: Vec<(String, Strategy)>,
    /// Each plan's limits. `None` is unlimited.
    pub planned: Vec<(String, Option<Strategy>)>,
    /// Its `when` and `unless`.
    pub(crate) required: Vec<Condition>,
    pub(crate) exempt: Vec<Condition>,
    pub(crate) key_filter: Option<Regex>,
}

impl Deref for ValidRule {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.written
    }
}

impl ValidRule {
    /// Its identity is filled in afterwards.
    pub(super) fn new(rule: Rule, blank: &Arc<str>) -> Result<Self, Invalid> {
        let strategy = only_strategy(&rule)?;
        strategy.validate()?;
        let parse = |field, resource: &Option<Resource>| {
            at(field, resource.as_ref().map(|it| Pattern::parse(it).map(Box::new)).transpose())
        };
        let compile = |field, written: &Option<Conditions>| {
            written.as_ref().map_or(Ok(Vec::new()), |it| it.compile(field))
        };
        // Checked first, since each would copy the lists.
        for (field, is_set) in
            [("overrides", rule.overrides.is_some()), ("plans", rule.plans.is_some())]
        {
            require!(!is_set || rule.access.is_none() => field, "an access rule has no limits to override");
        }
        let overridden = rule.overrides.iter().flatten().map(|(key, fields)| {
            Ok((key.clone(), changed(&strategy, fields, ["overrides", key])?))
        });
        let planned = rule.plans.iter().flatten().map(|(name, plan)| match plan {
            Plan::Unlimited => Ok((name.clone(), None)),
            Plan::Limits(fields) => {
                Ok((name.clone(), Some(changed(&strategy, fields, ["plans", name])?)))
            }
        });
        let valid = Self {
            id: Arc::clone(blank),
            family: Arc::clone(blank),
            pattern: at("resource", Pattern::parse(&rule.resource))?,
            counted: parse("counts", &rule.counts)?,
            entrance: parse("via", &rule.via)?,
            overridden: overridden.collect::<Result<_, Invalid>>()?,
            planned: planned.collect::<Result<_, Invalid>>()?,
            required: compile("when", &rule.when)?,
            exempt: compile("unless", &rule.unless)?,
            key_filter: at("only_keys", rule.only_keys.as_deref().map(Regex::new).transpose())?,
            profile: strategy.profile(),
            strategy,
            written: rule,
        };
        valid.check_key()?;
        valid.check_options()?;
        valid.check_budgets()?;
        Ok(valid)
    }

    /// The parts of its key; none if it has one budget.
    pub fn key_parts(&self) -> &[Key] {
        self.key.as_ref().map_or(&[], |keys| &keys.0)
    }

    /// Every key that it reads, with the field that names it.
    pub fn keys_read(&self) -> impl Iterator<Item = (&'static str, &Key)> {
        let plan = self.plan.iter().flat_map(|keys| &keys.0).map(|key| ("plan", key));
        let when = self.required.iter().map(|entry| ("when", &entry.key));
        let unless = self.exempt.iter().map(|entry| ("unless", &entry.key));
        self.key_parts().iter().map(|key| ("key", key)).chain(plan).chain(when).chain(unless)
    }

    /// Whether it applies to some of its resource's calls and not to others, whatever their key.
    #[inline]
    pub(crate) fn is_conditional(&self) -> bool {
        self.origin.is_some() || self.via.is_some() || self.has_conditions()
    }

    #[inline]
    pub(crate) fn has_conditions(&self) -> bool {
        !(self.required.is_empty() && self.exempt.is_empty())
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

    /// Whether it reads the caller's origin.
    pub fn needs_origin(&self) -> bool {
        self.origin.is_some()
            || self.profile.needs_origin
            || self.keys_read().any(|(_, key)| *key == Key::Origin)
    }

    /// Whether it reads the client's address.
    pub fn needs_address(&self) -> bool {
        self.profile.needs_address || self.keys_read().any(|(_, key)| *key == Key::Ip)
    }

    fn check_key(&self) -> Result<(), Invalid> {
        for (field, key) in self.keys_read() {
            if let (Key::Path(name), Some(path)) = (key, self.pattern.path()) {
                let possible = path.is_open_ended() || path.params().any(|param| param.0 == name);
                require!(possible => field, "the resource has no parameter {{{name}}}");
            }
        }
        if self.key.is_none() {
            let is_by_caller = self.needs_address() || self.needs_origin();
            let keyed = [
                ("overrides", self.overrides.is_some()),
                ("missing_key", self.missing_key.is_some() && !is_by_caller),
                ("only_keys", self.only_keys.is_some()),
                ("max_keys", self.max_keys.is_some()),
                ("fold_keys", self.fold_keys.is_some()),
                ("plan", self.plan.is_some()),
                ("ban", self.ban.is_some()),
            ];
            for (field, is_set) in keyed {
                require!(!is_set => field, "needs a key; add one such as key = \"ip\"");
            }
            return Ok(());
        }
        let parts = self.key_parts();
        require! {
            (1..=MAX_KEY_PARTS).contains(&parts.len())
                => "key", "has from 1 to {MAX_KEY_PARTS} parts";
            self.max_keys.is_none_or(|max| (1..=MAX_KEYS).contains(&max))
                => "max_keys", "must be from 1 to {MAX_KEYS}";
        }
        for part in parts {
            // The builder can make keys that the file's parser would not.
            at("key", part.to_string().parse::<Key>())?;
        }
        let mut folded = foldhash::HashSet::default();
        for (text, _) in &self.overridden {
            let is_new =
                self.fold_keys != Some(true) || folded.insert(fold(text.as_bytes().into()));
            require!(is_new => "overrides", "under `fold_keys`, {text:?} is the same key as another");
            let values: Vec<&str> = text.splitn(parts.len(), '|').collect();
            require!(values.len() == parts.len() => "overrides",
                "{text:?} needs a value for each part of the key, joined by |");
            for (_, value) in parts.iter().zip(values).filter(|(part, _)| **part == Key::Ip) {
                require!(at("overrides", value.parse::<Network>())?.is_one_client() => "overrides",
                    "{value:?} is a range, and an override names one address");
            }
        }
        Ok(())
    }

    fn check_options(&self) -> Result<(), Invalid> {
        let (kind, profile) = (self.strategy.name(), self.profile);
        let named = |name: &String| {
            (1..=200).contains(&name.trim().len()) && !name.contains(char::is_control)
        };
        require! {
            self.name.as_ref().is_none_or(named) => "name", "must be 1 to 200 bytes on one line";
            self.status.is_none_or(|status| (200..=599).contains(&status))
                => "status", "must be from 200 to 599";
            !self.origin.as_ref().is_some_and(|o| o.covers_nobody())
                => "origin", "is empty, so the rule would apply to nobody";
            self.cost != Some(Cost::Fixed(0))
                => "cost", "must be at least 1; to turn a rule off write enabled = false";
            self.key.is_none() || profile.takes_key => "key", "`{kind}` has no budget to split";
            self.cost.is_none() || profile.takes_cost
                => "cost", "`{kind}` has no budget to take a cost from";
            self.counts.is_none() || profile.takes_counts
                => "counts", "works with window, bucket, quota and concurrency, not with `{kind}` or any `max_wait`";
        }
        let by_route =
            self.key_parts().iter().any(|part| matches!(part, Key::Route | Key::Template));
        require! {
            self.counts.is_none() || !by_route
                => "counts", "counts other routes, so the key cannot be the route";
            !matches!(self.entrance.as_deref(), Some(Pattern::Host { .. }))
                => "via", "names an inbound route, not a host";
        }
        if !self.is_cluster() {
            require!(self.on_outage.is_none() => "on_outage", "needs cluster = true");
            return Ok(());
        }
        require! {
        profile.takes_cluster
            => "cluster", "works with window, bucket, quota, queue and concurrency, not with `{kind}`";
        profile.warming.is_none()
            => "cluster", "does not work with `warm_up`; warm each node with a second, local rule";
                }
        Ok(())
    }
}

fn only_strategy(rule: &Rule) -> Result<Strategy, Invalid> {
    let mut given = rule.strategies();
    let Some(strategy) = given.next() else {
        let others = Strategy::NAMES[1..].join(", ");
        let fix = format!("add window = {{ rate = \"100/s\" }}, or one of {others}");
        return Err(Invalid::new("resource", format_args!("the rule has no strategy; {fix}")));
    };
    let (first, second) = (strategy.name(), given.next().map_or("", |second| second.name()));
    require!(second.is_empty() => second,
        "a rule has one strategy, and this one has `{first}` too; split it into two rules");
    Ok(strategy)
}

/// The strategy with the fields of the override or plan at `way`.
fn changed(strategy: &Strategy, fields: &Override, way: [&str; 2]) -> Result<Strategy, Invalid> {
    let within = |mut invalid: Invalid| {
        invalid.field.splice(..1, way.map(str::to_owned));
        invalid
    };
    let foreign =
        || Invalid::new("", format_args!("has a field that `{}` does not", strategy.name()));
    let changed = strategy.overridden(fields).ok_or_else(foreign).map_err(within)?;
    // The rule's keys share one warm-up, which is judged by the rule's own rate.
    match changed.validate() {
        Err(invalid) if !invalid.field.iter().any(|part| part == "warm_up") => Err(within(invalid)),
        _ => Ok(changed),
    }
}
