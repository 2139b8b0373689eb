//! What the engine tells listeners.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::breaker_state::BreakerState;
use crate::refusal::Refusal;
use crate::stats::KeyStats;
use crate::time::Timestamp;

/// What can be done to one key's budget by hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BudgetChange {
    /// It starts again.
    Reset,
    /// It gets this much more.
    Grant(u64),
    /// It spends this much.
    Charge(u64),
    /// It is refused for this long.
    Ban(Duration),
    /// Its ban ends.
    Unban,
}

/// Something that a listener may want to know.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A rule refused a call, or would have if it were not a shadow.
    #[non_exhaustive]
    Refused {
        /// The name of the resource that was called.
        resource: &'a str,
        /// The rule, reason and retry time.
        refusal: &'a Refusal,
        /// Whether the rule only watches.
        shadow: bool,
    },
    /// A breaker changed state.
    #[non_exhaustive]
    Breaker {
        /// The rule's identity.
        rule: &'a str,
        /// The new state.
        state: BreakerState,
    },
    /// A rule's `ban` has begun for a key, or would have if the rule were not a shadow.
    #[non_exhaustive]
    Banned {
        /// The rule's identity.
        rule: &'a str,
        /// The key, masked if it may be a secret.
        key: &'a str,
        /// How long the ban lasts.
        time: Duration,
        /// Whether the rule only watches.
        shadow: bool,
    },
    /// A key's budget was changed by hand.
    #[non_exhaustive]
    BudgetChanged {
        /// The rule's identity.
        rule: &'a str,
        /// The key, masked if it may be a secret.
        key: &'a str,
        /// What was done.
        change: BudgetChange,
    },
    /// New rules are in force.
    #[non_exhaustive]
    Reloaded {
        /// How many there are.
        rules: usize,
    },
    /// New rules could not be loaded, and the old ones stay.
    #[non_exhaustive]
    ReloadFailed {
        /// What was wrong.
        error: &'a str,
    },
    /// Overload protection started or stopped shedding.
    #[non_exhaustive]
    Overload {
        /// The gate, such as `overload: scheduler`.
        rule: &'a str,
        /// Whether it sheds now.
        shedding: bool,
        /// Whether it only would.
        shadow: bool,
        /// What the gate sees, and its limit, in words. Empty at the end, or if it has nothing to add.
        evidence: &'a str,
        /// The resources shed most since it started.
        resources: &'a [KeyStats],
        /// The clients shed most since it started.
        clients: &'a [KeyStats],
    },
    /// The connection to Redis was made or lost, or is lost for another cause than before.
    #[non_exhaustive]
    Cluster {
        /// Why it was lost; `None` when it was made.
        error: Option<&'a str>,
    },
    /// Redis answers, and something is wrong: it is full, it may evict budgets, or a key holds what
    /// is not ours.
    #[non_exhaustive]
    ClusterProblem {
        /// What is wrong.
        problem: &'a str,
    },
    /// Something is wrong with the shared rules or statistics, or no longer is.
    #[non_exhaustive]
    Fleet {
        /// What is wrong.
        problem: Option<&'a str>,
    },
    /// A rule needs the client's address, and the server supplies none. Sent once for each rule.
    #[non_exhaustive]
    MissingAddress {
        /// The rule's identity.
        rule: &'a str,
    },
}

/// Hears each event, and its time on the engine's clock.
pub type Listener = Arc<dyn Fn(&Event<'_>, Duration) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Events(ArcSwap<Vec<Listener>>);

impl Events {
    pub(crate) fn subscribe(&self, listener: Listener) {
        self.0.rcu(|others| others.iter().chain([&listener]).cloned().collect::<Vec<_>>());
    }

    /// Must be called with no lock held: listeners may call back into the engine.
    pub(crate) fn emit(&self, event: &Event<'_>, now: Timestamp) {
        for listener in self.0.load().iter() {
            // The panic hook has reported it, and the request is not to blame.
            let _ = catch_unwind(AssertUnwindSafe(|| listener(event, Duration::from_nanos(now.0))));
        }
    }
}
