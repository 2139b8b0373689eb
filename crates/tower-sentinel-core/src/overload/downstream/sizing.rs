//! From how many calls a service runs at once to how many may be in flight.

use super::scale::{Batch, FEW, Finish, LATE, NOISE, SAMPLE, Seconds, TARGET, is_late};

/// Calls are meant to take at most this share of their callers' patience.
const PATIENCE_USED: f64 = 0.5;
/// Room for calls that hang multiplies a limit by at most this.
const MOST_SPARE: f64 = 10.0;

pub(super) struct Sizing {
    /// How much slower than usual the service is with no queue, as the last trial found.
    pub(super) stretch: f64,
    /// The usual time of that trial's calls.
    usual_on_trial: Seconds,
    /// After how long late calls have been lost, on average.
    patience: Seconds,
    /// How many calls that rests on.
    losses: f64,
    /// Slots in use to each that holds a call which is then served.
    pub(super) spare: f64,
}

impl Default for Sizing {
    fn default() -> Self {
        Self { stretch: 1.0, usual_on_trial: 0.0, patience: 0.0, losses: 0.0, spare: 1.0 }
    }
}

impl Sizing {
    pub(super) fn hear(&mut self, call: Finish, usual: Seconds) {
        if !call.is_served && is_late(call.latency(), self.stretch * usual) {
            self.losses = SAMPLE.min(self.losses + 1.0);
            self.patience += (call.latency() - self.patience) / self.losses;
        }
    }

    pub(super) fn forget_losses(&mut self) {
        self.losses = 0.0;
    }

    pub(super) fn hear_trial(&mut self, stretch: f64, calls: &Batch) {
        (self.stretch, self.usual_on_trial) = (stretch, calls.usual());
    }

    /// `wasted` is the time for which other calls held slots, beside these.
    pub(super) fn hear_round(&mut self, calls: &Batch, wasted: Seconds) {
        let spare = MOST_SPARE.min(1.0 + wasted / calls.took.max(NOISE));
        self.spare = if calls.served > 0.0 { self.spare.midpoint(spare) } else { 1.0 };
    }

    /// What a trial took for a stretch may be a wait, which is no longer for a longer call.
    fn stretch_at(&self, usual: Seconds) -> f64 {
        self.stretch.min(1.0 + (self.stretch - 1.0).max(0.0) * self.usual_on_trial / usual)
    }

    fn slots(&self, times: f64, busy: f64, calls: &Batch) -> f64 {
        (times * self.stretch_at(calls.usual()) * busy + FEW) * self.spare
    }

    /// The limit for callers who would wait for as long as it takes.
    pub(super) fn full(&self, busy: f64, calls: &Batch) -> f64 {
        self.slots(TARGET, busy, calls)
    }

    /// The limit for these callers, which is lower if they give up soon.
    pub(super) fn bearable(&self, busy: f64, calls: &Batch) -> f64 {
        let unqueued = self.stretch_at(calls.usual()) * calls.usual();
        let times =
            if self.losses < FEW { TARGET } else { PATIENCE_USED * self.patience / unqueued };
        self.slots(times.clamp(LATE, TARGET), busy, calls)
    }
}
