//! A rule in force, and the state that outlives it across reloads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;

use crate::refusal::Label;
use crate::rule::{Key, ValidRule};
use crate::stats::{OverloadStats, TopKeys};
use crate::store::{AnyState, Factory, Limiter};
use crate::strategy::warm_up::Warmth;
use crate::sync::Mutex;

pub(super) struct ActiveRule {
    /// Its place in the statistics.
    pub(super) place: usize,
    pub(super) label: Arc<Label>,
    /// `None` for a gate of `[overload]`.
    pub(super) spec: Option<Arc<ValidRule>>,
    pub(super) gate: Option<Gate>,
    /// Each resource has a budget of its own, which spares requests a table.
    pub(super) per_resource: bool,
    pub(super) factory: Factory,
    pub(super) state: Arc<RuleState>,
}

/// What a gate of `[overload]` has in place of a rule's fields.
pub(super) struct Gate {
    pub(super) fair_by: Box<[Key]>,
    pub(super) is_shadow: bool,
    pub(super) explain: fn(&OverloadStats) -> Option<String>,
}

#[derive(Default)]
pub(super) struct RuleState {
    /// By resource, or under the empty name.
    budgets: Mutex<HashMap<Box<str>, AnyState>>,
    pub(super) warmth: Mutex<Warmth>,
    pub(super) top_keys: TopKeys,
    pub(super) top_resources: TopKeys,
    pub(super) refused: AtomicU64,
    pub(super) shadow_refused: AtomicU64,
    pub(super) missing_key: AtomicU64,
    pub(super) waiting: AtomicU64,
    /// When a gate that has just refused will count as quiet again; 0 once that is announced.
    pub(super) shedding_until: AtomicU64,
    pub(super) matched: AtomicBool,
    pub(super) missing_address: AtomicBool,
    pub(super) untrusted_proxy: AtomicBool,
}

/// Raises a flag without taking its cache line once it is up. Returns whether it was down.
#[inline]
pub(super) fn raise(flag: &AtomicBool) -> bool {
    !flag.load(Relaxed) && !flag.swap(true, Relaxed)
}

impl ActiveRule {
    pub(super) fn limiter(&self, resource: &str) -> Box<dyn Limiter> {
        let name = if self.per_resource { resource } else { "" };
        (self.factory.make)(self.state.budgets.lock().entry(name.into()).or_default())
    }

    /// One for each resource that has used the rule, or one for all.
    pub(super) fn limiters(&self) -> Vec<Box<dyn Limiter>> {
        let budgets: Vec<AnyState> = self.state.budgets.lock().values().cloned().collect();
        budgets.into_iter().map(|mut state| (self.factory.make)(&mut state)).collect()
    }

    pub(super) fn is_shadow(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.is_shadow())
            || self.gate.as_ref().is_some_and(|gate| gate.is_shadow)
    }

    /// What tells its callers apart.
    pub(super) fn key_parts(&self) -> &[Key] {
        let fair_by = || self.gate.as_ref().map_or(&[][..], |gate| &gate.fair_by);
        self.spec.as_ref().map_or_else(fair_by, |spec| spec.key_parts())
    }

    pub(super) fn evidence(&self, seen: &OverloadStats) -> Option<String> {
        (self.gate.as_ref()?.explain)(seen)
    }
}
