//! The sliding window: no span of one period ever holds more than the limit.

mod debt;
mod ledger;

use std::time::Duration;

pub(crate) use self::ledger::Ledger;
use super::claim::{Algorithm, Change, Claim, Commit, Denial};
use super::definition::{Definition, Override, Profile, never_fits};
use super::warm_up::{self, Ramp, WarmUp};
use crate::refusal::{Balance, Reason, Retry};
use crate::time::{Nanos, Timestamp};
use crate::value::text::{require, section};
use crate::value::{Invalid, Rate, at, check_buckets};

section! {
    /// A sliding window: no span of the rate's period ever holds more than its count.
    Window {
        required {
            /// The limit, such as "100/s".
            rate: Rate,
        }
        optional {
            /// Into how many slices the period is counted: 50 by default, 20 under a key.
            buckets: u32 as u32,
            /// Starts below the rate.
            warm_up: WarmUp,
        }
    }
}

impl Definition for Window {
    fn validate(&self) -> Result<(), Invalid> {
        at("rate", self.rate.check())?;
        let count = self.rate.count;
        require!(count < 1.0 || count.fract() == 0.0 => "rate",
            "a window counts whole calls; round {count}, or lengthen the period");
        check_buckets("buckets", self.buckets)?;
        warm_up::validate(self.rate, self.warm_up.as_ref())
    }

    fn describe(&self) -> String {
        format!("at most {}{}", self.rate, warm_up::describe(self.warm_up.as_ref()))
    }

    fn profile(&self) -> Profile {
        let paced = Profile::paced(self.rate, self.warm_up.as_ref(), self.rate.whole().1);
        Profile { settles: true, ..paced }
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.rate = fields.rate.take().unwrap_or(self.rate);
    }

    fn warning(&self, cost: u32) -> Option<String> {
        never_fits(cost, self.rate.whole().0 as f64)
    }
}

pub(crate) const BUCKETS: u32 = 50;
/// The fewest with which steady traffic at 95% of the limit is never refused.
pub(crate) const KEYED_BUCKETS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SlidingWindow {
    pub(crate) limit: u64,
    pub(crate) period: Nanos,
    pub(crate) buckets: u32,
    pub(crate) width: Nanos,
    pub(crate) ramp: Ramp,
}

impl SlidingWindow {
    pub(crate) fn new(rate: Rate, buckets: u32, ramp: Ramp) -> Self {
        let (limit, period) = rate.whole();
        Self { limit, period, buckets, width: period / u64::from(buckets), ramp }
    }

    /// Whether calls are counted one by one, and not in slices.
    pub(crate) fn is_exact(&self) -> bool {
        self.limit <= u64::from(self.buckets)
    }

    /// However cold, it holds one call: light traffic would never warm it enough otherwise.
    #[inline]
    fn limit_at(&self, warmth: f64, cost: u32) -> u64 {
        if warmth >= 1.0 {
            return self.limit;
        }
        // The small addition keeps a third of 99 from rounding down to 32.
        ((self.limit as f64 * self.ramp.share(warmth) + 1e-6) as u64)
            .max(cost.into())
            .min(self.limit)
    }

    /// A thread that read the clock a while ago is counted at the ledger's own time.
    #[inline]
    pub(crate) fn time(ledger: &Ledger, now: Timestamp) -> Timestamp {
        ledger.newest().map_or(now, |newest| newest.max(now))
    }

    /// How much more fits now.
    #[inline]
    pub(crate) fn room(&self, ledger: &Ledger, claim: &Claim<'_>) -> u64 {
        self.limit_at(claim.warmth, claim.cost)
            .saturating_sub(ledger.used(Self::time(ledger, claim.now), self.period))
    }

    #[inline]
    pub(crate) fn record(&self, ledger: &mut Ledger, at: Timestamp, count: u32) {
        // A call that costs nothing must not make the others count for longer.
        if count == 0 {
            return;
        }
        let is_exact = self.is_exact() && ledger.len() < self.buckets as usize;
        ledger.add(at, count, if is_exact { 0 } else { self.width });
    }

    #[cold]
    fn retry(&self, ledger: &Ledger, claim: &Claim<'_>) -> Retry {
        let cost = u64::from(claim.cost);
        if cost > self.limit || self.limit == 0 {
            return Retry::Never;
        }
        // A warming rule may have cooled by then, so the time is told for the cold limit.
        Retry::After(self.time_of_room(ledger, self.limit_at(0.0, claim.cost), cost) - claim.now)
    }
}

impl Algorithm for SlidingWindow {
    type State = Ledger;

    const COMMIT: Commit = Commit::OnArrival;

    #[inline]
    fn check(&self, ledger: &mut Ledger, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        self.pay(ledger, claim.now);
        let fits = u64::from(claim.cost) <= self.room(ledger, claim) + ledger.credit();
        if fits && ledger.owed() <= 0 && self.limit + ledger.credit() > 0 {
            Ok(0)
        } else {
            Err(Denial::Refuse(Reason::Rate, self.retry(ledger, claim)))
        }
    }

    #[inline]
    fn commit(&self, ledger: &mut Ledger, claim: &Claim<'_>) -> Timestamp {
        let mut cost = claim.cost;
        if ledger.owed() != 0 {
            self.pay(ledger, claim.now);
            // A grant pays for what there is no room for.
            let granted =
                u64::from(cost).saturating_sub(self.room(ledger, claim)).min(ledger.credit());
            ledger.set_owed(ledger.owed() + granted as i64);
            cost -= granted as u32;
        }
        let at = Self::time(ledger, claim.now);
        ledger.drop_expired(at, self.period);
        self.record(ledger, at, cost);
        at
    }

    fn undo(&self, ledger: &mut Ledger, claim: &Claim<'_>, ticket: Timestamp) {
        // Once its own slice may have gone, it would be taken from another call's.
        if ticket + self.period > Self::time(ledger, claim.now) {
            ledger.remove(ticket..Timestamp::NEVER, claim.cost);
        }
    }

    fn change(&self, ledger: &mut Ledger, claim: &Claim<'_>, change: Change) {
        self.apply(ledger, change, claim.now);
    }

    fn size(&self) -> Option<u64> {
        Some(self.limit)
    }

    /// What was granted is not lost to a flood of other keys.
    fn is_pinned(ledger: &Ledger) -> bool {
        ledger.credit() > 0
    }

    /// A rate of zero has no period of its own, so it forgets nothing that the next rate may need.
    fn is_idle(&self, ledger: &Ledger, now: Timestamp) -> bool {
        let ledger = self.paid(ledger, now);
        ledger.owed() == 0
            && ledger.newest().is_none_or(|newest| newest + self.period <= now && self.limit > 0)
    }

    fn balance(&self, ledger: &Ledger, claim: &Claim<'_>) -> Option<Balance> {
        let (ledger, limit) =
            (self.paid(ledger, claim.now), self.limit_at(claim.warmth, claim.cost));
        let remaining = self.room(&ledger, claim) + ledger.credit();
        Some(Balance {
            limit,
            period: Some(Duration::from_nanos(self.period)),
            remaining,
            reset: self.time_of_room(&ledger, limit, remaining + 1).since(claim.now),
            debt: ledger.owed().max(0) as u64,
        })
    }
}
