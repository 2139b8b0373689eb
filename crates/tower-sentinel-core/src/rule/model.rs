//! One rule, as written.

use std::collections::BTreeMap;
use std::time::Duration;

use super::audience::Origins;
use super::conditions::Conditions;
use super::key::{Cost, Keys, MissingKey};
use super::pattern::Resource;
use super::plans::Plan;
use super::settings::OnOutage;
use super::settling::{Answers, Settle};
use crate::strategy::{Override, Strategy, with_strategies};
use crate::value::Period;
use crate::value::text::{BadValue, Form, NoTable, as_form, bad, schema, section};

macro_rules! rule {
    ($(#[doc = $doc:tt] $field:ident: $type:ident,)+) => {
        section! {
            /// A resource, exactly one strategy, and options.
            Rule {
                required {
                    /// What it applies to: `[METHOD ]/path`, `*` or a name.
                    resource: Resource,
                }
                optional {
                    /// Identifies it in refusals, metrics and Redis, and across reloads.
                    name: String,
                    /// Whom it applies to. By default everyone.
                    origin: Origins,
                    /// It applies only to calls that have one of these values for each of these keys.
                    when: Conditions,
                    /// It does not apply to calls that have one of these values for each of these keys.
                    unless: Conditions,
                    /// Gives each value of this key its own budget.
                    key: Keys,
                    /// Takes "Ann" and "ann", or 42 and 042, for one key.
                    fold_keys: bool as bool,
                    /// What becomes of calls that lack the key: "share" by default, but a missing
                    /// address is an error unless this is written out.
                    missing_key: MissingKey,
                    /// A regular expression. The rule applies only to keys that match it in whole.
                    only_keys: String,
                    /// How many keys are remembered: 1,000,000 by default.
                    max_keys: u32 as u32,
                    $(#[doc = $doc] $field: crate::strategy::$field::$type,)+
                    /// Other limits for named keys. The parts of a combined key are joined by "|".
                    overrides: BTreeMap<String, Override>,
                    /// The key whose value names each call's plan.
                    plan: Keys,
                    /// Other limits for each plan, or "unlimited".
                    plans: BTreeMap<String, Plan>,
                    /// What each call takes from the budget: 1 by default.
                    cost: Cost,
                    /// Makes `cost` an estimate. The real cost comes from the handler (true), "header:NAME" or "bytes".
                    settle: Settle,
                    /// Only calls with these answers count. Others are refunded.
                    count_if: Answers,
                    /// A call with one of these answers clears its key's count.
                    reset_if: Answers,
                    /// A key that this rule refuses stays refused for so long.
                    ban: Period as Duration,
                    /// Holds the limit against this pattern's traffic, in place of the resource's own.
                    counts: Resource,
                    /// Applies only to calls made while serving this pattern.
                    via: Resource,
                    /// Shares the budget between all nodes, through Redis.
                    cluster: Scope,
                    /// Replaces the cluster's `on_outage` for this rule.
                    on_outage: OnOutage,
                    /// Counts what it would refuse, and refuses nothing.
                    shadow: bool as bool,
                    /// With `false`, it is checked and then ignored.
                    enabled: bool as bool,
                    /// The HTTP status of its refusals.
                    status: u16 as u16,
                    /// The body of its refusals.
                    message: String,
                }
            }
        }

        impl Rule {
            /// Every strategy that it has, which should be one.
            pub(super) fn strategies(&self) -> impl Iterator<Item = Strategy> {
                [$(self.$field.clone().map(Strategy::$type)),+].into_iter().flatten()
            }
        }
    };
}

with_strategies!(rule);

impl Rule {
    /// Adds one entry to `overrides`.
    #[must_use]
    pub fn override_for(mut self, key: impl Into<String>, limits: Override) -> Self {
        self.overrides.get_or_insert_default().insert(key.into(), limits);
        self
    }

    /// Adds one entry to `plans`.
    #[must_use]
    pub fn plan_called(mut self, name: impl Into<String>, limits: impl Into<Plan>) -> Self {
        self.plans.get_or_insert_default().insert(name.into(), limits.into());
        self
    }
}

/// Who shares a rule's budget. `true` and `false` convert to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Each node has its own.
    #[default]
    Local,
    /// All nodes share the limit.
    Cluster,
    /// All nodes share the limit times the number of nodes: `cluster = "per_node"`.
    PerNode,
}

impl Scope {
    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        match form {
            Form::Flag(shared) => Ok(shared.into()),
            Form::Text(text) if text.trim().eq_ignore_ascii_case("per_node") => Ok(Self::PerNode),
            _ => Err(bad!("expected true, false or \"per_node\"")),
        }
    }

    fn to_form(self) -> Form<NoTable> {
        if self == Self::PerNode {
            Form::Text("per_node".into())
        } else {
            Form::Flag(self == Self::Cluster)
        }
    }
}

impl From<bool> for Scope {
    fn from(shared: bool) -> Self {
        if shared { Self::Cluster } else { Self::Local }
    }
}

as_form!(Scope);
schema!(Scope, { "enum": [true, false, "per_node"] });
