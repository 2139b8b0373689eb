//! What each strategy means as a cluster's budget.

use std::time::Duration;

use super::order::{Reply, Terms};
use crate::strategy::bucket::TokenBucket;
use crate::strategy::concurrency::Permits;
use crate::strategy::queue::LeakyBucket;
use crate::strategy::quota::CalendarQuota;
use crate::strategy::window::SlidingWindow;
use crate::strategy::{Algorithm, Claim};
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::value::Rate;

/// A window's throughput tops out at period / (period + life), which is 95% for one second.
const SHORT_LIFE: Nanos = 50 * MILLISECOND;
/// So that a change by hand holds on every node within a second.
const LONGEST_LIFE: Nanos = 500 * MILLISECOND;

/// For a budget that takes `refill` to come back whole. A longer life costs it under 1%.
fn life_for(refill: Nanos) -> Nanos {
    (refill / 128).clamp(SHORT_LIFE, LONGEST_LIFE)
}

/// A whole share of `limit`, with room for a call that costs `least` if it had that.
fn scale_count(limit: u64, times: u32, over: u32, least: u32) -> u64 {
    (limit.saturating_mul(times.into()) / u64::from(over)).max(limit.min(least.into()))
}

#[allow(unused_variables)]
pub(crate) trait Divisible: Algorithm {
    /// Its limit multiplied by `times / over`, with room for a call that costs `least` if it had
    /// that. A window makes that room by stretching its period.
    fn scale(&self, times: u32, over: u32, least: u32) -> Self;

    fn terms(&self, claim: &Claim<'_>) -> Terms;

    /// How long its tokens may be held before they are spent.
    fn life(&self) -> Nanos {
        LONGEST_LIFE
    }

    /// Whether it can spare tokens for calls that are yet to come.
    fn leases(&self) -> bool {
        true
    }

    /// Corrects what Redis could only estimate.
    fn refine(&self, reply: &mut Reply, claim: &Claim<'_>) {}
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

    fn life(&self) -> Nanos {
        life_for(self.period).min(self.period / 20)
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

    fn life(&self) -> Nanos {
        life_for((self.burst / self.per_nano) as Nanos)
    }

    /// Leased tokens take up room in the bucket until they lapse, so a small one cannot lease.
    fn leases(&self) -> bool {
        self.burst >= 2.0 * self.per_nano * self.life() as f64
    }
}

impl Divisible for CalendarQuota {
    fn scale(&self, times: u32, over: u32, least: u32) -> Self {
        self.with_limit(scale_count(self.limit(), times, over, least))
    }

    fn terms(&self, claim: &Claim<'_>) -> Terms {
        let (mean_period, bounds) = self.periods_around(claim.now);
        Terms::Quota { limit: self.limit(), mean_period, bounds }
    }

    /// Redis has no calendar for the periods that a debt reaches into.
    fn refine(&self, reply: &mut Reply, claim: &Claim<'_>) {
        if reply.debt > 0 && !reply.wait.is_zero() {
            reply.wait = self.time_to_pay(reply.debt, claim.cost, claim.now);
        }
        if reply.debt > 0 {
            reply.reset = self.time_to_pay(reply.debt, 1, claim.now);
        }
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
}

impl Divisible for Permits {
    fn scale(&self, times: u32, over: u32, least: u32) -> Self {
        self.with_limit(scale_count(self.limit, times, over, least))
    }

    fn terms(&self, _: &Claim<'_>) -> Terms {
        Terms::Concurrency { limit: self.limit }
    }
}
