//! What the engine tells listeners and the log.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use serde::Serialize;

use crate::refusal::{Reason, Refusal};
use crate::time::{SECOND, Timestamp};

/// The state of a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    /// Calls pass.
    Closed,
    /// Only probes pass.
    HalfOpen,
    /// Calls are refused.
    Open,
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
    },
    /// The connection to Redis was made or lost.
    #[non_exhaustive]
    Cluster {
        /// Why it was lost; `None` when it was made.
        error: Option<&'a str>,
    },
    /// A rule needs the client's address, and the server supplies none. Sent once for each rule.
    #[non_exhaustive]
    MissingAddress {
        /// The rule's identity.
        rule: &'a str,
    },
}

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Events {
    listeners: ArcSwap<Vec<Listener>>,
    refusals: Throttle,
    changes: Throttle,
}

impl Events {
    pub(crate) fn subscribe(&self, listener: Listener) {
        self.listeners.rcu(|others| others.iter().chain([&listener]).cloned().collect::<Vec<_>>());
    }

    /// Must be called with no lock held: listeners may call back into the engine.
    pub(crate) fn emit(&self, event: &Event<'_>, now: Timestamp) {
        self.log(event, now);
        for listener in self.listeners.load().iter() {
            // The panic hook has reported it, and the request is not to blame.
            let _ = catch_unwind(AssertUnwindSafe(|| listener(event)));
        }
    }

    /// Names are logged with `Debug`, which escapes line breaks.
    fn log(&self, event: &Event<'_>, now: Timestamp) {
        const TARGET: &str = "tower_sentinel";
        match *event {
            Event::Refused { resource, refusal, shadow } => {
                if tracing::enabled!(target: TARGET, tracing::Level::INFO)
                    && self.refusals.admits(now, 1)
                {
                    let (rule, reason) = (refusal.rule(), refusal.reason().as_str());
                    tracing::info!(target: TARGET, ?resource, ?rule, reason, shadow, "refused (logged once a second at most)");
                }
            }
            Event::Breaker { rule, state } if self.changes.admits(now, 20) => {
                tracing::warn!(target: TARGET, ?rule, ?state, "breaker changed state");
            }
            Event::Overload { rule, shedding } if self.changes.admits(now, 20) => {
                tracing::warn!(target: TARGET, ?rule, shedding, "overload protection changed state");
            }
            Event::Breaker { .. } | Event::Overload { .. } => {}
            Event::Reloaded { rules } => tracing::info!(target: TARGET, rules, "rules replaced"),
            Event::ReloadFailed { error } => {
                tracing::error!(target: TARGET, ?error, "new rules were not loaded; the old ones stay in force");
            }
            Event::Cluster { error: None } => tracing::info!(target: TARGET, "connected to Redis"),
            Event::Cluster { error: Some(error) } => {
                tracing::error!(target: TARGET, ?error, "Redis is unreachable; cluster rules follow `on_outage`");
            }
            Event::MissingAddress { rule } => {
                tracing::error!(target: TARGET, ?rule, "{}", Reason::MissingAddress.default_message());
            }
        }
    }
}

/// Lets a few log lines through each second.
///
/// One word holds the second and the lines used in it, so the two change together.
#[derive(Default)]
struct Throttle(AtomicU64);

impl Throttle {
    fn admits(&self, now: Timestamp, per_second: u8) -> bool {
        let first = (now.0 / SECOND) << 8;
        let next = |used: u64| (used < first + u64::from(per_second)).then(|| used.max(first) + 1);
        self.0.fetch_update(Relaxed, Relaxed, next).is_ok()
    }
}
