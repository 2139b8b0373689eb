//! A cap on calls in flight.

use super::{Ask, Balance, Denial, Interest, Progress, Strategy};
use crate::refusal::{Reason, Retry};
use crate::time::{Nanos, Timestamp};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Concurrency {
    pub(crate) limit: u64,
}

impl Strategy for Concurrency {
    /// The permits that are out.
    type State = u64;

    const MINDS_HEADS: bool = false;

    fn check(&self, taken: &mut u64, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        let cost = u64::from(ask.cost);
        if cost > self.limit || self.limit == 0 {
            Err(Denial::Refuse(Reason::Concurrency, Retry::Never))
        } else if *taken + cost > self.limit {
            Err(Denial::Refuse(Reason::Concurrency, Retry::Unknown))
        } else {
            Ok(0)
        }
    }

    fn commit(&self, taken: &mut u64, ask: &Ask<'_>) -> Timestamp {
        *taken += u64::from(ask.cost);
        ask.now
    }

    fn undo(&self, taken: &mut u64, ask: &Ask<'_>, _: Timestamp) {
        *taken = taken.saturating_sub(ask.cost.into());
    }

    fn observe(&self, taken: &mut u64, ask: &Ask<'_>, ticket: Timestamp, _: Progress) -> Interest {
        self.undo(taken, ask, ticket);
        Interest::Done
    }

    fn is_idle(&self, taken: &u64, _: Timestamp) -> bool {
        *taken == 0
    }

    fn is_pinned(taken: &u64) -> bool {
        *taken > 0
    }

    fn balance(&self, taken: &u64, _: &Ask<'_>) -> Option<Balance> {
        Some(Balance {
            limit: self.limit,
            period: None,
            remaining: self.limit.saturating_sub(*taken),
            reset: 0,
        })
    }
}
