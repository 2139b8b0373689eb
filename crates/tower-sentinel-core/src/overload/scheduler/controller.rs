//! Decides when the runtime's own queue is standing, and not a passing stall.

use crate::time::{MILLISECOND, Nanos, Timestamp};

const LATE: Nanos = 20 * MILLISECOND;
/// A stall is late too, but finishes nothing, so only ticks with progress are evidence.
const TICKS_OF_EVIDENCE: u32 = 24;
/// A queue this many requests long is tolerated, however slow each is, within these bounds.
const TOLERATED_REQUESTS: u64 = 15;
const TOLERATED_DELAY: (Nanos, Nanos) = (30 * MILLISECOND, 500 * MILLISECOND);
const REVIEW_EVERY: Nanos = 500 * MILLISECOND;
/// Ordinary bursts would keep an armed gate shedding a little for ever.
const STAND_DOWN_BELOW: f64 = 0.03;

/// Running totals and the latest delay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signals {
    pub(super) now: Timestamp,
    pub(super) delay: Nanos,
    pub(super) answered: u64,
    pub(super) shed: u64,
}

impl Signals {
    pub(super) fn is_late(self) -> bool {
        self.delay > LATE
    }
}

/// How much queue an armed gate puts up with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tolerance {
    pub(super) delay: Nanos,
    /// The runtime's time for one request, while it is saturated.
    pub(super) each: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Controller {
    previous: Signals,
    /// The signals when the delay was last short, or at the last review while armed.
    base: Signals,
    evidence: u32,
    tolerated: Option<Tolerance>,
}

impl Controller {
    /// Returns what to tolerate, while armed.
    pub(super) fn tick(&mut self, signals: Signals) -> Option<Tolerance> {
        let progressed = signals.answered > std::mem::replace(&mut self.previous, signals).answered;
        let (elapsed, answered) =
            (signals.now - self.base.now, signals.answered - self.base.answered);
        let each = elapsed / answered.max(1);
        let tolerance = Tolerance {
            delay: each
                .saturating_mul(TOLERATED_REQUESTS)
                .clamp(TOLERATED_DELAY.0, TOLERATED_DELAY.1),
            each,
        };
        if self.tolerated.is_some() {
            if elapsed >= REVIEW_EVERY {
                let shed = signals.shed - self.base.shed;
                let is_over = shed as f64 <= STAND_DOWN_BELOW * (shed + answered) as f64
                    && signals.delay <= TOLERATED_DELAY.1;
                self.tolerated = (!is_over).then_some(tolerance);
                (self.base, self.evidence) = (signals, 0);
            }
        } else if !signals.is_late() {
            (self.base, self.evidence) = (signals, 0);
        } else if progressed {
            self.evidence += 1;
            if self.evidence >= TICKS_OF_EVIDENCE && signals.delay > tolerance.delay {
                (self.base, self.tolerated) = (signals, Some(tolerance));
            }
        }
        self.tolerated
    }
}
