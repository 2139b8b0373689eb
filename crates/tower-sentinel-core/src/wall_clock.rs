//! The date and time, for quotas. It is kept as an offset from the engine's timeline, so that
//! using it under a lock runs no clock of the user's.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use crate::clock::{Clock, system_time};
use crate::time::{MILLISECOND, Nanos, Timestamp, nanos};

/// The system's wall clock keeps pace with the timeline, unless somebody sets it.
const READ_EVERY: Nanos = 100 * MILLISECOND;

#[derive(Default)]
pub(crate) struct WallClock {
    injected: Option<Arc<dyn Clock>>,
    offset: AtomicI64,
    due: AtomicU64,
}

impl WallClock {
    pub(crate) fn new(injected: Option<Arc<dyn Clock>>) -> Self {
        Self { injected, ..Self::default() }
    }

    /// Must be called with no lock held, before [`at`](Self::at) is used for `now`.
    #[inline]
    pub(crate) fn refresh(&self, now: Timestamp) {
        if self.injected.is_some() || now.0 >= self.due.load(Relaxed) {
            let time = self.injected.as_ref().map_or_else(system_time, |clock| clock.wall());
            let since_epoch = nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default());
            let since_epoch = i64::try_from(since_epoch).unwrap_or(i64::MAX);
            self.offset.store(since_epoch.saturating_sub_unsigned(now.0), Relaxed);
            self.due.store((now + READ_EVERY).0, Relaxed);
        }
    }

    /// The time since the Unix epoch.
    #[inline]
    pub(crate) fn at(&self, now: Timestamp) -> Nanos {
        now.0.saturating_add_signed(self.offset.load(Relaxed))
    }
}
