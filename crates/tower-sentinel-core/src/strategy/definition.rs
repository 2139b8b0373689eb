//! A strategy's half in the rule file.

use std::any::Any;
use std::time::Duration;

use super::warm_up::{WarmUp, Warming};
use crate::time::Nanos;
use crate::value::text::{keywords, section};
use crate::value::{Invalid, Period, Rate};

/// The fields of one strategy.
#[allow(unused_variables)]
pub(crate) trait Definition: Any {
    /// Errors name a field within the strategy's own table, or none.
    fn validate(&self) -> Result<(), Invalid>;

    fn describe(&self) -> String;

    fn profile(&self) -> Profile;

    /// Replaces its fields with an override's, and leaves there those that are not its own.
    fn take_from(&mut self, fields: &mut Override) {}

    fn warning(&self, cost: u32) -> Option<String> {
        None
    }
}

/// What validation and the engine must know about a strategy.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Profile {
    /// Which of a rule's options it can honour.
    pub(crate) takes_key: bool,
    pub(crate) takes_cost: bool,
    pub(crate) takes_counts: bool,
    pub(crate) takes_cluster: bool,
    /// It takes refunds, debts and grants, and so `settle`, `count_if`, `reset_if` and `ban`.
    pub(crate) settles: bool,
    pub(crate) reach: Reach,
    /// If it follows the wall clock: the name of its period.
    pub(crate) calendar_unit: Option<&'static str>,
    /// What it reads of a call, besides its key and cost.
    pub(crate) needs_origin: bool,
    pub(crate) needs_address: bool,
    pub(crate) needs_deadline: bool,
    /// A deadline that it sets for every call.
    pub(crate) timeout: Option<Nanos>,
    pub(crate) warming: Option<Warming>,
    /// Part of an unnamed rule's identity.
    pub(crate) period: Option<Period>,
    /// The longest time for which it remembers a call.
    pub(crate) memory: Nanos,
}

/// The calls that a strategy is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    #[default]
    All,
    /// Those that the service makes: through a client layer, or as hand-made entries.
    Outbound,
    HandMade,
}

impl Profile {
    /// For a strategy that has a budget to split, weigh and count against.
    pub(super) fn budget() -> Self {
        Self { takes_key: true, takes_cost: true, takes_counts: true, ..Self::default() }
    }

    /// For a budget that comes back at a rate.
    pub(super) fn paced(rate: Rate, warm_up: Option<&WarmUp>, memory: Nanos) -> Self {
        let (warming, period) = (Warming::new(rate, warm_up), Some(rate.period));
        Self { takes_cluster: true, warming, period, memory, ..Self::budget() }
    }
}

/// The warning for a budget of `size`, if no call fits in it.
pub(super) fn never_fits(cost: u32, size: f64) -> Option<String> {
    (f64::from(cost) > size).then(|| "refuses every call".to_owned())
}

keywords! {
    /// What a queue does with a call that would wait too long.
    Overflow {
        /// Refuses it.
        #[default]
        Refuse = "refuse",
        /// Forwards it at once.
        Pass = "pass",
    }
}

section! {
    /// Other limits, for one key or plan. Each field replaces the strategy's field of the same name.
    #[derive(Default)]
    Override {
        required {}
        optional {
            /// For a window, queue, bucket or quota.
            rate: Rate,
            /// For a bucket.
            burst: u64 as u64,
            /// For a queue, or a concurrency limit that has one.
            max_wait: Period as Duration,
            /// For a queue.
            overflow: Overflow,
            /// For a concurrency limit.
            limit: u32 as u32,
            /// For a breaker.
            max_error_ratio: f64 as f64,
            /// For a breaker.
            max_errors: u32 as u32,
            /// For a breaker.
            max_slow_ratio: f64 as f64,
            /// For a breaker.
            slow_above: Period as Duration,
            /// For a breaker.
            min_requests: u32 as u32,
            /// For a breaker.
            open_for: Period as Duration,
        }
    }
}
