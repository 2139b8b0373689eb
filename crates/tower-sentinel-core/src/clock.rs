//! Where time comes from.

use std::task::Waker;
use std::time::Duration;

/// A source of time to use in place of the system's monotonic clock.
///
/// If it steps back by 100 ms or more, every window starts anew. Shorter steps are waited out.
pub trait Clock: Send + Sync + 'static {
    /// The time since any fixed origin.
    fn now(&self) -> Duration;

    /// Arranges for `waker` to be woken once [`now`](Self::now) reaches `at`. The default returns
    /// `false`, which leaves queued requests to the runtime's timer.
    fn wake_at(&self, at: Duration, waker: &Waker) -> bool {
        let _ = (at, waker);
        false
    }
}
