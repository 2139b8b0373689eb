//! One key's budget, read and changed by hand.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::active::ActiveRule;
use super::keys::describe_written;
use super::plans::NO_PLAN;
use crate::address::Network;
use crate::event::{BudgetChange, Event};
use crate::rule::{Key, ValidRule, hint};
use crate::stats::BudgetStats;
use crate::store::Limiter;
use crate::strategy::{Change, Claim};
use crate::time::{Timestamp, nanos};

/// Why a key's budget could not be read or changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BudgetError {
    /// No rule has that name.
    #[error("{0}")]
    UnknownRule(String),
    /// The key or plan is not one that the rule could have.
    #[error("{0}")]
    BadKey(String),
    /// The rule cannot do that.
    #[error("{0}")]
    Unsupported(String),
}

/// Whose budget.
#[derive(Clone, Copy, Debug)]
pub struct Holder<'a> {
    /// The rule's name or identity.
    pub rule: &'a str,
    /// As `overrides` spells it. Empty for a rule with no key.
    pub key: &'a str,
    /// By default, the plan of the key's last call.
    pub plan: Option<&'a str>,
}

struct Found {
    rule: Arc<ActiveRule>,
    spec: Arc<ValidRule>,
    limiter: Box<dyn Limiter>,
    claim: Claim<'static>,
    is_unlimited: bool,
}

fn check_key(spec: &ValidRule, key: &str) -> Result<(), String> {
    let parts = spec.key_parts();
    let values: Vec<&str> = key.splitn(parts.len(), '|').collect();
    let Some(keys) = &spec.key else {
        return key.is_empty().then_some(()).ok_or_else(|| "has no key; give \"\"".to_owned());
    };
    if values.len() < parts.len() || key.is_empty() {
        return Err(format!("needs a value for each part of its key, {keys}, joined by |"));
    }
    let mut addresses = parts.iter().zip(values).filter(|(part, _)| **part == Key::Ip);
    match addresses.all(|(_, text)| text.parse().is_ok_and(Network::is_one_client)) {
        true => Ok(()),
        false => Err(format!("is by {keys}, and {key:?} does not name one address")),
    }
}

impl Engine {
    fn find(&self, Holder { rule: id, key, plan }: Holder<'_>) -> Result<Found, BudgetError> {
        let (compiled, now) = (self.compiled(), self.common.timeline.now());
        let mut rules = compiled.set.rules.iter().zip(&compiled.rules);
        let Some((spec, rule)) = rules.find(|(spec, _)| *spec.id == *id) else {
            let hint = hint(id, compiled.set.rules.iter().map(|spec| &*spec.id));
            return Err(BudgetError::UnknownRule(format!("no rule is called {id:?}{hint}")));
        };
        if spec.is_cluster() {
            return Err(unsupported(spec, "is a cluster rule, whose budgets are in Redis"));
        }
        let bad_key = |problem: String| BudgetError::BadKey(format!("`{id}` {problem}"));
        check_key(spec, key).map_err(bad_key)?;

        self.common.wall.refresh(now);
        let (limiter, key) = (rule.limiter(key), self.common.fingerprints.of_written(spec, key));
        let number = match plan {
            None => Some(limiter.last_plan(key)),
            Some(name) => (rule.plans.as_ref().and_then(|plans| plans.number(name.as_bytes())))
                .ok_or_else(|| bad_key(format!("has no plan {name:?}")))?,
        };
        let is_overridden = rule.plans.as_ref().is_some_and(|it| it.overridden.contains(&key));
        Ok(Found {
            claim: Claim {
                plan: number.unwrap_or(NO_PLAN),
                warmth: rule.warmth(now).unwrap_or(1.0),
                ..Claim::new(now, key, 0)
            },
            is_unlimited: number.is_none() && !is_overridden,
            rule: Arc::clone(rule),
            spec: Arc::clone(spec),
            limiter,
        })
    }

    /// What is left of one key's budget.
    pub fn read_budget(&self, holder: Holder<'_>) -> Result<BudgetStats, BudgetError> {
        let Found { rule, spec, limiter, claim, is_unlimited } = self.find(holder)?;
        let balance =
            limiter.balance(&claim).ok_or_else(|| unsupported(&spec, "has no count to read"))?;
        let ban = rule.state.bans.get().and_then(|bans| bans.time_left(claim.key, claim.now));
        let last_plan = || rule.plans.as_ref()?.name(claim.plan);
        let is_free = is_unlimited && ban.is_none();
        Ok(BudgetStats {
            limit: if is_unlimited { u64::MAX } else { balance.limit },
            remaining: if is_free { u64::MAX } else { balance.remaining },
            reset: balance.reset,
            debt: balance.debt,
            ban: ban.map(Duration::from_nanos),
            plan: holder.plan.map(str::to_owned).or_else(last_plan),
        })
    }

    /// Changes one key's budget, and tells listeners.
    pub fn change_budget(
        &self,
        holder: Holder<'_>,
        change: BudgetChange,
    ) -> Result<(), BudgetError> {
        let Found { rule, spec, limiter, claim, .. } = self.find(holder)?;
        let (key, now) = (claim.key, claim.now);
        let text = describe_written(spec.key_parts(), holder.key, self.common.mask(key));
        let lift_ban = || rule.state.bans.get().into_iter().for_each(|bans| bans.set(key, now, 0));
        match change {
            BudgetChange::Grant(_) | BudgetChange::Charge(_) if !spec.profile.settles => {
                return Err(unsupported(&spec, "is not a window, bucket or quota"));
            }
            BudgetChange::Ban(_) if spec.key.is_none() => {
                return Err(unsupported(&spec, "has no key, so a ban would refuse everyone"));
            }
            BudgetChange::Ban(_) if spec.is_shadow() || !spec.is_enabled() => {
                return Err(unsupported(
                    &spec,
                    "refuses nothing, since it is a shadow or turned off",
                ));
            }
            BudgetChange::Grant(amount) => limiter.change(&claim, Change::Grant(amount)),
            BudgetChange::Charge(amount) => limiter.change(&claim, Change::Charge(amount)),
            BudgetChange::Reset => {
                limiter.change(&claim, Change::Reset);
                lift_ban();
            }
            BudgetChange::Ban(time) => self.ban(&rule, key, &text, time, now),
            BudgetChange::Unban => lift_ban(),
        }
        self.common.events.emit(&Event::BudgetChanged { rule: &spec.id, key: &text, change }, now);
        Ok(())
    }

    fn ban(&self, rule: &ActiveRule, key: u64, text: &str, time: Duration, now: Timestamp) {
        let admin = self.admin.lock();
        let is_first = rule.state.bans.get().is_none();
        let bans = rule.state.bans.get_or_init(Arc::default);
        bans.set(key, now, nanos(time));
        bans.note(key, text.to_owned());
        if is_first {
            // A rule that has never had a ban does not look for one, so its routes are made anew.
            self.install(self.rules(), &admin);
        }
    }
}

fn unsupported(spec: &ValidRule, problem: &str) -> BudgetError {
    BudgetError::Unsupported(format!("`{}` {problem}", spec.id))
}
