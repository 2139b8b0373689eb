//! The sliding window: no span of one period ever holds more than the limit.

use super::ledger::Ledger;
use super::warm_up::Ramp;
use super::{Ask, Balance, Denial, Strategy};
use crate::refusal::{Reason, Retry};
use crate::rule::Rate;
use crate::time::{Nanos, Timestamp};

pub(crate) const BUCKETS: u32 = 50;
/// The fewest with which steady traffic at 95% of the limit is never refused.
pub(crate) const KEYED_BUCKETS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub(crate) limit: u64,
    pub(crate) period: Nanos,
    buckets: u32,
    pub(super) width: Nanos,
    pub(super) ramp: Ramp,
}

impl Window {
    pub(crate) fn new(rate: Rate, buckets: u32, ramp: Ramp) -> Self {
        let (limit, period) = rate.whole();
        Self { limit, period, buckets, width: period / u64::from(buckets), ramp }
    }

    /// The same window with its rate multiplied. If that leaves less than `least`, the period stretches.
    pub(crate) fn scaled(&self, times: u32, over: u32, least: u32) -> Self {
        let count = self.limit as f64 * f64::from(times) / f64::from(over);
        let least = u64::from(least).min(self.limit) as f64;
        let period =
            if count < least { (self.period as f64 * least / count) as Nanos } else { self.period };
        Self::new(
            Rate::new(count.max(least), std::time::Duration::from_nanos(period)),
            self.buckets,
            self.ramp,
        )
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
    pub(super) fn time(ledger: &Ledger, now: Timestamp) -> Timestamp {
        ledger.newest().map_or(now, |newest| newest.max(now))
    }

    /// How much more fits now.
    #[inline]
    pub(super) fn room(&self, ledger: &Ledger, ask: &Ask<'_>) -> u64 {
        self.limit_at(ask.terms.warmth, ask.cost)
            .saturating_sub(ledger.used(Self::time(ledger, ask.now), self.period))
    }

    /// A limit no larger than the number of buckets is counted call by call, and so is exact.
    #[inline]
    pub(super) fn record(&self, ledger: &mut Ledger, at: Timestamp, count: u32) {
        // A call that costs nothing must not make the others count for longer.
        if count == 0 {
            return;
        }
        let is_exact =
            self.limit <= u64::from(self.buckets) && ledger.len() < self.buckets as usize;
        ledger.add(at, count, if is_exact { 0 } else { self.width });
    }

    #[cold]
    fn retry(&self, ledger: &Ledger, ask: &Ask<'_>) -> Retry {
        let cost = u64::from(ask.cost);
        if cost > self.limit || self.limit == 0 {
            return Retry::Never;
        }
        // A warming rule may have cooled by then, so the time is told for the cold limit.
        Retry::After(ledger.falls_to(self.limit_at(0.0, ask.cost) - cost, self.period) - ask.now)
    }
}

impl Strategy for Window {
    type State = Ledger;

    #[inline]
    fn check(&self, ledger: &mut Ledger, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        if u64::from(ask.cost) <= self.room(ledger, ask) && self.limit > 0 {
            Ok(0)
        } else {
            Err(Denial::Refuse(Reason::Rate, self.retry(ledger, ask)))
        }
    }

    #[inline]
    fn commit(&self, ledger: &mut Ledger, ask: &Ask<'_>) -> Timestamp {
        let at = Self::time(ledger, ask.now);
        ledger.drop_expired(at, self.period);
        self.record(ledger, at, ask.cost);
        at
    }

    fn undo(&self, ledger: &mut Ledger, ask: &Ask<'_>, ticket: Timestamp) {
        // Once its own bucket may have gone, it would be taken from another call's.
        if ticket + self.period > Self::time(ledger, ask.now) {
            ledger.remove(ticket, ask.cost);
        }
    }

    fn is_idle(&self, ledger: &Ledger, now: Timestamp) -> bool {
        ledger.newest().is_none_or(|newest| newest + self.period <= now)
    }

    fn balance(&self, ledger: &Ledger, ask: &Ask<'_>) -> Option<Balance> {
        let used = ledger.used(ask.now, self.period);
        Some(Balance {
            limit: self.limit_at(ask.terms.warmth, ask.cost),
            period: Some(self.period),
            remaining: self.room(ledger, ask),
            reset: ledger.falls_to(used.saturating_sub(1), self.period) - ask.now,
        })
    }
}
