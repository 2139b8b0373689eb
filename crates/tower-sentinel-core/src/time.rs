//! Instants and lengths of time as single words, which the request path can afford.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A length of time in nanoseconds.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000_000_000;
pub(crate) const DAY: Nanos = 86_400 * SECOND;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

pub(crate) fn seconds(length: Nanos) -> f64 {
    length as f64 / SECOND as f64
}

/// An instant on an engine's own timeline, which never runs backwards. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The time from `earlier` to this instant, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self - earlier)
    }

    pub(crate) fn back(self, length: Nanos) -> Self {
        Self(self.0.saturating_sub(length))
    }

    /// The start of the slice of `width` that holds this instant.
    pub(crate) fn floor(self, width: Nanos) -> Self {
        Self(self.0 - self.0 % width.max(1))
    }
}

impl Add<Nanos> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, length: Nanos) -> Self {
        Self(self.0.saturating_add(length))
    }
}

impl Sub for Timestamp {
    type Output = Nanos;

    #[inline]
    fn sub(self, earlier: Self) -> Nanos {
        self.0.saturating_sub(earlier.0)
    }
}
