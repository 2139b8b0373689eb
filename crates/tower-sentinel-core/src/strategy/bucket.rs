//! The token bucket.

use std::time::Duration;

use super::claim::{Algorithm, Claim, Commit, Denial, Grant};
use super::definition::{Definition, Override, Profile, never_fits};
use super::warm_up::{self, Ramp, WarmUp};
use crate::refusal::{Balance, Reason, Retry};
use crate::time::{Nanos, SECOND, Timestamp};
use crate::value::text::{require, section};
use crate::value::{Invalid, Rate, at};

const MAX_BURST: u64 = 1_000_000_000_000;

section! {
    /// A token bucket: it starts full, and refills at the rate.
    Bucket {
        required {
            /// The refill, such as "100/s".
            rate: Rate,
        }
        optional {
            /// How many tokens it holds. By default the rate's count.
            burst: u64 as u64,
            /// Starts below the rate, and with a smaller burst.
            warm_up: WarmUp,
        }
    }
}

impl Bucket {
    /// At a rate of zero it holds nothing.
    pub(crate) fn size(&self) -> u64 {
        let count = self.rate.count.ceil() as u64;
        self.burst.filter(|_| count > 0).unwrap_or(count)
    }
}

impl Definition for Bucket {
    fn validate(&self) -> Result<(), Invalid> {
        at("rate", self.rate.check())?;
        let in_range = self.burst.is_none_or(|burst| (1..=MAX_BURST).contains(&burst));
        require!(in_range => "burst", "is the bucket's whole size, from 1 to {MAX_BURST}");
        warm_up::validate(self.rate, self.warm_up.as_ref())
    }

    fn describe(&self) -> String {
        let warm_up = warm_up::describe(self.warm_up.as_ref());
        format!("bursts of {}, refilled at {}{warm_up}", self.size(), self.rate)
    }

    fn profile(&self) -> Profile {
        let refill = self.size() as f64 / self.rate.count * self.rate.period.0 as f64;
        Profile::paced(self.rate, self.warm_up.as_ref(), refill as Nanos)
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.rate = fields.rate.take().unwrap_or(self.rate);
        self.burst = fields.burst.take().or(self.burst);
    }

    fn warning(&self, cost: u32) -> Option<String> {
        never_fits(cost, self.size() as f64)
    }
}

/// Forgives rounding, as a share of the burst, so that a token is there exactly when it is due.
const TOLERANCE: f64 = 1e-13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TokenBucket {
    pub(crate) per_nano: f64,
    pub(crate) burst: f64,
    pub(crate) ramp: Ramp,
}

/// Counts what is missing, so that a new bucket is full and a new `burst` keeps what was spent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Level {
    missing: f64,
    at: Timestamp,
}

impl Level {
    #[inline]
    fn set(&mut self, missing: f64, now: Timestamp) -> Timestamp {
        *self = Self { missing, at: self.at.max(now) };
        self.at
    }
}

impl TokenBucket {
    pub(crate) fn new(rate: Rate, burst: u64, ramp: Ramp) -> Self {
        Self { per_nano: rate.count / rate.period.0 as f64, burst: burst as f64, ramp }
    }

    /// However cold, it holds one call: light traffic would never warm it enough otherwise.
    fn capacity(&self, warmth: f64, cost: u32) -> f64 {
        let cold = (self.per_nano * self.ramp.share(0.0) * SECOND as f64).min(self.burst);
        (cold + (self.burst - cold) * warmth).max(cost.into()).min(self.burst)
    }

    /// A growing capacity adds no tokens: they come from the refill alone.
    #[inline]
    fn missing(&self, level: &Level, claim: &Claim<'_>) -> f64 {
        let (elapsed, warmth) = ((claim.now - level.at) as f64, claim.warmth);
        let (refill, floor) = if warmth >= 1.0 {
            (self.per_nano, 0.0)
        } else {
            (
                self.per_nano * self.ramp.share(warmth),
                self.burst - self.capacity(warmth, claim.cost),
            )
        };
        // More than all can be missing after a reload, or where traffic is counted unchecked.
        let missing = level.missing.min(self.burst) - elapsed * refill;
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

impl Algorithm for TokenBucket {
    type State = Level;

    const COMMIT: Commit = Commit::OnArrival;

    fn check(&self, level: &mut Level, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        self.take(&mut level.clone(), claim).map(|grant| grant.wait)
    }

    fn commit(&self, level: &mut Level, claim: &Claim<'_>) -> Timestamp {
        // A rate of zero must leave what was spent as it is.
        let missing = if self.burst > 0.0 { self.missing(level, claim) } else { level.missing };
        level.set(missing + f64::from(claim.cost), claim.now)
    }

    #[inline]
    fn take(&self, level: &mut Level, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let missing = self.missing(level, claim) + f64::from(claim.cost);
        if missing < self.burst * (1.0 + TOLERANCE) {
            Ok(Grant { wait: 0, ticket: level.set(missing, claim.now) })
        } else {
            Err(Denial::Refuse(
                Reason::Rate,
                self.retry(claim.cost, missing - self.burst, level.at - claim.now),
            ))
        }
    }

    fn undo(&self, level: &mut Level, claim: &Claim<'_>, ticket: Timestamp) {
        // What the refill has already replaced must not be given back a second time.
        let refund = f64::from(claim.cost) - (level.at - ticket) as f64 * self.per_nano;
        level.missing = (level.missing - refund.max(0.0)).max(0.0);
    }

    /// All that is missing counts, even above the burst, since a reload may raise that again.
    fn is_idle(&self, level: &Level, now: Timestamp) -> bool {
        (now - level.at) as f64 * self.per_nano * self.ramp.share(0.0) >= level.missing
    }

    fn balance(&self, level: &Level, claim: &Claim<'_>) -> Option<Balance> {
        let tokens = (self.burst * (1.0 + TOLERANCE) - self.missing(level, claim)).max(0.0);
        let reset = if self.burst > 0.0 { self.time_to_gain(1.0 - tokens.fract()) } else { 0 };
        Some(Balance {
            limit: self.burst as u64,
            period: Some(Duration::from_nanos((self.burst / self.per_nano).round() as Nanos)),
            remaining: tokens as u64,
            reset: Duration::from_nanos(reset),
        })
    }
}
