//! One rule's statistics.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::active::ActiveRule;
use crate::breaker_state::BreakerState;
use crate::rule::Strategy;
use crate::stats::{OverloadStats, RuleStats};
use crate::time::Timestamp;

pub(super) fn of_rule(rule: &ActiveRule, overload: &OverloadStats, now: Timestamp) -> RuleStats {
    let (state, spec) = (&rule.state, rule.spec.as_deref());
    let limiters = spec.map(|_| rule.limiters()).unwrap_or_default();
    let is_breaker = spec.is_some_and(|spec| matches!(spec.strategy, Strategy::Breaker(_)));
    let breakers = limiters.iter().filter_map(|limiter| limiter.breaker_state(now));
    let (bans, banned) = state.bans.get().map(|bans| bans.report(now)).unwrap_or_default();
    let shedding = now.0 < state.shedding_until.load(Relaxed);
    RuleStats {
        id: Arc::clone(&rule.label.id),
        strategy: spec.map_or("overload", |spec| spec.strategy.name()),
        enabled: spec.is_none_or(|spec| spec.is_enabled()),
        shadow: rule.is_shadow(),
        matched: state.matched.load(Relaxed),
        refused: state.refused.load(Relaxed),
        shadow_refused: state.shadow_refused.load(Relaxed),
        waiting: state.waiting.load(Relaxed),
        keys: limiters.iter().map(|limiter| limiter.keys() + usize::from(rule.per_resource)).sum(),
        breaker: breakers.max().or(is_breaker.then_some(BreakerState::Closed)),
        warmth: rule.warmth(now),
        shedding,
        missing_address: state.missing_address.load(Relaxed),
        untrusted_proxy: state.untrusted_proxy.load(Relaxed),
        missing_key: state.missing_key.load(Relaxed),
        unknown_plan: state.unknown_plan.load(Relaxed),
        unsettled: state.unsettled.load(Relaxed),
        bans,
        banned,
        top_keys: state.top_keys.report(),
        top_resources: state.top_resources.report(),
        evidence: rule.evidence(overload).filter(|_| shedding),
    }
}
