//! A clock for users' tests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tower_sentinel_core::Clock;

/// A clock for tests, which moves only when told to. Clones share one time.
///
/// ```
/// # use std::time::Duration;
/// # use tower_sentinel::{Clock, ManualClock};
/// let clock = ManualClock::new();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(clock.now(), Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Mutex<Manual>>);

#[derive(Debug, Default)]
struct Manual {
    now: Duration,
    /// The wall clock's time since the Unix epoch.
    wall: Duration,
    sleepers: BTreeMap<Duration, Vec<Waker>>,
}

impl ManualClock {
    /// A clock that stands at zero, and whose date is the first of January 1970.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock forward, and releases the queued requests whose time has come.
    pub fn advance(&self, by: Duration) {
        self.change(|now| now.saturating_add(by));
    }

    /// Moves the clock to `to`, which may be in its past.
    pub fn set(&self, to: Duration) {
        self.change(|_| to);
    }

    /// Sets the date and time that quotas go by, and nothing else. It goes on as the clock advances.
    pub fn set_wall(&self, to: impl Into<SystemTime>) {
        self.lock().wall = to.into().duration_since(UNIX_EPOCH).unwrap_or_default();
    }

    fn lock(&self) -> MutexGuard<'_, Manual> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, to: impl FnOnce(Duration) -> Duration) {
        let mut manual = self.lock();
        let (before, now) = (manual.now, to(manual.now));
        (manual.now, manual.wall) = (now, manual.wall.saturating_add(now.saturating_sub(before)));
        let mut due = Vec::new();
        while let Some(first) = manual.sleepers.first_entry()
            && (*first.key() <= now || now < before)
        {
            due.extend(first.remove());
        }
        drop(manual);
        due.into_iter().for_each(Waker::wake);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        self.lock().now
    }

    fn wall(&self) -> SystemTime {
        UNIX_EPOCH + self.lock().wall.min(Duration::from_nanos(u64::MAX))
    }

    fn wake_at(&self, at: Duration, waker: &Waker) -> bool {
        let (waker, mut manual) = (waker.clone(), self.lock());
        if at <= manual.now {
            drop(manual);
            waker.wake();
        } else {
            manual.sleepers.entry(at).or_default().push(waker);
        }
        true
    }
}
