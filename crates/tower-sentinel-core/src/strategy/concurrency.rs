//! A cap on calls in flight.

use std::task::Waker;
use std::time::Duration;

use super::claim::{Algorithm, Claim, Commit, Denial, Grant, Interest, Progress};
use super::definition::{Definition, Override, Profile, never_fits};
use super::line::{Line, Room};
use crate::refusal::{Balance, Reason, Retry};
use crate::time::{Nanos, Timestamp};
use crate::value::text::{require, section};
use crate::value::{Invalid, Period, at};

section! {
    /// A cap on calls in flight. A permit lasts until the response's body ends.
    Concurrency {
        required {
            /// How many may be in flight.
            limit: u32,
        }
        optional {
            /// Past the limit, calls wait up to this long for a permit, in the order they came.
            max_wait: Period as Duration,
            /// How many calls may wait, over all keys: 100,000 by default.
            max_queued: u32 as u32,
        }
    }
}

impl Definition for Concurrency {
    fn validate(&self) -> Result<(), Invalid> {
        at("max_wait", self.max_wait.map_or(Ok(()), |wait| wait.check(true)))?;
        require! {
            self.max_queued != Some(0) => "max_queued", "must be at least 1";
            self.max_queued.is_none() || self.max_wait.is_some()
                => "max_queued", "needs `max_wait`, or no call waits";
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let waiting = self.max_wait.map_or(String::new(), |wait| format!(", waiting up to {wait}"));
        format!("at most {} in flight{waiting}", self.limit)
    }

    fn profile(&self) -> Profile {
        let (needs_deadline, takes_counts) = (self.max_wait.is_some(), self.max_wait.is_none());
        Profile { needs_deadline, takes_counts, takes_cluster: true, ..Profile::budget() }
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.limit = fields.limit.take().unwrap_or(self.limit);
        self.max_wait = self.max_wait.map(|own| fields.max_wait.take().unwrap_or(own));
    }

    fn warning(&self, cost: u32) -> Option<String> {
        never_fits(cost, self.limit.into())
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Permits {
    pub(crate) limit: u64,
    max_wait: Nanos,
    room: Room,
}

/// In the line, a call's size is its cost.
#[derive(Debug, Default)]
pub(crate) struct Holders {
    taken: u64,
    line: Line,
}

impl Holders {
    pub(crate) fn taken(&self) -> u64 {
        self.taken
    }

    /// If calls wait: the first one's cost, and the sum of all.
    pub(crate) fn waiting(&mut self) -> Option<(u64, u64)> {
        let places = self.line.places()?;
        Some((places.first()?.1, places.total))
    }
}

/// Each permit that is handed on moves the line's pace by one part in this many.
const PACE_MEMORY: Nanos = 8;

impl Permits {
    /// A shadow holds nobody up, so it counts the calls that would have had to wait.
    pub(crate) fn new(written: &Concurrency, is_keyed: bool, is_shadow: bool) -> Self {
        let max_wait = written.max_wait.filter(|_| !is_shadow).map_or(0, |wait| wait.0);
        Self {
            limit: written.limit.into(),
            max_wait,
            room: Room::new(written.max_queued, is_keyed),
        }
    }

    pub(crate) fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// For a call that finds no permit: the longest that it would wait, or why it may not.
    pub(crate) fn wait_in_line(
        &self,
        holders: &mut Holders,
        claim: &Claim<'_>,
    ) -> Result<Nanos, Denial> {
        let (time_left, ahead) = (claim.deadline - claim.now, holders.line.len());
        let likely_wait = holders.line.places().map_or(0, |it| it.pace.saturating_mul(it.total));
        if self.max_wait == 0 || time_left == 0 || !self.room.admits(claim.waiting, ahead) {
            Err(Denial::Busy(Reason::Concurrency))
        } else if likely_wait > time_left {
            Err(Denial::Busy(Reason::Deadline))
        } else {
            Ok(self.max_wait.min(time_left))
        }
    }

    /// Returns the ticket.
    pub(crate) fn join_line(&self, holders: &mut Holders, claim: &Claim<'_>) -> Timestamp {
        holders.line.join(claim.cost.into(), claim.now, self.limit)
    }

    /// Hands free permits to the calls that have waited longest.
    #[inline]
    fn hand_on(Holders { taken, line }: &mut Holders, now: Timestamp) {
        let Some(places) = line.places() else { return };
        while let Some((ticket, cost)) = places.first().filter(|it| *taken + it.1 <= places.terms) {
            let pace = (now - std::mem::replace(&mut places.moved, now)) / cost.max(1);
            places.pace = places.pace - places.pace / PACE_MEMORY + pace / PACE_MEMORY;
            places.remove(ticket);
            *taken += cost;
        }
    }
}

impl Algorithm for Permits {
    type State = Holders;

    const COMMIT: Commit = Commit::OnStart;
    const INTEREST: Interest = Interest::End;

    fn check(&self, holders: &mut Holders, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        Self::hand_on(holders, claim.now);
        let cost = u64::from(claim.cost);
        if cost > self.limit || self.limit == 0 {
            return Err(Denial::Refuse(Reason::Concurrency, Retry::Never));
        }
        if holders.taken + cost <= self.limit && (holders.line.len() == 0 || cost == 0) {
            return Ok(0);
        }
        self.wait_in_line(holders, claim)
    }

    fn commit(&self, holders: &mut Holders, claim: &Claim<'_>) -> Timestamp {
        holders.taken += u64::from(claim.cost);
        claim.now
    }

    fn take(&self, holders: &mut Holders, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let wait = self.check(holders, claim)?;
        let ticket = match wait {
            0 => self.commit(holders, claim),
            _ => self.join_line(holders, claim),
        };
        Ok(Grant { wait, ticket })
    }

    fn undo(&self, holders: &mut Holders, claim: &Claim<'_>, ticket: Timestamp) {
        if holders.line.places().and_then(|places| places.remove(ticket)).is_none() {
            holders.taken = holders.taken.saturating_sub(claim.cost.into());
        }
        Self::hand_on(holders, claim.now);
    }

    fn observe(
        &self,
        holders: &mut Holders,
        claim: &Claim<'_>,
        ticket: Timestamp,
        _: Progress,
    ) -> Interest {
        self.undo(holders, claim, ticket);
        Interest::Nothing
    }

    fn turn(
        &self,
        holders: &mut Holders,
        now: Timestamp,
        ticket: Timestamp,
        waker: Option<&Waker>,
    ) -> Timestamp {
        if holders.line.holds(ticket, waker) { Timestamp::NEVER } else { now }
    }

    fn reload(&self, holders: &mut Holders, now: Timestamp, is_in_force: bool) {
        if let Some(places) = holders.line.places() {
            places.terms = if is_in_force { self.limit } else { u64::MAX };
        }
        Self::hand_on(holders, now);
    }

    fn take_woken(holders: &mut Holders) -> Vec<Waker> {
        holders.line.take_woken()
    }

    fn is_idle(&self, holders: &Holders, _: Timestamp) -> bool {
        !Self::is_pinned(holders)
    }

    fn is_pinned(holders: &Holders) -> bool {
        holders.taken > 0 || holders.line.len() > 0
    }

    fn balance(&self, holders: &Holders, _: &Claim<'_>) -> Option<Balance> {
        let remaining = self.limit.saturating_sub(holders.taken);
        Some(Balance { limit: self.limit, period: None, remaining, reset: Duration::ZERO, debt: 0 })
    }
}
