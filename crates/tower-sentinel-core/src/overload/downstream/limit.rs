//! How many to admit? The limit follows throughput, and trials check it: a lower limit that costs
//! no throughput has only removed a queue.

use std::ops::Range;

use super::scale::{Batch, FEW, Finish, LATE, MOST, NOISE, SAMPLE, Seconds, TARGET, grace};
use super::sizing::Sizing;

/// A trial divides the limit by this. It exceeds `TARGET`, so that a trial empties the queue.
pub(super) const CUT: f64 = 4.0;
/// Rounds between trials. They grow rarer while they agree.
const TRIAL_EVERY: (u32, u32) = (8, 128);
/// A round lasts this many turns of the lane.
const TURNS_A_ROUND: f64 = 2.0;
/// A trial is free if it keeps this share of the throughput, or the larger one once no call waits.
const STILL_BUSY: (f64, f64) = (0.5, 0.75);
/// A slowdown in this range is the service at its usual pace.
const USUAL_PACE: Range<f64> = 0.75..LATE;
/// A queue drains within this many usual calls, or more if it was longer.
const DRAINS_WITHIN: f64 = 10.0;
/// Past this slowdown, which no limit of ours explains, work may be queued unseen...
const DEEP_QUEUE: f64 = 6.0;
/// ...and a trial waits this many graces for an answer.
const TRIAL_WAITS: f64 = 2.0;
/// An idle limit costs nothing and meets the next surge at once, so it stays for this many graces.
const KEPT_FOR: f64 = 5.0;

pub(super) struct Limit {
    pub(super) calls: f64,
    /// How many calls the service runs at once: the work served each second, in usual times.
    busy: f64,
    /// The most that `busy` has been since the last trial.
    best_busy: f64,
    sizing: Sizing,
    /// How much slower than usual the last round was, or before the first, what the backlog implies.
    slowdown: f64,
    pub(super) last_round: Batch,
    /// For bursts. It grows while the lane both refuses and runs empty.
    room: f64,
    trial: Option<Trial>,
    /// Calls admitted before this do not show what the present limit does.
    cut_at: Seconds,
    pub(super) refused_at: Seconds,
    round: Round,
    rounds_since_trial: u32,
    trial_every: u32,
}

#[derive(Clone, Copy, Default)]
struct Trial {
    /// The calls in flight have come down to the limit.
    is_drained: bool,
    /// Calls were lost. Their work may still be queued, unseen, until a new call gets through.
    has_losses: bool,
    has_got_through: bool,
}

#[derive(Clone, Copy, Default)]
struct Round {
    calls: Batch,
    /// The usual time of all calls served, whenever they were admitted.
    work: Seconds,
    /// For how long slots were held by calls that were overtaken, and by those that were lost.
    wasted: Seconds,
    lost_time: Seconds,
    ran_empty: bool,
}

impl Round {
    fn starting(now: Seconds) -> Self {
        Self { calls: Batch::starting(now), ..Self::default() }
    }
}

/// What a round showed.
struct Reading {
    busy: f64,
    slowdown: f64,
    /// Most calls were lost, and the rest were very slow.
    is_failing: bool,
    is_queued: bool,
    /// A trial has halved the throughput.
    is_starved: bool,
}

impl Limit {
    /// It begins with a trial at `calls`.
    pub(super) fn new(
        now: Seconds,
        calls: f64,
        busy: f64,
        in_flight: f64,
        last_round: Batch,
    ) -> Self {
        Self {
            calls: calls.max(FEW),
            busy,
            best_busy: 0.0,
            sizing: Sizing::default(),
            slowdown: in_flight / busy,
            last_round,
            room: 0.0,
            trial: Some(Trial::default()),
            cut_at: now,
            refused_at: now,
            round: Round::starting(now),
            rounds_since_trial: 0,
            trial_every: TRIAL_EVERY.0,
        }
    }

    pub(super) fn stretch(&self) -> f64 {
        self.sizing.stretch
    }

    /// Overtaken calls have held slots for this long.
    pub(super) fn note_waste(&mut self, time: Seconds) {
        self.round.wasted += time;
    }

    fn begin_trial(&mut self, now: Seconds, calls: f64) {
        (self.calls, self.cut_at, self.rounds_since_trial) = (calls.max(FEW), now, 0);
        self.trial = Some(Trial::default());
    }

    /// Whether a trial still waits for calls that a queue would have let go by now.
    pub(super) fn gives_up_draining(&mut self, now: Seconds, usual: Seconds) -> bool {
        let is_overdue = now - self.cut_at > LATE * self.slowdown.max(DRAINS_WITHIN) * usual;
        let stuck = self.trial.as_mut().filter(|trial| !trial.is_drained && is_overdue);
        stuck.map(|trial| trial.has_losses = true).is_some()
    }

    /// How long the lane may stand still before leases run on regardless. After a deep queue it is
    /// longer, so as not to feed what is left of it.
    pub(super) fn longest_standstill(&self, usual: Seconds) -> Seconds {
        match self.trial.filter(|_| self.slowdown > DEEP_QUEUE * self.stretch()) {
            Some(Trial { is_drained: false, .. }) => f64::INFINITY,
            Some(_) => TRIAL_WAITS * grace(self.stretch() * usual),
            None => DRAINS_WITHIN * self.stretch() * usual,
        }
    }

    pub(super) fn is_idle(&self, now: Seconds, in_flight: f64, usual: Seconds) -> bool {
        self.trial.is_none()
            && in_flight < self.calls / 2.0
            && now - self.refused_at > KEPT_FOR * grace(self.stretch() * usual)
    }

    /// The time of a call that others have overtaken says nothing of the queue.
    pub(super) fn finish(&mut self, call: Finish, usual: Seconds, is_overtaken: bool) {
        self.round.work += if call.is_served { usual } else { 0.0 };
        if is_overtaken {
            return;
        }
        self.sizing.hear(call, usual);
        if let Some(trial) = &mut self.trial {
            trial.has_losses |= !call.is_served;
            let is_first_through = call.is_served && trial.has_losses && !trial.has_got_through;
            if is_first_through && call.admitted >= self.cut_at {
                trial.has_got_through = true;
                (self.cut_at, self.round) = (call.now, Round::starting(call.now));
                return;
            }
        }
        if call.admitted >= self.cut_at {
            self.round.calls.add(call.is_served, call.latency(), usual);
            self.round.lost_time += if call.is_served { 0.0 } else { call.latency() };
        }
    }

    pub(super) fn steer(&mut self, now: Seconds, in_flight: f64) {
        if let Some(trial) = self.trial.as_mut().filter(|trial| !trial.is_drained) {
            if in_flight > self.calls {
                return;
            }
            (trial.is_drained, self.round) = (true, Round::starting(now));
        }
        self.round.ran_empty |= in_flight == 0.0;
        let Some(reading) = self.read_round(now) else { return };
        let round = std::mem::replace(&mut self.round, Round::starting(now));
        self.last_round = round.calls;
        let slowdown_before = std::mem::replace(&mut self.slowdown, reading.slowdown);
        if let Some(trial) = self.trial {
            if let Some(lower) = self.next_cut(trial, &reading, slowdown_before) {
                return self.begin_trial(now, lower);
            }
            self.end_trial(&reading, &round, in_flight);
        } else if self.refused_at >= round.calls.began || reading.is_failing {
            self.follow(&reading, &round);
        } else {
            return;
        }

        // Losses with no queue are no fault of the wait, so they need room and not a lower limit.
        let loses_anyway = round.calls.lost >= FEW && reading.slowdown <= LATE * self.stretch();
        if loses_anyway {
            self.sizing.forget_losses();
        }
        let wasted = round.wasted + if loses_anyway { round.lost_time } else { 0.0 };
        self.sizing.hear_round(&round.calls, wasted);
        let is_due =
            self.rounds_since_trial >= self.trial_every || self.busy < self.best_busy / 2.0;
        if is_due && reading.is_queued && !reading.is_failing {
            return self.begin_trial(now, self.sizing.full(self.busy, &round.calls) / CUT);
        }
        let served_rate = self.busy * round.calls.served / round.calls.needed.max(NOISE);
        let in_a_harmless_wait = 2.0 * NOISE * served_rate;
        let calls = self.sizing.bearable(self.busy, &round.calls);
        // Windows have grown into the room that a trial left, and need a round to give it back.
        self.calls = (calls + self.room + in_a_harmless_wait).min(CUT * self.calls);
    }

    /// `None` until the round is over. Bad news ends it sooner.
    fn read_round(&self, now: Seconds) -> Option<Reading> {
        let Round { calls, work, ran_empty, .. } = self.round;
        let (busy, slowdown) = (work / (now - calls.began), calls.slowdown());
        let is_failing = calls.lost > MOST * calls.served && slowdown > TARGET * self.stretch();
        let is_starved = self.trial.is_some_and(|it| !it.has_losses) && busy < self.busy / 2.0;
        let turns = TURNS_A_ROUND * self.calls;
        let enough = match (is_failing, is_starved) {
            (true, _) => turns.min(SAMPLE),
            (false, true) => turns.clamp(SAMPLE, 2.0 * SAMPLE),
            (false, false) => turns.max(SAMPLE),
        };
        let is_queued = slowdown > LATE * self.stretch() && (self.trial.is_some() || !ran_empty);
        (calls.calls() >= enough && now > calls.began).then_some(Reading {
            busy,
            slowdown,
            is_failing,
            is_queued,
            is_starved,
        })
    }

    /// A trial cuts again for as long as that costs no throughput, or shortens the wait.
    fn next_cut(&mut self, trial: Trial, reading: &Reading, slowdown_before: f64) -> Option<f64> {
        let Reading { busy, slowdown, is_failing, is_queued, .. } = *reading;
        let still_busy = if is_queued { STILL_BUSY.0 } else { STILL_BUSY.1 };
        let was_free = busy > still_busy * self.busy && !USUAL_PACE.contains(&slowdown);
        let has_helped = trial.has_losses && is_queued && LATE * slowdown < slowdown_before;
        self.busy = self.busy.max(busy);
        if slowdown.is_infinite() {
            return Some(FEW);
        }
        (self.calls > FEW && (was_free || has_helped || is_failing)).then_some(self.calls / CUT)
    }

    /// The latency that remains is no queue.
    fn end_trial(&mut self, reading: &Reading, round: &Round, in_flight: f64) {
        let Reading { busy, slowdown, is_queued, is_starved, .. } = *reading;
        let agrees = !is_queued && LATE * slowdown > self.stretch();
        self.trial_every =
            if agrees { (2 * self.trial_every).min(TRIAL_EVERY.1) } else { TRIAL_EVERY.0 };
        // A trial that ended early has seen only its quickest calls, so go by Little's law. Calls
        // that will be lost inflate that, hence the bound.
        let is_biased = is_starved && is_queued && !round.ran_empty;
        let by_little = if is_biased { in_flight / self.sizing.spare / busy } else { 0.0 };
        self.sizing.hear_trial(slowdown.max(by_little.min(CUT * slowdown)), &round.calls);
        (self.trial, self.best_busy) = (None, self.busy);
    }

    /// Follows a round in which calls were refused, or failed under a limit that was too high to.
    /// Only a service with a queue shows its capacity.
    fn follow(&mut self, reading: &Reading, round: &Round) {
        let is_at_capacity = reading.is_queued && reading.busy < LATE * self.busy;
        self.busy = if is_at_capacity {
            self.busy.midpoint(reading.busy)
        } else {
            self.busy.max(reading.busy)
        };
        let is_bursty = round.ran_empty && !reading.is_failing;
        self.room = if is_bursty { self.calls.max(2.0 * self.room) } else { self.room / 2.0 };
        self.best_busy = self.best_busy.max(self.busy);
        self.rounds_since_trial += 1;
    }
}
