//! A rule in force, and the state that outlives it across reloads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;

use super::keys::Fingerprints;
use crate::clock::{Clock, Timeline};
use crate::event::{Event, Events};
use crate::overload::Pressure;
use crate::refusal::Label;
use crate::rule::ValidRule;
use crate::stats::{Registry, Tally, TopKeys};
use crate::strategy::access::Lists;
use crate::strategy::warm_up::{Heater, Warmth};
use crate::strategy::{AnyStore, Limiter};
use crate::sync::Mutex;

/// What lasts as long as the engine, or as its last entry.
pub(super) struct Common {
    pub(super) timeline: Timeline,
    pub(super) events: Events,
    pub(super) registry: Registry,
    pub(super) fingerprints: Fingerprints,
    pub(super) pressure: Arc<Pressure>,
    pub(super) reveals_keys: AtomicBool,
    pub(super) next_tidy: AtomicU64,
    pub(super) tidy_cursor: AtomicUsize,
}

impl Common {
    pub(super) fn new(clock: Option<Arc<dyn Clock>>) -> Self {
        let timeline = Timeline::new(clock);
        Self {
            pressure: Arc::new(Pressure::new(timeline.clone())),
            timeline,
            events: Events::default(),
            registry: Registry::default(),
            fingerprints: Fingerprints::new(),
            reveals_keys: AtomicBool::new(false),
            next_tidy: AtomicU64::new(0),
            tidy_cursor: AtomicUsize::new(0),
        }
    }

    pub(super) fn emit(&self, event: &Event<'_>) {
        self.events.emit(event, self.timeline.now());
    }
}

/// When and how a rule takes part in a decision. Rules commit in this order: what is easiest to
/// undo comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It has nothing to commit.
    Judge,
    /// It is taken when any wait ends, and held until the call does.
    Permit,
    /// Like a permit, but it also refuses before a wait.
    Breaker,
    /// It is spent on arrival.
    Rate,
    Queue,
}

impl Stage {
    pub(super) fn is_held(self) -> bool {
        matches!(self, Self::Permit | Self::Breaker)
    }
}

pub(super) type Blueprint = Box<dyn Fn(&mut AnyStore) -> Box<dyn Limiter> + Send + Sync>;

pub(super) struct ActiveRule {
    /// Its place in the statistics.
    pub(super) place: usize,
    pub(super) label: Label,
    /// `None` for a gate of `[overload]`.
    pub(super) spec: Option<Arc<ValidRule>>,
    pub(super) stage: Stage,
    pub(super) shadow: bool,
    /// Each route has a store of its own, which spares requests a table.
    pub(super) per_route: bool,
    pub(super) heater: Option<Heater>,
    pub(super) lists: Option<Box<Lists>>,
    pub(super) blueprint: Blueprint,
    pub(super) state: Arc<RuleState>,
}

#[derive(Default)]
pub(super) struct RuleState {
    /// By route, or under the empty name.
    stores: Mutex<HashMap<Box<str>, AnyStore>>,
    pub(super) warmth: Mutex<Warmth>,
    pub(super) top_keys: TopKeys,
    pub(super) refused: Tally,
    pub(super) shadow_refused: Tally,
    pub(super) waiting: AtomicU64,
    /// When a gate that has just refused will count as quiet again; 0 once that is announced.
    pub(super) shedding_until: AtomicU64,
    pub(super) matched: AtomicBool,
    pub(super) missing_address: AtomicBool,
}

/// Raises a flag without taking its cache line once it is up. Returns whether it was down.
#[inline]
pub(super) fn raise(flag: &AtomicBool) -> bool {
    !flag.load(Relaxed) && !flag.swap(true, Relaxed)
}

impl ActiveRule {
    pub(super) fn limiter(&self, route: &str) -> Box<dyn Limiter> {
        let name = if self.per_route { route } else { "" };
        (self.blueprint)(self.state.stores.lock().entry(name.into()).or_default())
    }

    /// One for each store that has been used.
    pub(super) fn limiters(&self) -> Vec<Box<dyn Limiter>> {
        let stores: Vec<AnyStore> = self.state.stores.lock().values().cloned().collect();
        stores.into_iter().map(|mut store| (self.blueprint)(&mut store)).collect()
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.is_cluster())
    }
}
