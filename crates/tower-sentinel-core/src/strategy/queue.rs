//! The leaky bucket: calls leave evenly spaced, and idle time earns no burst.

use std::task::Waker;
use std::time::Duration;

use super::claim::{Algorithm, Claim, Commit, Denial};
use super::definition::{Definition, Overflow, Override, Profile, never_fits};
use super::line::{Line, Room};
use super::warm_up::{self, Ramp, WarmUp};
use crate::refusal::{Reason, Retry};
use crate::time::{MILLISECOND, Nanos, Timestamp, seconds};
use crate::value::text::{require, section};
use crate::value::{Invalid, Period, Rate, at, check_period};

section! {
    /// A leaky bucket: calls leave evenly spaced, in the order they came.
    Queue {
        required {
            /// The pace, such as "100/s".
            rate: Rate,
        }
        optional {
            /// The longest wait: 500 ms by default.
            max_wait: Period as Duration,
            /// What happens past `max_wait`: "refuse" by default.
            overflow: Overflow,
            /// Refuses at once a call that would wait longer than this, whatever `overflow` says.
            timeout: Period as Duration,
            /// How many calls may wait, over all keys: 100,000 by default.
            max_queued: u32 as u32,
            /// Starts below the rate.
            warm_up: WarmUp,
        }
    }
}

impl Queue {
    fn max_wait_or_default(&self) -> Period {
        self.max_wait.unwrap_or(Period(500 * MILLISECOND))
    }
}

impl Definition for Queue {
    fn validate(&self) -> Result<(), Invalid> {
        at("rate", self.rate.check())?;
        at("max_wait", self.max_wait_or_default().check(true))?;
        require!(self.max_queued != Some(0) => "max_queued", "must be at least 1");
        check_period("timeout", self.timeout)?;
        warm_up::validate(self.rate, self.warm_up.as_ref())
    }

    fn describe(&self) -> String {
        format!(
            "paced at {}, waiting up to {} and else {}{}{}",
            self.rate,
            self.max_wait_or_default(),
            if self.overflow == Some(Overflow::Pass) { "passed" } else { "refused" },
            self.timeout.map_or(String::new(), |time| format!(", with a deadline of {time}")),
            warm_up::describe(self.warm_up.as_ref()),
        )
    }

    fn profile(&self) -> Profile {
        let memory = self.rate.whole().1.saturating_add(self.max_wait_or_default().0);
        let paced = Profile::paced(self.rate, self.warm_up.as_ref(), memory);
        let timeout = self.timeout.map(|timeout| timeout.0);
        Profile { takes_counts: false, needs_deadline: true, timeout, ..paced }
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.rate = fields.rate.take().unwrap_or(self.rate);
        self.max_wait = fields.max_wait.take().or(self.max_wait);
        self.overflow = fields.overflow.take().or(self.overflow);
    }

    fn warning(&self, cost: u32) -> Option<String> {
        if self.rate.count == 0.0 {
            return never_fits(cost, 0.0);
        }
        let (gap, longest) = (self.rate.each_second().recip(), self.max_wait_or_default());
        let bearable = seconds(self.timeout.map_or(longest, |timeout| timeout.min(longest)).0);
        (gap > bearable + 1e-5 && longest.0 > 0).then(|| {
            format!("cannot queue two calls that come together: they are {gap:.3} s apart, and may wait less")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LeakyBucket {
    /// Nanoseconds between two calls; infinite at a rate of zero.
    pub(crate) gap: f64,
    max_wait: Nanos,
    room: Room,
    /// A period's worth, or as much as can wait.
    largest_cost: f64,
    overflow: Overflow,
    ramp: Ramp,
}

/// In the line, a call's size is the time from the turn before it to its own. So when one leaves,
/// all behind it move up by a change to the next alone.
#[derive(Debug, Default)]
pub(crate) struct Turns {
    tail: Tail,
    line: Line,
}

impl Turns {
    /// Lets go the calls whose turn has come.
    #[inline]
    fn advance(&mut self, now: Timestamp) {
        let Some(places) = self.line.places() else { return };
        while let Some((ticket, gap)) = places.first().filter(|it| places.moved + it.1 <= now) {
            places.moved = places.moved + gap;
            places.remove(ticket);
            // Its turn may have come nearer since it set its timer.
            places.wake_first();
        }
    }
}

/// The last call to get a turn. The gap after it is worked out anew, so a new rate holds at once.
#[derive(Clone, Copy, Debug, Default)]
struct Tail {
    due: Timestamp,
    /// How far `due` was rounded, so that fractions of a nanosecond do not add up.
    rounding: f32,
    cost: u32,
}

/// The ticket of a call that overflowed and took no turn.
const NO_TURN: Timestamp = Timestamp::NEVER;

impl LeakyBucket {
    pub(crate) fn new(queue: &Queue, ramp: Ramp, is_keyed: bool) -> Self {
        let (gap, max_wait) =
            (queue.rate.period.0 as f64 / queue.rate.count, queue.max_wait_or_default().0);
        let largest_cost = queue.rate.count.max(1.0 + max_wait as f64 / gap);
        let (room, overflow) =
            (Room::new(queue.max_queued, is_keyed), queue.overflow.unwrap_or_default());
        Self { gap, max_wait, room, largest_cost, overflow, ramp }
    }

    fn next_turn(&self, tail: &Tail, now: Timestamp, warmth: f64) -> (Timestamp, f32) {
        let exact =
            f64::from(tail.rounding) + f64::from(tail.cost) * self.gap / self.ramp.share(warmth);
        let whole = (exact + 0.5) as Nanos;
        let due = tail.due + whole;
        if due >= now { (due, (exact - whole as f64) as f32) } else { (now, 0.0) }
    }

    /// The longest wait that the queue offers this call, when `own` calls with its key are waiting.
    pub(crate) fn longest_wait(&self, claim: &Claim<'_>, own: u64) -> Nanos {
        if self.room.admits(claim.waiting, own) { self.max_wait } else { 0 }
    }

    /// `Some` wait if the call takes a turn, `None` if it overflows and passes.
    pub(crate) fn judge(
        &self,
        wait: Nanos,
        claim: &Claim<'_>,
        own: u64,
    ) -> Result<Option<Nanos>, Denial> {
        if self.gap.is_infinite() || f64::from(claim.cost) > self.largest_cost {
            return Err(Denial::Refuse(Reason::QueueFull, Retry::Never));
        }
        let time_left = claim.deadline - claim.now;
        let refuses_overflow = self.overflow == Overflow::Refuse;
        if wait > time_left {
            let bearable = if refuses_overflow { time_left.min(self.max_wait) } else { time_left };
            return Err(Denial::Refuse(Reason::Deadline, Retry::After(wait - bearable)));
        }
        let bearable = self.longest_wait(claim, own);
        if wait <= bearable {
            Ok(Some(wait))
        } else if refuses_overflow {
            Err(Denial::Refuse(Reason::QueueFull, Retry::After(wait - bearable)))
        } else {
            Ok(None)
        }
    }
}

impl Algorithm for LeakyBucket {
    type State = Turns;

    const COMMIT: Commit = Commit::Last;

    fn check(&self, turns: &mut Turns, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        turns.advance(claim.now);
        let (due, _) = self.next_turn(&turns.tail, claim.now, claim.warmth);
        self.judge(due - claim.now, claim, turns.line.len()).map(Option::unwrap_or_default)
    }

    fn commit(&self, Turns { tail, line }: &mut Turns, claim: &Claim<'_>) -> Timestamp {
        let (due, rounding) = self.next_turn(tail, claim.now, claim.warmth);
        if !matches!(self.judge(due - claim.now, claim, line.len()), Ok(Some(_))) {
            return NO_TURN;
        }
        *tail = Tail { due, rounding, cost: claim.cost };
        if due <= claim.now {
            return due;
        }
        let last = line.places().map_or(claim.now, |places| places.moved + places.total);
        line.join(due - last, claim.now, self.gap as Nanos)
    }

    fn undo(&self, turns: &mut Turns, claim: &Claim<'_>, ticket: Timestamp) {
        turns.advance(claim.now);
        let Turns { tail, line } = turns;
        if tail.due == ticket {
            tail.cost = 0;
        }
        let Some(places) = line.places() else { return };
        let last = places.moved + places.total;
        let Some(gap) = places.remove(ticket) else { return };
        match places.resize_next(ticket, gap) {
            Some(gained) => tail.due = tail.due.back(gained),
            None => *tail = Tail { due: last, ..Tail::default() },
        }
        places.wake_first();
    }

    fn turn(
        &self,
        turns: &mut Turns,
        now: Timestamp,
        ticket: Timestamp,
        waker: Option<&Waker>,
    ) -> Timestamp {
        turns.advance(now);
        if !turns.line.holds(ticket, waker) {
            return now;
        }
        let first = turns.line.places().and_then(|places| Some((places.moved, places.first()?)));
        first.filter(|(_, it)| it.0 == ticket).map_or(Timestamp::NEVER, |(moved, it)| moved + it.1)
    }

    /// Turns come sooner at a higher rate. At a lower one they stay, since they were promised.
    fn reload(&self, turns: &mut Turns, now: Timestamp, is_in_force: bool) {
        turns.advance(now);
        let gap = if is_in_force { self.gap as Nanos } else { 0 };
        let Some(places) = turns.line.places().filter(|places| gap < places.terms) else { return };
        let factor = gap as f64 / std::mem::replace(&mut places.terms, gap) as f64;
        places.scale(factor);
        // Time that has passed earns no burst.
        let first_gap = places.first().map_or(0, |(_, size)| size);
        places.moved = places.moved.max(now.back(first_gap));
        turns.tail.due = places.moved + places.total;
        places.wake_first();
        turns.advance(now);
    }

    fn take_woken(turns: &mut Turns) -> Vec<Waker> {
        turns.line.take_woken()
    }

    fn is_idle(&self, turns: &Turns, now: Timestamp) -> bool {
        self.next_turn(&turns.tail, now, 0.0).0 == now
    }

    fn is_pinned(turns: &Turns) -> bool {
        turns.line.len() > 0
    }
}
