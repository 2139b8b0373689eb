//! A cap on calls in flight.

use std::time::Duration;

use super::claim::{Algorithm, Claim, Commit, Denial, Interest, Progress};
use super::definition::{Definition, Override, Profile, never_fits};
use crate::refusal::{Balance, Reason, Retry};
use crate::time::{Nanos, Timestamp};
use crate::value::Invalid;
use crate::value::text::section;

section! {
    /// A cap on calls in flight. A permit lasts until the response's body ends.
    Concurrency {
        required {
            /// How many may be in flight.
            limit: u32,
        }
        optional {}
    }
}

impl Definition for Concurrency {
    fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    fn describe(&self) -> String {
        format!("at most {} in flight", self.limit)
    }

    fn profile(&self) -> Profile {
        Profile::budget()
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.limit = fields.limit.take().unwrap_or(self.limit);
    }

    fn warning(&self, cost: u32) -> Option<String> {
        never_fits(cost, self.limit.into())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Permits {
    pub(crate) limit: u64,
}

impl Algorithm for Permits {
    /// The permits that are out.
    type State = u64;

    const COMMIT: Commit = Commit::OnStart;
    const INTEREST: Interest = Interest::End;

    fn check(&self, taken: &mut u64, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let cost = u64::from(claim.cost);
        if cost > self.limit || self.limit == 0 {
            Err(Denial::Refuse(Reason::Concurrency, Retry::Never))
        } else if *taken + cost > self.limit {
            Err(Denial::Busy(Reason::Concurrency))
        } else {
            Ok(0)
        }
    }

    fn commit(&self, taken: &mut u64, claim: &Claim<'_>) -> Timestamp {
        *taken += u64::from(claim.cost);
        claim.now
    }

    fn undo(&self, taken: &mut u64, claim: &Claim<'_>, _: Timestamp) {
        *taken = taken.saturating_sub(claim.cost.into());
    }

    fn observe(&self, taken: &mut u64, claim: &Claim<'_>, at: Timestamp, _: Progress) -> Interest {
        self.undo(taken, claim, at);
        Interest::Nothing
    }

    fn is_idle(&self, taken: &u64, _: Timestamp) -> bool {
        *taken == 0
    }

    fn is_pinned(taken: &u64) -> bool {
        *taken > 0
    }

    fn balance(&self, taken: &u64, _: &Claim<'_>) -> Option<Balance> {
        let remaining = self.limit.saturating_sub(*taken);
        Some(Balance { limit: self.limit, period: None, remaining, reset: Duration::ZERO })
    }
}
