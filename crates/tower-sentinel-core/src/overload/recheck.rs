//! Measuring a limited route's unloaded latency again.
//!
//! A baseline learnt under load would turn overload into normal. So it is frozen while a route is
//! limited, and renewed only here: the route briefly runs below what its baseline explains, and
//! whatever latency remains is not our queue. All limited routes do so at the same time, or one
//! would take another's queue in a shared pool for its own baseline.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp};

const ROUTINE_EVERY: Nanos = 10 * SECOND;
const AT_MOST_EVERY: Nanos = SECOND;
/// Time for all routes' queues to empty before samples are taken.
const DRAIN: Nanos = 120 * MILLISECOND;
const SHORTEST: Nanos = 240 * MILLISECOND;
const LONGEST: Nanos = 2 * SECOND;

/// Starts a recheck for all routes, if one is due.
pub(super) fn call(last: &AtomicU64, now: Timestamp, urgent: bool) {
    let gap = if urgent { AT_MOST_EVERY } else { ROUTINE_EVERY };
    // Losing the race means that another route has just called one.
    let _ = last.fetch_update(Relaxed, Relaxed, |last| {
        (last == 0 || now - Timestamp(last) >= gap).then_some(now.0)
    });
}

/// The start of the recheck that a route can still join.
pub(super) fn current(last: &AtomicU64, now: Timestamp) -> Option<Timestamp> {
    Some(Timestamp(last.load(Relaxed))).filter(|start| start.0 > 0 && now - *start < DRAIN)
}

/// The first few calls admitted are the samples, and all are waited for: taking the first few to
/// finish would favour the quick ones.
#[derive(Debug)]
pub(super) struct Recheck {
    pub(super) start: Timestamp,
    limit: f64,
    to_admit: u32,
    out: u32,
    samples: u32,
    latency: f64,
}

impl Recheck {
    pub(super) fn new(start: Timestamp, limit: f64) -> Self {
        Self {
            start,
            limit,
            to_admit: (3.0 * limit).clamp(4.0, 32.0) as u32,
            out: 0,
            samples: 0,
            latency: 0.0,
        }
    }

    fn is_sampling(&self, now: Timestamp) -> bool {
        self.to_admit > 0 && (now - self.start < LONGEST || self.samples + self.out == 0)
    }

    /// The lowered limit, while it holds.
    pub(super) fn limit(&self, now: Timestamp) -> Option<f64> {
        (self.is_sampling(now) || now - self.start < SHORTEST).then_some(self.limit)
    }

    /// Whether the call just admitted is a sample.
    pub(super) fn admit(&mut self, now: Timestamp) -> bool {
        let is_sample = self.is_sampling(now) && now - self.start >= DRAIN;
        if is_sample {
            self.to_admit -= 1;
            self.out += 1;
        }
        is_sample
    }

    pub(super) fn sample_ended(&mut self, latency: Option<f64>) {
        self.out = self.out.saturating_sub(1);
        if let Some(latency) = latency {
            self.samples += 1;
            self.latency += latency;
        }
    }

    /// Samples that hang are given up on, and sooner if there are others.
    pub(super) fn is_over(&self, now: Timestamp) -> bool {
        self.limit(now).is_none()
            && (self.out == 0
                || now - self.start
                    >= if self.samples > 0 { ROUTINE_EVERY } else { 6 * ROUTINE_EVERY })
    }

    pub(super) fn mean(&self) -> Option<f64> {
        (self.samples > 0).then(|| self.latency / f64::from(self.samples))
    }
}
