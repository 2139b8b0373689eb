//! The engine's time: a clock's readings, made monotonic.
//!
//! When the clock steps back, time leaps forward by the `horizon`, so every window starts anew.
//!
//! Invariant: a leap stores `offset` before `floor`, and a reader loads `floor`, then `offset`,
//! then the clock. So an old reading never passes for a step back, and needs no lock around it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Waker;
use std::time::Duration;

use crate::clock::Clock;
use crate::sync::{AtomicI64, AtomicU64, Mutex};
use crate::time::{DAY, MILLISECOND, Nanos, Timestamp, nanos};

const STEP_BACK: Nanos = 100 * MILLISECOND;

enum Source {
    /// The processor's counter, which a suspend can reset, and the nanoseconds in 2^32 ticks.
    Counter(quanta::Clock, u64),
    Injected(Arc<dyn Clock>),
}

impl Source {
    fn counter(clock: quanta::Clock) -> Self {
        let scale = clock.delta_as_nanos(0, 1 << 32);
        Self::Counter(clock, scale)
    }

    #[inline]
    fn read(&self) -> i64 {
        match self {
            Self::Counter(clock, scale) => {
                ((u128::from(clock.raw()) * u128::from(*scale)) >> 32) as i64
            }
            Self::Injected(clock) => i64::try_from(nanos(clock.now())).unwrap_or(i64::MAX),
        }
    }
}

pub(crate) struct Timeline {
    source: Source,
    /// Added to each reading.
    offset: AtomicI64,
    /// A time that has passed.
    floor: AtomicU64,
    /// How far `floor` may lag, which spares threads writing to it on every reading.
    slack: Nanos,
    /// Where the last leap landed, and how long it was.
    leap: (AtomicU64, AtomicU64),
    /// Also held during a leap.
    horizon: Mutex<Nanos>,
}

impl Timeline {
    pub(crate) fn new(clock: Option<Arc<dyn Clock>>) -> Self {
        Self::over(clock.map_or_else(|| Source::counter(quanta::Clock::new()), Source::Injected))
    }

    fn over(source: Source) -> Self {
        Self {
            offset: AtomicI64::new(-source.read()),
            floor: AtomicU64::new(0),
            slack: if let Source::Counter(..) = source { MILLISECOND } else { 0 },
            leap: Default::default(),
            horizon: Mutex::default(),
            source,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        let (floor, offset) = (self.floor.load(Acquire), self.offset.load(Acquire));
        let reading = self.source.read();
        match u64::try_from(reading.saturating_add(offset).saturating_sub_unsigned(floor)) {
            Ok(lead) => {
                if lead > self.slack {
                    self.floor.fetch_max(floor + lead, Release);
                }
                Timestamp(floor + lead)
            }
            Err(_) => self.after_step_back(floor, offset, reading),
        }
    }

    #[cold]
    fn after_step_back(&self, floor: u64, offset: i64, reading: i64) -> Timestamp {
        if reading.saturating_add(offset).abs_diff(floor as i64) < STEP_BACK {
            return Timestamp(floor);
        }
        let horizon = self.horizon.lock();
        if self.offset.load(Relaxed) == offset {
            let length = *horizon + self.slack;
            let landed = (self.floor.load(Relaxed) as i64).saturating_add_unsigned(length);
            self.leap.0.store(landed as u64, Relaxed);
            self.leap.1.store(length, Relaxed);
            self.offset.store(landed - reading, Release);
            self.floor.fetch_max(landed as u64, Release);
        }
        Timestamp(self.floor.load(Relaxed))
    }

    /// The time that really went by between two instants, leaving out a leap.
    #[inline]
    pub(crate) fn elapsed(&self, from: Timestamp, to: Timestamp) -> Nanos {
        let leapt = if from.0 < self.leap.0.load(Relaxed) { self.leap.1.load(Relaxed) } else { 0 };
        (to - from).saturating_sub(leapt)
    }

    /// How far to leap so that everything counted so far has expired.
    pub(crate) fn set_horizon(&self, horizon: Nanos) {
        *self.horizon.lock() = horizon.min(2 * 366 * DAY);
    }

    /// Whether the clock itself will wake the task.
    pub(crate) fn wake_at(&self, at: Timestamp, waker: &Waker) -> bool {
        let Source::Injected(clock) = &self.source else { return false };
        let reading = at.0.saturating_add_signed(-self.offset.load(Acquire));
        clock.wake_at(Duration::from_nanos(reading), waker)
    }
}

#[cfg(all(test, not(sentinel_loom)))]
mod tests {
    use super::*;
    use crate::time::SECOND;

    #[test]
    fn time_leaps_once_and_goes_on_when_the_processors_counter_is_reset() {
        let (clock, counter) = quanta::Clock::mock();
        counter.increment(1000 * SECOND);
        let timeline = Timeline::over(Source::counter(clock));
        timeline.set_horizon(60 * SECOND);
        counter.increment(5 * SECOND);
        let before = timeline.now();

        counter.decrement(1004 * SECOND);
        let landed = timeline.now();
        assert_eq!(landed - before, 60 * SECOND + MILLISECOND);
        counter.increment(SECOND);
        assert_eq!(timeline.now() - landed, SECOND);
        assert_eq!(timeline.elapsed(before, timeline.now()), SECOND);
    }
}
