//! Where time comes from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::sync::Mutex;
use crate::time::{MILLISECOND, Nanos, Timestamp, nanos};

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

/// A clock for tests, which moves only when told to. Clones share one time.
///
/// ```
/// # use std::time::Duration;
/// # use tower_sentinel_core::{Clock, ManualClock};
/// let clock = ManualClock::new();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(clock.now(), Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Mutex<Manual>>);

#[derive(Debug, Default)]
struct Manual {
    now: Duration,
    sleepers: BTreeMap<Duration, Vec<Waker>>,
}

impl ManualClock {
    /// A clock that stands at zero.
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

    fn change(&self, to: impl FnOnce(Duration) -> Duration) {
        let mut manual = self.0.lock();
        let (before, now) = (manual.now, to(manual.now));
        manual.now = now;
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
        self.0.lock().now
    }

    fn wake_at(&self, at: Duration, waker: &Waker) -> bool {
        let mut manual = self.0.lock();
        if at <= manual.now {
            waker.wake_by_ref();
        } else {
            manual.sleepers.entry(at).or_default().push(waker.clone());
        }
        true
    }
}

const STEP_BACK: Nanos = 100 * MILLISECOND;

/// The engine's time: the clock's readings, made monotonic.
#[derive(Clone)]
pub(crate) enum Timeline {
    /// `scale` is the nanoseconds in 2^32 of the clock's ticks.
    System {
        clock: quanta::Clock,
        origin: u64,
        scale: u64,
    },
    Injected(Arc<Injected>),
}

pub(crate) struct Injected {
    clock: Arc<dyn Clock>,
    state: Mutex<Readings>,
}

#[derive(Default)]
struct Readings {
    highest: Nanos,
    now: Timestamp,
    /// How far to leap so that everything counted so far has expired.
    horizon: Nanos,
    /// Where the last leap landed and how long it was.
    leap: (Timestamp, Nanos),
}

impl Timeline {
    pub(crate) fn new(clock: Option<Arc<dyn Clock>>) -> Self {
        match clock {
            Some(clock) => {
                let state =
                    Mutex::new(Readings { highest: nanos(clock.now()), ..Readings::default() });
                Self::Injected(Arc::new(Injected { clock, state }))
            }
            None => {
                let clock = quanta::Clock::new();
                Self::System { origin: clock.raw(), scale: clock.delta_as_nanos(0, 1 << 32), clock }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Timestamp {
        match self {
            Self::System { clock, origin, scale } => {
                let ticks = clock.raw().saturating_sub(*origin);
                Timestamp(((u128::from(ticks) * u128::from(*scale)) >> 32) as u64)
            }
            Self::Injected(injected) => injected.now(),
        }
    }

    /// The time that really went by between two instants, leaving out a leap.
    #[inline]
    pub(crate) fn elapsed(&self, from: Timestamp, to: Timestamp) -> Nanos {
        match self {
            Self::System { .. } => to - from,
            Self::Injected(injected) => injected.elapsed(from, to),
        }
    }

    pub(crate) fn set_horizon(&self, horizon: Nanos) {
        if let Self::Injected(injected) = self {
            injected.state.lock().horizon = horizon;
        }
    }

    pub(crate) fn wake_at(&self, at: Timestamp, waker: &Waker) -> bool {
        let Self::Injected(injected) = self else { return false };
        let state = injected.state.lock();
        let reading = state.highest.saturating_add(at - state.now);
        drop(state);
        injected.clock.wake_at(Duration::from_nanos(reading), waker)
    }
}

impl Injected {
    /// Reads under the lock, so that a slow thread's old reading cannot pass for a step back.
    #[inline(never)]
    fn now(&self) -> Timestamp {
        let mut state = self.state.lock();
        let reading = nanos(self.clock.now());
        if reading >= state.highest {
            state.now = state.now + (reading - state.highest);
            state.highest = reading;
        } else if state.highest - reading >= STEP_BACK {
            state.now = state.now + state.horizon;
            state.leap = (state.now, state.horizon);
            state.highest = reading;
        }
        state.now
    }

    #[inline(never)]
    fn elapsed(&self, from: Timestamp, to: Timestamp) -> Nanos {
        let (landed, length) = self.state.lock().leap;
        (to - from).saturating_sub(if from < landed { length } else { 0 })
    }
}
