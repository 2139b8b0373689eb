//! Warm-up, for window, queue and bucket alike.

use crate::time::{Nanos, SECOND, Timestamp, seconds};
use crate::value::text::{require, section};
use crate::value::{Invalid, Period, Rate, at, check_period};

section! {
    /// Starts a rule below its rate, and raises it while traffic keeps coming.
    WarmUp {
        required {
            /// How long it takes to reach the full rate, and to go cold again.
            over: Period,
        }
        optional {
            /// The cold rate. By default a third of the full one.
            from: Rate,
        }
    }
}

/// Call this last, since an override's warm-up is not its own to answer for.
pub(super) fn validate(rate: Rate, warm_up: Option<&WarmUp>) -> Result<(), Invalid> {
    check_period("warm_up.over", warm_up.map(|warm_up| warm_up.over))?;
    let Some(from) = warm_up.and_then(|warm_up| warm_up.from) else { return Ok(()) };
    at("warm_up.from", from.check())?;
    let in_range = from.count > 0.0 && from.each_second() <= rate.each_second();
    require!(in_range => "warm_up.from", "must be above zero and at most {rate}");
    Ok(())
}

/// The end of a strategy's description.
pub(super) fn describe(warm_up: Option<&WarmUp>) -> String {
    warm_up.map_or_else(String::new, |WarmUp { over, from }| {
        let from = from.map_or("a third".to_owned(), |from| from.to_string());
        format!(", warming up from {from} over {over}")
    })
}

/// How near the cold rate offered traffic must come to count as reaching it.
const NEAR_ENOUGH: f64 = 0.8;

/// Turns warmth into a share of the full rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ramp {
    pub(crate) cold: f64,
}

impl Ramp {
    pub(crate) const FLAT: Self = Self { cold: 1.0 };

    pub(crate) fn new(rate: Rate, warm_up: Option<&WarmUp>) -> Self {
        let cold = |from: Rate| (from.each_second() / rate.each_second()).min(1.0);
        warm_up.map_or(Self::FLAT, |warm_up| Self { cold: warm_up.from.map_or(1.0 / 3.0, cold) })
    }

    pub(crate) fn is_flat(self) -> bool {
        self.cold >= 1.0
    }

    #[inline]
    pub(super) fn share(self, warmth: f64) -> f64 {
        self.cold + (1.0 - self.cold) * warmth
    }
}

/// Measures offered traffic tick by tick, and moves a rule's warmth up or down by it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Warming {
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

impl Warming {
    pub(super) fn new(rate: Rate, warm_up: Option<&WarmUp>) -> Option<Self> {
        let cold_rate = rate.each_second() * Ramp::new(rate, warm_up).cold;
        // Long enough to hold two calls, or a slow rate could not be told from silence.
        let tick = ((2.0 / cold_rate * SECOND as f64) as Nanos).max(SECOND);
        Some(Self { over: warm_up?.over.0, tick, enough: NEAR_ENOUGH * cold_rate * seconds(tick) })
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
            let silence = if follows { 0 } else { elapsed.saturating_sub(self.tick) };
            *warmth = Warmth {
                tick_start: if follows { warmth.tick_start + self.tick } else { now },
                at_tick_start: self.moved(after_tick, false, silence),
                offered: 0,
                was_rising: follows && rose,
            };
        }
        warmth.offered += u64::from(cost);
        let rising = warmth.was_rising || warmth.offered as f64 >= self.enough;
        self.moved(warmth.at_tick_start, rising, now - warmth.tick_start)
    }
}
