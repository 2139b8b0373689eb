//! The strategies. Each is a pure state machine with the same small shape; a [`Limiter`] puts one
//! behind a lock, for one budget or for one a key.

pub(crate) mod access;
pub(crate) mod breaker;
pub(crate) mod bucket;
mod budget;
pub(crate) mod concurrency;
mod ledger;
mod limiter;
pub(crate) mod queue;
pub(crate) mod stock;
pub(crate) mod stocked_window;
#[cfg(all(test, not(sentinel_loom)))]
mod tests;
pub(crate) mod warm_up;
pub(crate) mod window;

pub(crate) use budget::Till;
pub(crate) use limiter::{AnyStore, Census, Keyed, Limiter, Limits, Single, reuse};

use crate::call::Outcome;
use crate::cluster::Answer;
use crate::event::BreakerState;
use crate::priority::Priority;
use crate::refusal::{Reason, Retry};
use crate::time::{Nanos, Timestamp};

/// One call, as one rule sees it.
#[derive(Clone, Copy)]
pub(crate) struct Ask<'a> {
    pub(crate) now: Timestamp,
    pub(crate) key: u64,
    pub(crate) cost: u32,
    /// The asking thread's number.
    pub(crate) thread: u32,
    pub(crate) terms: &'a Circumstances,
}

/// What only some rules need to know about a call.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub(crate) warmth: f64,
    pub(crate) deadline: Timestamp,
    /// The rule's queue holds `max_queued` calls.
    pub(crate) crowded: bool,
    pub(crate) priority: Priority,
    /// What Redis said to this very call.
    pub(crate) answer: Option<Answer>,
}

impl Circumstances {
    pub(crate) const PLAIN: Self = Self {
        warmth: 1.0,
        deadline: Timestamp::NEVER,
        crowded: false,
        priority: Priority::Normal,
        answer: None,
    };
}

/// An admission.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub(crate) wait: Nanos,
    /// Identifies it to `undo` and `observe`.
    pub(crate) ticket: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Denial {
    Refuse(Reason, Retry),
    /// A cluster rule has no tokens at hand. A queue knows that the wait is at least this.
    Dry(Nanos),
}

/// What becomes of an admitted call: `Answered` and then `Ended`, or else `Dropped`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    Answered { latency: Nanos, failed: bool },
    Ended(Outcome),
    Dropped { after: Nanos },
}

/// Whether a strategy wants to hear more about a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Watching,
    /// In nothing but an end in failure.
    OnlyFailure,
    Done,
}

/// What is left of a budget.
pub(crate) struct Balance {
    pub(crate) limit: u64,
    pub(crate) period: Option<Nanos>,
    pub(crate) remaining: u64,
    pub(crate) reset: Nanos,
}

#[allow(unused_variables)]
pub(crate) trait Strategy: Clone + Send + Sync + 'static {
    /// One budget's state. It holds no limits, so it stays valid when they change.
    type State: Default + Send + 'static;

    const IS_BREAKER: bool = false;
    /// Whether it wants to hear of a response's head, or only of its end.
    const MINDS_HEADS: bool = true;

    /// How long the call must wait, or why it may not pass. Spends nothing.
    fn check(&self, state: &mut Self::State, ask: &Ask<'_>) -> Result<Nanos, Denial>;

    /// Counts the call, and returns its ticket.
    fn commit(&self, state: &mut Self::State, ask: &Ask<'_>) -> Timestamp;

    /// Takes back a commit, because another rule lost a race.
    fn undo(&self, state: &mut Self::State, ask: &Ask<'_>, ticket: Timestamp);

    fn observe(
        &self,
        state: &mut Self::State,
        ask: &Ask<'_>,
        ticket: Timestamp,
        progress: Progress,
    ) -> Interest {
        Interest::Done
    }

    /// Whether a new state would decide the same from `now` on.
    fn is_idle(&self, state: &Self::State, now: Timestamp) -> bool;

    /// Whether calls in flight depend on the state.
    fn is_pinned(state: &Self::State) -> bool {
        false
    }

    fn balance(&self, state: &Self::State, ask: &Ask<'_>) -> Option<Balance> {
        None
    }

    /// The state as of the last call, or as of `now` if given.
    fn breaker_state(&self, state: &Self::State, now: Option<Timestamp>) -> BreakerState {
        BreakerState::Closed
    }

    /// Checks and commits.
    #[inline(always)]
    fn take(&self, state: &mut Self::State, ask: &Ask<'_>) -> Result<Grant, Denial> {
        let wait = self.check(state, ask)?;
        Ok(Grant { wait, ticket: self.commit(state, ask) })
    }
}
