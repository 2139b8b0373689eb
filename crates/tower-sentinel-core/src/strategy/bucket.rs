//! The token bucket.

use super::warm_up::Ramp;
use super::{Ask, Balance, Denial, Strategy};
use crate::refusal::{Reason, Retry};
use crate::rule::Rate;
use crate::time::{Nanos, SECOND, Timestamp};

/// Forgives rounding, as a share of the burst, so that a token is there exactly when it is due.
const TOLERANCE: f64 = 1e-13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bucket {
    pub(crate) per_nano: f64,
    pub(crate) burst: f64,
    ramp: Ramp,
}

/// Counts what is missing, so that a new bucket is full and a new `burst` keeps what was spent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Level {
    missing: f64,
    at: Timestamp,
}

impl Bucket {
    pub(crate) fn new(rate: Rate, burst: u64, ramp: Ramp) -> Self {
        let per_nano = rate.count / rate.period.0 as f64;
        Self { per_nano, burst: if per_nano > 0.0 { burst as f64 } else { 0.0 }, ramp }
    }

    /// The same bucket with its rate and burst multiplied.
    pub(crate) fn scaled(&self, times: u32, over: u32) -> Self {
        let factor = f64::from(times) / f64::from(over);
        Self {
            per_nano: self.per_nano * factor,
            burst: (self.burst * factor).max(self.burst.min(1.0)),
            ..*self
        }
    }

    fn capacity(&self, warmth: f64) -> f64 {
        if self.ramp.is_flat() {
            return self.burst;
        }
        let cold = (self.per_nano * self.ramp.share(0.0) * SECOND as f64).max(1.0).min(self.burst);
        cold + (self.burst - cold) * warmth
    }

    /// A growing capacity adds no tokens: they come from the refill alone.
    #[inline(always)]
    fn missing(&self, level: &Level, now: Timestamp, warmth: f64) -> f64 {
        let elapsed = (now - level.at) as i64 as f64;
        let (refill, floor) = if warmth >= 1.0 {
            (self.per_nano, 0.0)
        } else {
            (self.per_nano * self.ramp.share(warmth), self.burst - self.capacity(warmth))
        };
        let missing = level.missing - elapsed * refill;
        if missing > floor + self.burst * TOLERANCE { missing } else { floor }
    }

    /// A warming rule may have cooled by then, so the time is told for the cold rate.
    fn time_to_gain(&self, tokens: f64) -> Nanos {
        ((tokens - self.burst * TOLERANCE / 2.0) / (self.per_nano * self.ramp.share(0.0))).ceil()
            as Nanos
    }

    #[cold]
    fn retry(&self, level: &Level, ask: &Ask<'_>, lacking: f64) -> Retry {
        let cost = f64::from(ask.cost);
        if cost > self.burst || self.burst == 0.0 {
            Retry::Never
        } else if cost > self.capacity(0.0) {
            Retry::Unknown
        } else {
            Retry::After(self.time_to_gain(lacking).saturating_add(level.at - ask.now))
        }
    }
}

impl Strategy for Bucket {
    type State = Level;

    #[inline(always)]
    fn check(&self, level: &mut Level, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        let lacking =
            self.missing(level, ask.now, ask.terms.warmth) + f64::from(ask.cost) - self.burst;
        if lacking < self.burst * TOLERANCE {
            Ok(0)
        } else {
            Err(Denial::Refuse(Reason::Rate, self.retry(level, ask, lacking)))
        }
    }

    #[inline(always)]
    fn commit(&self, level: &mut Level, ask: &Ask<'_>) -> Timestamp {
        let missing = self.missing(level, ask.now, ask.terms.warmth) + f64::from(ask.cost);
        // Only traffic that is counted unchecked can get here with too few tokens.
        let missing = if missing > self.burst * (1.0 + TOLERANCE) { self.burst } else { missing };
        *level = Level { missing, at: level.at.max(ask.now) };
        level.at
    }

    fn undo(&self, level: &mut Level, ask: &Ask<'_>, ticket: Timestamp) {
        // What the refill has already replaced must not be given back a second time.
        let refund = f64::from(ask.cost) - (level.at - ticket) as f64 * self.per_nano;
        level.missing = (level.missing - refund.max(0.0)).max(0.0);
    }

    fn is_idle(&self, level: &Level, now: Timestamp) -> bool {
        (now - level.at) as f64 * self.per_nano * self.ramp.share(0.0) >= level.missing
    }

    fn balance(&self, level: &Level, ask: &Ask<'_>) -> Option<Balance> {
        let tokens = (self.burst * (1.0 + TOLERANCE)
            - self.missing(level, ask.now, ask.terms.warmth))
        .max(0.0);
        Some(Balance {
            limit: self.burst as u64,
            period: Some((self.burst / self.per_nano).round() as Nanos),
            remaining: tokens as u64,
            reset: if self.burst > 0.0 { self.time_to_gain(1.0 - tokens.fract()) } else { 0 },
        })
    }
}
