//! Reading the statistics, and the housekeeping that no single request needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::active::{ActiveRule, Common};
use super::compile::Compiled;
use crate::event::Event;
use crate::stats::{RuleStats, Second, Stats};
use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp};

const TIDY_EVERY: Nanos = 20 * MILLISECOND;

impl Engine {
    /// Everything that has been measured. Requests go on while it is read.
    pub fn stats(&self) -> Stats {
        let (compiled, now) = (self.current.load_full(), self.common.timeline.now());
        self.common.tidy(&compiled, now);
        let mut resources: Vec<_> = self
            .common
            .registry
            .all()
            .iter()
            .map(|resource| resource.report(now, compiled.shape))
            .collect();
        resources.sort_by_cached_key(|resource| Arc::clone(&resource.name));
        Stats {
            second: now.0 / SECOND,
            resources,
            rules: compiled.rules.iter().map(|rule| report(rule, now)).collect(),
            reloads: self.admin.lock().reloads.clone(),
            overload: self.common.pressure.report(),
            cluster: compiled.connection.as_ref().map(|connection| connection.status.report()),
        }
    }

    /// The seconds of the last minute in which `resource` saw traffic, oldest first.
    pub fn history(&self, resource: &str) -> Option<Vec<Second>> {
        Some(
            self.common
                .registry
                .get(resource)?
                .history(self.common.timeline.now(), self.current.load().shape),
        )
    }
}

impl Common {
    /// Sweeps a little of one key table, and announces the gates that have gone quiet.
    pub(super) fn tidy(&self, compiled: &Compiled, now: Timestamp) {
        let claim_turn = |due: u64| (now.0 >= due).then_some((now + TIDY_EVERY).0);
        if self.next_tidy.fetch_update(Relaxed, Relaxed, claim_turn).is_err() {
            return;
        }
        if let Some(turn) = self.tidy_cursor.fetch_add(1, Relaxed).checked_rem(compiled.keyed.len())
        {
            compiled.rules[compiled.keyed[turn]]
                .limiters()
                .iter()
                .for_each(|limiter| limiter.tidy(now));
        }
        for gate in compiled.gates() {
            let end = |until: u64| (until != 0 && until <= now.0).then_some(0);
            if gate.state.shedding_until.fetch_update(Relaxed, Relaxed, end).is_ok() {
                self.events.emit(&Event::Overload { rule: &gate.label.id, shedding: false }, now);
            }
        }
    }
}

fn report(rule: &ActiveRule, now: Timestamp) -> RuleStats {
    let (state, spec) = (&rule.state, rule.spec.as_ref());
    let needs_census = spec.is_some_and(|spec| spec.key.is_some() || spec.breaker.is_some());
    let censuses: Vec<_> = if needs_census {
        rule.limiters().iter().map(|limiter| limiter.census(now)).collect()
    } else {
        Vec::new()
    };
    let is_breaker = spec.is_some_and(|spec| spec.breaker.is_some());
    RuleStats {
        id: Arc::clone(&rule.label.id),
        strategy: spec.map_or("overload", |spec| spec.strategy.name()),
        enabled: spec.is_none_or(|spec| spec.is_enabled()),
        shadow: rule.shadow,
        matched: state.matched.load(Relaxed),
        refused: state.refused.sum(),
        shadow_refused: state.shadow_refused.sum(),
        waiting: state.waiting.load(Relaxed),
        keys: if rule.per_route {
            censuses.len()
        } else {
            censuses.iter().map(|census| census.keys).sum()
        },
        breaker: censuses
            .iter()
            .filter_map(|census| census.breaker)
            .max()
            .or(is_breaker.then_some(crate::BreakerState::Closed)),
        // Offering nothing to a copy moves it to the present.
        warmth: rule.heater.map(|heater| heater.offer(&mut state.warmth.lock().clone(), now, 0)),
        shedding: now.0 < state.shedding_until.load(Relaxed),
        missing_address: state.missing_address.load(Relaxed),
        top_keys: state.top_keys.report(),
    }
}
