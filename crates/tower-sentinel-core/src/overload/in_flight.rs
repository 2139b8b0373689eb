//! A count of calls in flight that forgets those that hang.
//!
//! A limit moves only when calls end. If hung calls filled it, none would be admitted, none would
//! end, and the route would stay shut long after its dependency had recovered.

use crate::time::{Nanos, Timestamp};

/// Calls are counted by the period in which they were admitted: the current one and the last.
#[derive(Debug, Default)]
pub(super) struct InFlight([(Timestamp, u32); 2]);

impl InFlight {
    pub(super) fn count(&self) -> f64 {
        f64::from(self.0[0].1 + self.0[1].1)
    }

    /// Forgets only calls that are more than `patience` old.
    pub(super) fn age(&mut self, now: Timestamp, patience: Nanos) {
        if now - self.0[0].0 >= patience {
            self.0 = [(now, 0), self.0[0]];
        }
    }

    /// Returns the time to give to `remove`.
    pub(super) fn add(&mut self, now: Timestamp) -> Timestamp {
        self.0[0].1 += 1;
        now.max(self.0[0].0)
    }

    pub(super) fn remove(&mut self, admitted: Timestamp) {
        if let Some((_, count)) = self.0.iter_mut().find(|(start, _)| admitted >= *start) {
            *count = count.saturating_sub(1);
        }
    }
}
