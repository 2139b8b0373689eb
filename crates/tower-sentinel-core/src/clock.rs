//! Where time comes from.

use std::task::Waker;
use std::time::{Duration, SystemTime};

/// A source of time to use in place of the system's monotonic clock.
///
/// It is read on every thread that uses the layer, and on the one that probes for overload, and
/// must say the same on all. If it steps back by 100 ms or more, every window starts anew. Shorter steps are waited out.
pub trait Clock: Send + Sync + 'static {
    /// The time since any fixed origin.
    fn now(&self) -> Duration;

    /// The date and time, which only quotas go by. By default the system's.
    fn wall(&self) -> SystemTime {
        system_time()
    }

    /// Arranges for `waker` to be woken once [`now`](Self::now) reaches `at`. The default returns
    /// `false`, which leaves queued requests to the runtime's timer.
    fn wake_at(&self, at: Duration, waker: &Waker) -> bool {
        let _ = (at, waker);
        false
    }
}

#[allow(clippy::disallowed_methods, reason = "a quota follows the calendar")]
pub(crate) fn system_time() -> SystemTime {
    SystemTime::now()
}
