//! The leaky bucket: calls leave evenly spaced, and idle time earns no burst.

use super::warm_up::Ramp;
use super::{Ask, Denial, Strategy};
use crate::refusal::{Reason, Retry};
use crate::rule::{self, Overflow};
use crate::time::{Nanos, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Queue {
    /// Nanoseconds between two calls; infinite at a rate of zero.
    pub(crate) gap: f64,
    pub(crate) max_wait: Nanos,
    /// A period's worth, or as much as can wait.
    largest_cost: f64,
    overflow: Overflow,
    ramp: Ramp,
}

/// The last call to get a slot. The gap after it is worked out anew, so a new rate holds at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tail {
    due: Timestamp,
    /// How far `due` was rounded, so that fractions of a nanosecond do not add up.
    rounding: f32,
    cost: u32,
}

/// The ticket of a call that overflowed and took no slot.
const NO_SLOT: Timestamp = Timestamp::NEVER;

impl Queue {
    pub(crate) fn new(queue: &rule::Queue, ramp: Ramp) -> Self {
        let (gap, max_wait) =
            (queue.rate.period.0 as f64 / queue.rate.count, queue.longest_wait().0);
        let largest_cost = queue.rate.count.max(1.0 + max_wait as f64 / gap);
        Self { gap, max_wait, largest_cost, overflow: queue.overflow.unwrap_or_default(), ramp }
    }

    /// The same queue with its rate multiplied.
    pub(crate) fn scaled(&self, times: u32, over: u32) -> Self {
        Self { gap: self.gap * f64::from(over) / f64::from(times), ..*self }
    }

    fn next_slot(&self, tail: &Tail, now: Timestamp, warmth: f64) -> (Timestamp, f32) {
        let exact =
            f64::from(tail.rounding) + f64::from(tail.cost) * self.gap / self.ramp.share(warmth);
        let whole = (exact + 0.5) as Nanos;
        let due = tail.due + whole;
        if due >= now { (due, (exact - whole as f64) as f32) } else { (now, 0.0) }
    }

    /// `Some` wait if the call takes a slot, `None` if it overflows and passes.
    pub(crate) fn judge(&self, wait: Nanos, ask: &Ask<'_>) -> Result<Option<Nanos>, Denial> {
        if self.gap.is_infinite() || f64::from(ask.cost) > self.largest_cost {
            return Err(Denial::Refuse(Reason::QueueFull, Retry::Never));
        }
        let time_left = ask.terms.deadline - ask.now;
        let refuses_overflow = self.overflow == Overflow::Refuse;
        if wait > time_left {
            let bearable = if refuses_overflow { time_left.min(self.max_wait) } else { time_left };
            return Err(Denial::Refuse(Reason::Deadline, Retry::After(wait - bearable)));
        }
        let bearable = if ask.terms.crowded { 0 } else { self.max_wait };
        if wait <= bearable {
            Ok(Some(wait))
        } else if refuses_overflow {
            Err(Denial::Refuse(Reason::QueueFull, Retry::After(wait - bearable)))
        } else {
            Ok(None)
        }
    }
}

impl Strategy for Queue {
    type State = Tail;

    fn check(&self, tail: &mut Tail, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        let (due, _) = self.next_slot(tail, ask.now, ask.terms.warmth);
        self.judge(due - ask.now, ask).map(Option::unwrap_or_default)
    }

    fn commit(&self, tail: &mut Tail, ask: &Ask<'_>) -> Timestamp {
        let (due, rounding) = self.next_slot(tail, ask.now, ask.terms.warmth);
        if !matches!(self.judge(due - ask.now, ask), Ok(Some(_))) {
            return NO_SLOT;
        }
        *tail = Tail { due, rounding, cost: ask.cost };
        due
    }

    /// Only the last slot can be given back; any other stays unused.
    fn undo(&self, tail: &mut Tail, _: &Ask<'_>, ticket: Timestamp) {
        if tail.due == ticket {
            tail.cost = 0;
        }
    }

    fn is_idle(&self, tail: &Tail, now: Timestamp) -> bool {
        self.next_slot(tail, now, 0.0).0 == now
    }
}
