//! A route's window: calls in flight that it has earned by answering on time. They are never
//! refused, and touch nothing that other routes share.

use super::scale::{FEW, Finish, MOST, SAMPLE, Seconds, fade, grace, is_late};
use super::usual::{Rate, Usual};

/// An answer on time widens the window by this, and a late one narrows it as much.
const STEP: f64 = 0.5;
/// A late loss narrows it less, so that it also has room for calls that hang on a sick shard.
const LOSS_STEP: f64 = STEP / 8.0;
/// A first answer within this share of a grace shows that a route is not slow by nature after all.
const QUICK: f64 = 0.25;
/// A call was in no queue if one that came this share of its time later has been served.
const WELL_OVERTAKEN: f64 = 0.25;
/// Fading is done this many times a grace, and not at every call.
const FADES_A_GRACE: f64 = 64.0;

/// What windows need to know of the lane.
#[derive(Clone, Copy, Default)]
pub(super) struct Outlook {
    pub(super) is_limited: bool,
    /// The lane's calls are late, but no more pile up.
    pub(super) is_steady: bool,
    /// Windows forget their usual times when this changes.
    pub(super) era: u32,
    pub(super) lateness: f64,
    pub(super) grace: Seconds,
    pub(super) usual: Usual,
}

#[derive(Default)]
pub(super) struct Window {
    size: f64,
    in_flight: f64,
    pub(super) usual: Usual,
    /// Of the calls that used the window.
    pub(super) rate: Rate,
    faded_at: Seconds,
    era: u32,
    /// The last spell of lateness in which the route used the lane.
    pub(super) spell: u64,
    pub(super) stage: Stage,
    adopted_until: Seconds,
    /// The latest admission that has been served.
    served_up_to: Seconds,
}

/// A route of long polls earns nothing for minutes, so it is recognised by its silence.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Unused,
    /// None of its calls has finished.
    Silent {
        since: Seconds,
        calls: f64,
    },
    /// The lane has found it slow by nature. Its calls pass until as many have finished as are in
    /// flight, by when it has seen its own usual time.
    Slow {
        finished: f64,
        served: f64,
    },
    Known,
}

impl Window {
    /// For another thread of the same route.
    pub(super) fn sibling(&self) -> Self {
        let Self { usual, faded_at, era, .. } = *self;
        Self { usual, faded_at, era, stage: Stage::Known, ..Self::default() }
    }

    /// Whether times are fit to learn from. With no history the test is strict, since the service
    /// may have started overloaded.
    #[inline]
    pub(super) fn is_calm(&self, lane: &Outlook) -> bool {
        !lane.is_limited && lane.lateness < SAMPLE.min(FEW + lane.usual.weight + self.usual.weight)
    }

    /// Whether the next call fits.
    #[inline]
    pub(super) fn has_room(&mut self, now: Seconds, lane: &Outlook) -> bool {
        if now - self.faded_at > lane.grace / FADES_A_GRACE || self.era != lane.era {
            self.catch_up(now, lane);
        }
        self.in_flight + 1.0 <= self.size || matches!(self.stage, Stage::Slow { .. })
    }

    fn catch_up(&mut self, now: Seconds, lane: &Outlook) {
        if std::mem::replace(&mut self.era, lane.era) != lane.era {
            self.usual = Usual::default();
        }
        let age = now - std::mem::replace(&mut self.faded_at, now);
        self.rate.age(age, lane.grace);
        // Old credit fades, or hundreds of quiet routes would let a surge through.
        if !lane.is_limited {
            self.size *= fade(age, lane.grace.max(grace(self.usual.median)));
        }
    }

    #[inline]
    pub(super) fn admit(&mut self) {
        self.in_flight += 1.0;
        self.rate.calls += 1.0;
    }

    /// Its address, which is fixed for as long as it has calls in the lane.
    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn note_use_of_lane(&mut self, now: Seconds) {
        match &mut self.stage {
            Stage::Unused => self.stage = Stage::Silent { since: now, calls: 1.0 },
            Stage::Silent { calls, .. } => *calls += 1.0,
            Stage::Slow { .. } | Stage::Known => {}
        }
    }

    /// Takes over calls from the lane.
    pub(super) fn adopt(&mut self, now: Seconds, calls: f64) {
        self.in_flight += calls;
        (self.stage, self.adopted_until) = (Stage::Slow { finished: 0.0, served: 0.0 }, now);
    }

    pub(super) fn has_adopted(&self, admitted: Seconds) -> bool {
        admitted < self.adopted_until
    }

    #[inline]
    pub(super) fn release(&mut self) {
        self.in_flight = (self.in_flight - 1.0).max(0.0);
    }

    /// Whether a call was lost as long polls are when their callers leave: not in any queue, on a
    /// route whose usual time is not known yet.
    pub(super) fn is_natural_loss(&self, call: Finish) -> bool {
        !call.is_served
            && self.usual.weight < SAMPLE
            && self.served_up_to > call.admitted + WELL_OVERTAKEN * call.latency()
    }

    /// Hears of any call of the route, in the window or not. Returns whether the lane may
    /// learn from it too.
    #[inline]
    pub(super) fn hear(&mut self, call: Finish, began_calm: bool, lane: &Outlook) -> bool {
        let (latency, usual) = (call.latency(), self.usual.or(lane.usual));
        if call.is_served {
            self.served_up_to = self.served_up_to.max(call.admitted);
        }
        if self.stage != Stage::Known && self.hear_early(call, lane) {
            return false;
        }
        let is_best_guide = lane.is_steady && !lane.is_limited && self.usual.weight < SAMPLE;
        // A wait in the lane's queue would be nothing to such a route, so it needs no calm.
        let is_aloof = self.usual.weight > FEW && self.usual.median > lane.grace;
        let learns =
            call.is_served && (is_aloof || is_best_guide || (began_calm && self.is_calm(lane)));
        if learns {
            self.usual.learn(call.now, latency);
        }
        if is_late(latency, usual.median) {
            self.size = (self.size - if call.is_served { STEP } else { LOSS_STEP }).max(0.0);
        } else if call.is_served && self.size < self.widest() {
            self.size += STEP;
        }
        learns && !is_aloof
    }

    /// Returns whether the route is still on probation as a slow one.
    #[cold]
    fn hear_early(&mut self, call: Finish, lane: &Outlook) -> bool {
        let Stage::Slow { finished, served } = std::mem::replace(&mut self.stage, Stage::Known)
        else {
            return false;
        };
        if call.is_served && finished < FEW && call.latency() < QUICK * lane.grace {
            return false;
        }
        let (finished, served) = (finished + 1.0, served + f64::from(call.is_served));
        if call.is_served {
            self.usual.learn(call.now, call.latency());
        }
        // Mostly losses mean a queue after all.
        let is_failing = finished >= SAMPLE && finished - served > MOST * served;
        self.size = if is_failing { 0.0 } else { self.widest() };
        if !is_failing && finished < self.in_flight {
            self.stage = Stage::Slow { finished, served };
        }
        true
    }

    /// Room for the route to double.
    fn widest(&self) -> f64 {
        2.0 * (self.in_flight + FEW)
    }
}
