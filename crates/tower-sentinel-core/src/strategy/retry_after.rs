//! Obeys a partner that says when to come back.

use super::claim::{Algorithm, Change, Claim, Commit, Denial, Interest};
use super::definition::{Definition, Profile, Reach};
use crate::refusal::{Reason, Retry};
use crate::time::{Nanos, Timestamp};
use crate::value::text::section;
use crate::value::{Invalid, Period, at};

section! {
    /// After a 429 or 503 with `Retry-After`, refuses outbound calls until that time.
    RetryAfter {
        required {
            /// The longest time that is obeyed.
            max: Period,
        }
        optional {}
    }
}

impl Definition for RetryAfter {
    fn validate(&self) -> Result<(), Invalid> {
        at("max", self.max.check(false))
    }

    fn describe(&self) -> String {
        format!("refused for as long as a Retry-After asks, up to {}", self.max)
    }

    fn profile(&self) -> Profile {
        Profile {
            takes_key: true,
            reach: Reach::Outbound,
            memory: self.max.0,
            ..Profile::default()
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Pause {
    longest: Nanos,
}

impl Pause {
    pub(crate) fn new(written: &RetryAfter) -> Self {
        Self { longest: written.max.0 }
    }
}

impl Algorithm for Pause {
    /// When it ends.
    type State = Timestamp;

    /// So a call that was queued when the partner spoke does not go out either.
    const COMMIT: Commit = Commit::OnStart;
    const INTEREST: Interest = Interest::Pause;

    fn check(&self, until: &mut Timestamp, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        *until = (*until).min(claim.now + self.longest);
        match *until - claim.now {
            0 => Ok(0),
            left => Err(Denial::Refuse(Reason::RetryAfter, Retry::After(left))),
        }
    }

    fn change(&self, until: &mut Timestamp, claim: &Claim<'_>, change: Change) {
        match change {
            Change::Pause(time) => *until = (*until).max(claim.now + time.min(self.longest)),
            Change::Reset => *until = Timestamp::default(),
            Change::Refund { .. } | Change::Charge(_) | Change::Grant(_) => {}
        }
    }

    fn is_idle(&self, until: &Timestamp, now: Timestamp) -> bool {
        *until <= now
    }
}
