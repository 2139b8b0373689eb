//! The token bucket.

use super::warm_up::Ramp;
use super::{Ask, Balance, Denial, Grant, Strategy};
use crate::refusal::{Reason, Retry};
use crate::rule::Rate;
use crate::time::{Nanos, SECOND, Timestamp};

/// Forgives rounding, as a share of the burst, so that a token is there exactly when it is due.
const TOLERANCE: f64 = 1e-13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bucket {
    pub(crate) per_nano: f64,
    pub(crate) burst: f64,
    /// The time in which one token is replaced.
    gap: Nanos,
    ramp: Ramp,
}

/// Counts what is missing, so that a new bucket is full and a new `burst` keeps what was spent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Level {
    missing: f64,
    at: Timestamp,
}

impl Level {
    #[inline(always)]
    fn set(&mut self, missing: f64, now: Timestamp) -> Timestamp {
        *self = Self { missing, at: self.at.max(now) };
        self.at
    }
}

impl Bucket {
    pub(crate) fn new(rate: Rate, burst: u64, ramp: Ramp) -> Self {
        let per_nano = rate.count / rate.period.0 as f64;
        Self::of(per_nano, if per_nano > 0.0 { burst as f64 } else { 0.0 }, ramp)
    }

    fn of(per_nano: f64, burst: f64, ramp: Ramp) -> Self {
        Self { per_nano, burst, gap: per_nano.recip().ceil() as Nanos, ramp }
    }

    /// The same bucket with its rate and burst multiplied, still holding `least`.
    pub(crate) fn scaled(&self, times: u32, over: u32, least: u32) -> Self {
        let factor = f64::from(times) / f64::from(over);
        let burst = (self.burst * factor).max(self.burst.min(least.into()));
        Self::of(self.per_nano * factor, burst, self.ramp)
    }

    /// However cold, it holds one call: light traffic would never warm it enough otherwise.
    fn capacity(&self, warmth: f64, cost: u32) -> f64 {
        let cold = (self.per_nano * self.ramp.share(0.0) * SECOND as f64).min(self.burst);
        (cold + (self.burst - cold) * warmth).max(cost.into()).min(self.burst)
    }

    /// A growing capacity adds no tokens: they come from the refill alone.
    #[inline(always)]
    fn missing(&self, level: &Level, ask: &Ask<'_>) -> f64 {
        let (elapsed, warmth) = (ask.now - level.at, ask.terms.warmth);
        // Any caller who keeps below the rate ends here, and no arithmetic holds up the lock.
        if warmth >= 1.0 && elapsed >= self.gap && level.missing <= 1.0 {
            return 0.0;
        }
        let elapsed = elapsed as i64 as f64;
        let (refill, floor) = if warmth >= 1.0 {
            (self.per_nano, 0.0)
        } else {
            (self.per_nano * self.ramp.share(warmth), self.burst - self.capacity(warmth, ask.cost))
        };
        // More than all can be missing after a reload, or where traffic is counted unchecked.
        let missing =
            if level.missing > self.burst { self.burst } else { level.missing } - elapsed * refill;
        if missing > floor + self.burst * TOLERANCE { missing } else { floor }
    }

    /// A warming rule may have cooled by then, so the time is told for the cold rate.
    fn time_to_gain(&self, tokens: f64) -> Nanos {
        ((tokens - self.burst * TOLERANCE / 2.0) / (self.per_nano * self.ramp.share(0.0))).ceil()
            as Nanos
    }

    #[cold]
    fn retry(&self, cost: u32, lacking: f64, early: Nanos) -> Retry {
        if f64::from(cost) > self.burst || self.burst == 0.0 {
            Retry::Never
        } else {
            Retry::After(self.time_to_gain(lacking).saturating_add(early))
        }
    }
}

impl Strategy for Bucket {
    type State = Level;

    fn check(&self, level: &mut Level, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        self.take(&mut level.clone(), ask).map(|grant| grant.wait)
    }

    fn commit(&self, level: &mut Level, ask: &Ask<'_>) -> Timestamp {
        level.set(self.missing(level, ask) + f64::from(ask.cost), ask.now)
    }

    #[inline(always)]
    fn take(&self, level: &mut Level, ask: &Ask<'_>) -> Result<Grant, Denial> {
        let missing = self.missing(level, ask) + f64::from(ask.cost);
        if missing < self.burst * (1.0 + TOLERANCE) {
            Ok(Grant { wait: 0, ticket: level.set(missing, ask.now) })
        } else {
            Err(Denial::Refuse(
                Reason::Rate,
                self.retry(ask.cost, missing - self.burst, level.at - ask.now),
            ))
        }
    }

    fn undo(&self, level: &mut Level, ask: &Ask<'_>, ticket: Timestamp) {
        // What the refill has already replaced must not be given back a second time.
        let refund = f64::from(ask.cost) - (level.at - ticket) as f64 * self.per_nano;
        level.missing = (level.missing - refund.max(0.0)).max(0.0);
    }

    fn is_idle(&self, level: &Level, now: Timestamp) -> bool {
        (now - level.at) as f64 * self.per_nano * self.ramp.share(0.0)
            >= level.missing.min(self.burst)
    }

    fn balance(&self, level: &Level, ask: &Ask<'_>) -> Option<Balance> {
        let tokens = (self.burst * (1.0 + TOLERANCE) - self.missing(level, ask)).max(0.0);
        Some(Balance {
            limit: self.burst as u64,
            period: Some((self.burst / self.per_nano).round() as Nanos),
            remaining: tokens as u64,
            reset: if self.burst > 0.0 { self.time_to_gain(1.0 - tokens.fract()) } else { 0 },
        })
    }
}
