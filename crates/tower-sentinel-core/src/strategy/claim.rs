//! A strategy's half that decides, and what passes between it and the engine.

use std::borrow::Cow;
use std::net::IpAddr;
use std::task::Waker;

use super::answer::Pending;
use crate::breaker_state::BreakerState;
use crate::priority::Priority;
use crate::refusal::{Balance, Reason, Retry};
use crate::time::{Nanos, Timestamp};

/// The limits of one budget, and how they change its state.
#[allow(unused_variables)]
pub(crate) trait Algorithm: Clone + Send + Sync + 'static {
    /// It holds no limits, so it stays valid when they change.
    type State: Default + Send + 'static;

    const COMMIT: Commit;
    /// What it wants to hear of a call that it has admitted.
    const INTEREST: Interest = Interest::Nothing;

    /// How long the call must wait, or why it may not pass. Spends nothing.
    fn check(&self, state: &mut Self::State, claim: &Claim<'_>) -> Result<Nanos, Denial>;

    /// Counts the call, and returns its ticket.
    fn commit(&self, state: &mut Self::State, claim: &Claim<'_>) -> Timestamp {
        claim.now
    }

    /// Takes back `claim.cost` of a commit.
    fn undo(&self, state: &mut Self::State, claim: &Claim<'_>, ticket: Timestamp) {}

    /// Settles a call, or does what an operator asks.
    fn change(&self, state: &mut Self::State, claim: &Claim<'_>, change: Change) {}

    /// The most that one call can reserve.
    fn size(&self) -> Option<u64> {
        None
    }

    /// Hears what became of an admitted call, and says what more it wants to hear.
    fn observe(
        &self,
        state: &mut Self::State,
        claim: &Claim<'_>,
        ticket: Timestamp,
        progress: Progress,
    ) -> Interest {
        Interest::Nothing
    }

    /// For a call that was told to wait: when its turn is, or never if it must wait on as it was told.
    /// `waker` is woken when that may have changed. A call that leaves is undone.
    fn turn(
        &self,
        state: &mut Self::State,
        now: Timestamp,
        ticket: Timestamp,
        waker: Option<&Waker>,
    ) -> Timestamp {
        Timestamp::NEVER
    }

    /// For the calls that wait, after a reload: these limits are in force now, or else none are.
    fn reload(&self, state: &mut Self::State, now: Timestamp, is_in_force: bool) {}

    /// The calls to wake, once the state is unlocked.
    fn take_woken(state: &mut Self::State) -> Vec<Waker> {
        Vec::new()
    }

    /// Whether a new state would decide the same from `now` on.
    fn is_idle(&self, state: &Self::State, now: Timestamp) -> bool {
        false
    }

    /// Whether calls in flight depend on the state.
    fn is_pinned(state: &Self::State) -> bool {
        false
    }

    fn balance(&self, state: &Self::State, claim: &Claim<'_>) -> Option<Balance> {
        None
    }

    /// For a breaker: its state as of the last call, or as of `now` if given.
    fn breaker_state(&self, state: &Self::State, now: Option<Timestamp>) -> Option<BreakerState> {
        None
    }

    /// Checks and commits.
    #[inline]
    fn take(&self, state: &mut Self::State, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let wait = self.check(state, claim)?;
        Ok(Grant { wait, ticket: self.commit(state, claim) })
    }
}

/// When a rule counts a call. Rules commit in this order: what is easiest to undo comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Commit {
    /// It only checks.
    Never,
    /// When the call starts, after any wait for a queue. It may make the call wait for a permit.
    OnStart,
    OnArrival,
    /// On arrival too, but it books a turn that can seldom be given back.
    Last,
}

/// No key's debt or grant is larger. It is a terabyte, where bytes are what is counted.
pub(crate) const MOST_OWED: u64 = (1 << 40) - 1;

/// A change to a budget, other than by admitting a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Of what the call with this ticket took. It goes back only to the time that was charged.
    Refund {
        ticket: Timestamp,
        amount: u32,
    },
    /// What does not fit is a debt.
    Charge(u64),
    Grant(u64),
    Reset,
    /// The partner asks for a pause of this length.
    Pause(Nanos),
}

/// Who is calling. Each field is read only if a rule of the route needs it.
#[derive(Default)]
pub(crate) struct Caller<'a> {
    pub(crate) origin: Option<Cow<'a, str>>,
    pub(crate) address: Option<IpAddr>,
}

/// The number of any unlimited plan. A rule sees such a call only for the sake of its ban.
pub(crate) const UNLIMITED: u8 = u8::MAX;

/// One call, as one rule sees it.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) now: Timestamp,
    /// The fingerprint of its key.
    pub(crate) key: u64,
    pub(crate) cost: u32,
    /// The number of its plan, or 0.
    pub(crate) plan: u8,
    pub(crate) thread: u32,
    pub(crate) runtime: u64,
    pub(crate) caller: &'a Caller<'a>,
    /// A verdict that depends on a missing address is an error.
    pub(crate) requires_address: bool,
    pub(crate) priority: Priority,
    pub(crate) warmth: f64,
    pub(crate) deadline: Timestamp,
    /// How many calls wait for the rule, over all its keys.
    pub(crate) waiting: u64,
    /// The rule counts other traffic, and takes nothing from this call.
    pub(crate) only_checks: bool,
    /// Its question to Redis, once that is answered.
    pub(crate) answer: Option<&'a Pending>,
}

impl Claim<'_> {
    /// A claim with nothing special about it.
    #[inline]
    pub(crate) fn new(now: Timestamp, key: u64, cost: u32) -> Self {
        Self {
            now,
            key,
            cost,
            plan: 0,
            thread: 0,
            runtime: 0,
            caller: &Caller { origin: None, address: None },
            requires_address: false,
            priority: Priority::Normal,
            warmth: 1.0,
            deadline: Timestamp::NEVER,
            waiting: 0,
            only_checks: false,
            answer: None,
        }
    }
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
    /// A refusal at which a ban begins.
    Ban(Retry),
    /// There is no room now, and nobody knows when there will be: perhaps when a wait ends.
    Busy(Reason),
    /// Redis must be asked first. A queue knows that the wait is at least this.
    Fetch(Nanos),
}

impl Denial {
    pub(crate) fn refusal(self) -> Option<(Reason, Retry)> {
        match self {
            Self::Refuse(reason, retry) => Some((reason, retry)),
            Self::Ban(retry) => Some((Reason::Banned, retry)),
            Self::Busy(reason) => Some((reason, Retry::Unknown)),
            Self::Fetch(_) => None,
        }
    }
}

/// How an admitted call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// It was served, even if the answer was the caller's own mistake.
    Success,
    /// Nobody said. It counts as a success, though a timeout may have dropped it.
    Unreported,
    /// The service failed.
    Failure,
    /// It was dropped before its end.
    #[default]
    Cancelled,
}

/// What becomes of an admitted call: `Answered`, perhaps `Flowing`, and `Ended`, or else `Dropped`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    Answered {
        latency: Nanos,
        outcome: Outcome,
    },
    /// Its body has sent a first frame.
    Flowing {
        is_failure: bool,
    },
    Ended(Outcome),
    Dropped {
        after: Nanos,
        /// No answer on its route has taken longer in the last minute, if there was one.
        slowest: Option<Nanos>,
    },
}

/// What a strategy wants to hear about a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Nothing,
    /// Its head or its drop, and then perhaps more.
    Everything,
    /// Its end or its drop.
    End,
    /// Its first frame, its end or its drop: a stream that has begun is past any queue.
    Work,
    /// An end in failure.
    Failure,
    /// No progress, but a [`Change::Pause`].
    Pause,
}

impl Interest {
    pub(crate) fn covers(self, progress: Progress) -> bool {
        match self {
            Self::Nothing | Self::Pause => false,
            Self::Everything => !matches!(progress, Progress::Flowing { .. }),
            Self::End => matches!(progress, Progress::Ended(_) | Progress::Dropped { .. }),
            Self::Work => !matches!(progress, Progress::Answered { .. }),
            Self::Failure => matches!(progress, Progress::Ended(Outcome::Failure)),
        }
    }
}
