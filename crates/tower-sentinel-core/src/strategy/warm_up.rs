//! Warm-up, for window, queue and bucket alike.

use crate::rule::{Rate, WarmUp};
use crate::time::{Nanos, SECOND, Timestamp, seconds};

/// How near the cold rate offered traffic must come to count as reaching it.
const NEAR_ENOUGH: f64 = 0.8;

/// Turns warmth into a share of the full rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ramp {
    pub(crate) cold: f64,
}

impl Ramp {
    pub(crate) const FLAT: Self = Self { cold: 1.0 };

    pub(super) fn is_flat(self) -> bool {
        self.cold >= 1.0
    }

    #[inline]
    pub(super) fn share(self, warmth: f64) -> f64 {
        self.cold + (1.0 - self.cold) * warmth
    }
}

/// Measures offered traffic tick by tick, and moves a rule's warmth up or down by it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heater {
    over: Nanos,
    tick: Nanos,
    /// What a tick must be offered to warm the rule.
    enough: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Warmth {
    tick_start: Timestamp,
    at_tick_start: f64,
    offered: u64,
    /// The last tick warmed, so this one is expected to.
    was_rising: bool,
}

impl Heater {
    pub(crate) fn new(rate: Rate, warm_up: &WarmUp, ramp: Ramp) -> Self {
        let cold_rate = rate.each_second() * ramp.cold;
        // Long enough to hold two calls, or a slow rate could not be told from silence.
        let tick = ((2.0 / cold_rate * SECOND as f64) as Nanos).max(SECOND);
        Self { over: warm_up.over.0, tick, enough: NEAR_ENOUGH * cold_rate * seconds(tick) }
    }

    fn moved(&self, from: f64, rising: bool, time: Nanos) -> f64 {
        let change = time as f64 / self.over as f64;
        (if rising { from + change } else { from - change }).clamp(0.0, 1.0)
    }

    /// Notes an offered call, and returns the warmth.
    pub(crate) fn offer(&self, warmth: &mut Warmth, now: Timestamp, cost: u32) -> f64 {
        let elapsed = now - warmth.tick_start;
        if warmth.offered == 0 || elapsed >= self.tick {
            let rose = warmth.offered as f64 >= self.enough;
            let after_tick = self.moved(warmth.at_tick_start, rose, self.tick.min(elapsed));
            // A whole tick of silence cools; after it, ticks start again from this call.
            let follows = warmth.offered > 0 && elapsed - self.tick < self.tick;
            *warmth = if follows {
                Warmth {
                    tick_start: warmth.tick_start + self.tick,
                    at_tick_start: after_tick,
                    offered: 0,
                    was_rising: rose,
                }
            } else {
                let at_tick_start =
                    self.moved(after_tick, false, elapsed.saturating_sub(self.tick));
                Warmth { tick_start: now, at_tick_start, offered: 0, was_rising: false }
            };
        }
        warmth.offered += u64::from(cost);
        let rising = warmth.was_rising || warmth.offered as f64 >= self.enough;
        self.moved(warmth.at_tick_start, rising, now - warmth.tick_start)
    }
}
