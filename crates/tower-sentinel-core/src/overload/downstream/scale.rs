//! The measures that all parts of the downstream gate share. Each is relative to the service's own
//! pace, which is why there is nothing to tune.

use crate::time::Nanos;

/// An instant or a length of time. Counts are floats too, since they fade and are compared as ratios.
pub(super) type Seconds = f64;

/// A call is late at this multiple of its usual time.
pub(super) const LATE: f64 = 1.5;
/// No call takes less. It keeps ratios finite under a clock that stands still.
pub(super) const QUICKEST: Seconds = 1e-6;
/// A wait this short is scheduling noise, and not worth a refusal.
pub(super) const NOISE: Seconds = 0.005;
/// "Most" calls are this many to each of the others. A sick minority or cache hits then decide nothing.
pub(super) const MOST: f64 = 2.0;
/// Small counts are mostly chance, so every limit has this many calls to spare.
pub(super) const FEW: f64 = 4.0;
/// The fewest calls that anything is concluded from.
pub(super) const SAMPLE: f64 = 32.0;
/// A limit is this multiple of what the service runs at once: it stays busy, with a short wait.
pub(super) const TARGET: f64 = 2.5;

/// Bursts and pauses clear by themselves, so a backlog this long is borne...
pub(super) const LEAST_GRACE: Seconds = 2.0;
/// ...or one of this many usual calls, if that is longer.
pub(super) const GRACE_CALLS: f64 = 20.0;

#[inline]
pub(super) fn in_seconds(time: Nanos) -> Seconds {
    time as f64 * 1e-9
}

/// How long a backlog is borne, where calls usually take `usual`.
#[inline]
pub(super) fn grace(usual: Seconds) -> Seconds {
    LEAST_GRACE.max(GRACE_CALLS * usual)
}

#[inline]
pub(super) fn is_late(latency: Seconds, usual: Seconds) -> bool {
    latency > LATE * usual + NOISE / 2.0
}

/// What is left of a count after `age`: close to `exp(-age / memory)`, for less work.
#[inline]
pub(super) fn fade(age: Seconds, memory: Seconds) -> f64 {
    let age = age.max(0.0);
    memory * memory / (memory * (memory + age) + 0.5 * age * age)
}

/// How a call ended, or sent its first frame.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub(super) admitted: Seconds,
    pub(super) now: Seconds,
    /// Otherwise it is lost: it failed, or its caller left.
    pub(super) is_served: bool,
}

impl Finish {
    pub(super) fn latency(self) -> Seconds {
        (self.now - self.admitted).max(0.0)
    }
}

/// The calls that finished in a stretch of time.
#[derive(Clone, Copy, Default)]
pub(super) struct Batch {
    pub(super) began: Seconds,
    pub(super) served: f64,
    pub(super) lost: f64,
    /// The time that the served calls took, and the time that they usually need.
    pub(super) took: Seconds,
    pub(super) needed: Seconds,
}

impl Batch {
    pub(super) fn starting(began: Seconds) -> Self {
        Self { began, ..Self::default() }
    }

    pub(super) fn add(&mut self, is_served: bool, latency: Seconds, usual: Seconds) {
        if is_served {
            self.served += 1.0;
            self.took += latency;
            self.needed += usual;
        } else {
            self.lost += 1.0;
        }
    }

    /// This and the `next` together.
    pub(super) fn and(self, next: Self) -> Self {
        Self {
            began: self.began,
            served: self.served + next.served,
            lost: self.lost + next.lost,
            took: self.took + next.took,
            needed: self.needed + next.needed,
        }
    }

    pub(super) fn calls(&self) -> f64 {
        self.served + self.lost
    }

    /// What a served call usually needs.
    pub(super) fn usual(&self) -> Seconds {
        QUICKEST.max(self.needed / self.served.max(1.0))
    }

    /// How many times longer than usual the served calls took.
    pub(super) fn slowdown(&self) -> f64 {
        if self.served > 0.0 { self.took / self.needed } else { f64::INFINITY }
    }
}
