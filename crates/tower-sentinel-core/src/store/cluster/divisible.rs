//! What each strategy means as a cluster's budget.

use std::time::Duration;

use super::link::Terms;
use crate::strategy::bucket::TokenBucket;
use crate::strategy::queue::LeakyBucket;
use crate::strategy::window::SlidingWindow;
use crate::strategy::{Algorithm, Claim};
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::value::Rate;

/// A window's throughput tops out at period / (period + life), which is 95% for one second.
const LONGEST_LIFE: Nanos = 50 * MILLISECOND;

/// A limit too small to lease cannot spare a token that lapses on its way, as one can behind a new
/// connection. It gets a small part of `scale`, the time in which it would miss the token.
fn with_grace(life: Nanos, largest: u64, scale: Nanos) -> (Nanos, u64) {
    (if largest == 0 { life.max((scale / 16).min(500 * MILLISECOND)) } else { life }, largest)
}

pub(crate) trait Divisible: Algorithm + Copy + PartialEq {
    /// Its rate multiplied by `times / over`, with room for a call that costs `least` if it had that.
    /// A window makes that room by stretching its period.
    fn scale(&self, times: u32, over: u32, least: u32) -> Self;

    fn terms(&self, claim: &Claim<'_>) -> Terms;

    /// How long a lease should live, and the most it may hold: what the rule itself grants in that
    /// time, so a long or small limit gets no lease and wastes nothing.
    fn lease(&self) -> (Nanos, u64);

    fn as_queue(&self) -> Option<&LeakyBucket> {
        None
    }
}

impl Divisible for SlidingWindow {
    fn scale(&self, times: u32, over: u32, least: u32) -> Self {
        let count = self.limit as f64 * f64::from(times) / f64::from(over);
        let least = u64::from(least).min(self.limit) as f64;
        let period =
            if count < least { (self.period as f64 * least / count) as Nanos } else { self.period };
        Self::new(
            Rate::new(count.max(least), Duration::from_nanos(period)),
            self.buckets,
            self.ramp,
        )
    }

    fn terms(&self, _: &Claim<'_>) -> Terms {
        Terms::Window { limit: self.limit, period: Duration::from_nanos(self.period) }
    }

    fn lease(&self) -> (Nanos, u64) {
        let life = (self.period / 20).min(LONGEST_LIFE);
        let largest = self.limit as f64 * life as f64 / self.period as f64;
        with_grace(life, largest as u64, self.period / 8)
    }
}

impl Divisible for TokenBucket {
    fn scale(&self, times: u32, over: u32, least: u32) -> Self {
        let factor = f64::from(times) / f64::from(over);
        let burst = (self.burst * factor).max(self.burst.min(least.into()));
        Self { per_nano: self.per_nano * factor, burst, ramp: self.ramp }
    }

    fn terms(&self, _: &Claim<'_>) -> Terms {
        Terms::Bucket { per_second: self.per_nano * SECOND as f64, burst: self.burst }
    }

    /// Leased tokens take up room in the bucket until they lapse, so a small one cannot lease.
    fn lease(&self) -> (Nanos, u64) {
        let refill = self.per_nano * LONGEST_LIFE as f64;
        let largest = if self.burst >= 2.0 * refill { refill as u64 } else { 0 };
        with_grace(LONGEST_LIFE, largest, self.per_nano.recip() as Nanos)
    }
}

impl Divisible for LeakyBucket {
    fn scale(&self, times: u32, over: u32, _: u32) -> Self {
        let mut scaled = *self;
        scaled.gap = self.gap * f64::from(over) / f64::from(times);
        scaled
    }

    fn terms(&self, claim: &Claim<'_>) -> Terms {
        let longest_wait = self.longest_wait(claim, 0).min(claim.deadline - claim.now);
        Terms::Queue {
            gap_seconds: self.gap / SECOND as f64,
            longest_wait: Duration::from_nanos(longest_wait),
        }
    }

    fn lease(&self) -> (Nanos, u64) {
        (0, 0)
    }

    fn as_queue(&self) -> Option<&LeakyBucket> {
        Some(self)
    }
}
