//! The circuit breaker's state machine.
//!
//! A ticket is the time of admission. Only probes are admitted while half-open, so a call is a
//! probe exactly if its ticket is no older than that phase.

use std::collections::VecDeque;

use super::Breaker;
use crate::breaker_state::BreakerState;
use crate::refusal::{Reason, Retry};
use crate::strategy::claim::{
    Algorithm, Change, Claim, Commit, Denial, Interest, Outcome, Progress,
};
use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp};

const SLICES: u64 = 20;
/// Whoever gives up sooner than this was in a hurry, however quick the service is.
const LEAST_PATIENCE: Nanos = 40 * MILLISECOND;
/// On a route with no recent answer, nobody knows how long one may take.
const FIRST_PATIENCE: Nanos = SECOND;
/// Each good answer takes one part in this many off the slowest that is remembered.
const FORGETTING: Nanos = 64;
/// So many late probes that report nothing show that the work takes this long now.
const LATE_PROBES: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CircuitBreaker {
    max_error_ratio: Option<f64>,
    max_errors: Option<u32>,
    max_slow_ratio: Option<f64>,
    slow_above: Nanos,
    min_requests: u64,
    window: Nanos,
    open_for: Nanos,
    probes: u32,
    probe_timeout: Nanos,
}

#[derive(Debug, Default)]
pub(crate) struct Circuit {
    phase: Phase,
    /// When the phase began.
    since: Timestamp,
    /// Each slice's newest end, and the calls that ended in it.
    slices: VecDeque<(Timestamp, Calls)>,
    sum: Calls,
    /// The latency of the slowest recent good answer.
    slowest: Option<Nanos>,
    /// When the first and the last of the calls were dropped that have followed the last answer.
    silence: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Closed,
    Open,
    HalfOpen(Probes),
}

#[derive(Clone, Copy, Debug, Default)]
struct Probes {
    succeeded: u32,
    /// Admitted since `round` and not yet ended, and those of them that have a good head.
    out: u32,
    streaming: u32,
    round: Timestamp,
    deadline: Timestamp,
    /// How many were dropped late, with no outcome reported.
    late: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Calls {
    all: u64,
    failed: u64,
    slow: u64,
}

impl Calls {
    fn one(failed: bool, slow: bool) -> Self {
        Self { all: 1, failed: failed.into(), slow: slow.into() }
    }

    fn is_bad(self) -> bool {
        self.failed + self.slow > 0
    }

    fn merge(&mut self, other: Self, join: fn(u64, u64) -> u64) {
        (self.all, self.failed) = (join(self.all, other.all), join(self.failed, other.failed));
        self.slow = join(self.slow, other.slow);
    }
}

impl Circuit {
    fn enter(&mut self, phase: Phase, now: Timestamp) {
        *self =
            Self { phase, since: now.max(self.since), slowest: self.slowest, ..Self::default() };
    }

    /// A call that reports nothing after this long may have hung.
    fn patience(&self) -> Nanos {
        self.slowest.map_or(0, |slowest| slowest.saturating_mul(2)).max(LEAST_PATIENCE)
    }
}

impl CircuitBreaker {
    pub(crate) fn new(breaker: &Breaker) -> Self {
        Self {
            max_error_ratio: breaker.max_error_ratio,
            max_errors: breaker.max_errors,
            max_slow_ratio: breaker.max_slow_ratio,
            slow_above: breaker.slow_above.map_or(Nanos::MAX, |limit| limit.0),
            min_requests: breaker.min_requests_or_default().into(),
            window: breaker.window_or_default().0,
            open_for: breaker.open_for_or_default().0,
            probes: breaker.probes.unwrap_or(1),
            probe_timeout: breaker.probe_timeout.map_or(10 * SECOND, |timeout| timeout.0),
        }
    }

    /// The phase that time alone leads to. At the probe timeout, probes with a good head have
    /// succeeded, and the others give up their places; their late verdicts still count, or a
    /// service slower than the timeout could never close its breaker.
    fn phase_at(&self, circuit: &Circuit, now: Timestamp) -> Phase {
        match circuit.phase {
            Phase::Open if now >= circuit.since + self.open_for => {
                Phase::HalfOpen(Probes::default())
            }
            Phase::HalfOpen(it) if it.out > 0 && now >= it.deadline => {
                let succeeded = it.succeeded + it.streaming;
                self.after_success(Probes { succeeded, round: now, out: 0, streaming: 0, ..it })
            }
            Phase::HalfOpen(probes) => self.after_success(probes),
            unchanged => unchanged,
        }
    }

    fn after_success(&self, probes: Probes) -> Phase {
        if probes.succeeded >= self.probes { Phase::Closed } else { Phase::HalfOpen(probes) }
    }

    fn advance(&self, circuit: &mut Circuit, now: Timestamp) {
        let phase = self.phase_at(circuit, now);
        if std::mem::discriminant(&phase) == std::mem::discriminant(&circuit.phase) {
            circuit.phase = phase;
        } else {
            circuit.enter(phase, now);
        }
    }

    /// The call's verdict, once there is one. Failures count only if a threshold is about them.
    fn verdict(&self, circuit: &Circuit, progress: Progress) -> Option<Calls> {
        let minds_errors = self.max_error_ratio.is_some() || self.max_errors.is_some();
        match progress {
            Progress::Answered { latency, outcome } => Some(Calls::one(
                outcome == Outcome::Failure && minds_errors,
                latency > self.slow_above,
            ))
            .filter(|call| call.is_bad()),
            Progress::Flowing { .. } => None,
            Progress::Ended(outcome) => {
                Some(Calls::one(outcome == Outcome::Failure && minds_errors, false))
            }
            Progress::Dropped { after, slowest } => {
                let is_silent = circuit.silence.is_some_and(|it| it.1 - it.0 >= self.window);
                // Not for a probe, or callers could keep the breaker open by hanging up.
                let has_hung = matches!(circuit.phase, Phase::Closed)
                    && after > LEAST_PATIENCE
                    && (after > slowest.unwrap_or(FIRST_PATIENCE) || is_silent);
                Some(Calls::one(has_hung && minds_errors, after > self.slow_above))
                    .filter(|call| call.is_bad())
            }
        }
    }

    /// A timeout may be no longer than answers have taken. It shows when calls are dropped for a
    /// whole window, with no long pause, and none is answered.
    fn track_silence(&self, circuit: &mut Circuit, progress: Progress, now: Timestamp) {
        match progress {
            Progress::Answered { .. } => circuit.silence = None,
            Progress::Dropped { after, .. } if after > LEAST_PATIENCE => {
                let unbroken = circuit.silence.filter(|(_, last)| now - *last < self.window / 2);
                circuit.silence = Some((unbroken.map_or(now, |(first, _)| first), now));
            }
            _ => {}
        }
    }

    fn record(&self, circuit: &mut Circuit, call: Calls, now: Timestamp) {
        while let Some(&(newest, calls)) = circuit.slices.front()
            && newest + self.window <= now
        {
            circuit.slices.pop_front();
            circuit.sum.merge(calls, u64::saturating_sub);
        }
        match circuit.slices.back_mut() {
            Some((newest, calls)) if *newest >= now.floor(self.window / SLICES) => {
                *newest = now.max(*newest);
                calls.merge(call, u64::saturating_add);
            }
            _ => circuit.slices.push_back((now, call)),
        }
        circuit.sum.merge(call, u64::saturating_add);

        let Calls { all, failed, slow } = circuit.sum;
        let exceeds = |bad: u64, ratio: Option<f64>| {
            ratio.is_some_and(|ratio| bad >= all || bad as f64 / all as f64 > ratio)
        };
        let too_many = self.max_errors.is_some_and(|max| failed > u64::from(max));
        if all >= self.min_requests
            && (too_many
                || exceeds(failed, self.max_error_ratio)
                || exceeds(slow, self.max_slow_ratio))
        {
            circuit.enter(Phase::Open, now);
        }
    }
}

impl Probes {
    /// A probe that has outlived its round has no place to give up, and if it was streaming then,
    /// its success is already counted.
    fn note(&mut self, ticket: Timestamp, progress: Progress) {
        let is_current = ticket >= self.round;
        match progress {
            Progress::Answered { .. } if is_current => self.streaming += 1,
            Progress::Answered { .. } => self.succeeded += 1,
            Progress::Ended(_) if is_current => {
                self.succeeded += 1;
                self.streaming = self.streaming.saturating_sub(1);
                self.out = self.out.saturating_sub(1);
            }
            Progress::Dropped { .. } if is_current => self.out = self.out.saturating_sub(1),
            _ => {}
        }
    }
}

impl Algorithm for CircuitBreaker {
    type State = Circuit;

    const COMMIT: Commit = Commit::OnStart;
    const INTEREST: Interest = Interest::Everything;

    fn check(&self, circuit: &mut Circuit, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        self.advance(circuit, claim.now);
        let refuse = |retry| Err(Denial::Refuse(Reason::Breaker, retry));
        match circuit.phase {
            Phase::Open => refuse(Retry::After(circuit.since + self.open_for - claim.now)),
            Phase::HalfOpen(it) if it.out + it.succeeded >= self.probes => refuse(Retry::Unknown),
            _ => Ok(0),
        }
    }

    fn commit(&self, circuit: &mut Circuit, claim: &Claim<'_>) -> Timestamp {
        let mut ticket = claim.now.max(circuit.since);
        if let Phase::HalfOpen(probes) = &mut circuit.phase {
            ticket = ticket.max(probes.round);
            probes.out += 1;
            probes.deadline = ticket + self.probe_timeout;
        }
        ticket
    }

    fn undo(&self, circuit: &mut Circuit, claim: &Claim<'_>, ticket: Timestamp) {
        self.observe(circuit, claim, ticket, Progress::Dropped { after: 0, slowest: None });
    }

    fn observe(
        &self,
        circuit: &mut Circuit,
        claim: &Claim<'_>,
        ticket: Timestamp,
        progress: Progress,
    ) -> Interest {
        self.advance(circuit, claim.now);
        self.track_silence(circuit, progress, claim.now);
        let (verdict, is_current) = (self.verdict(circuit, progress), ticket >= circuit.since);
        if let Progress::Answered { latency, outcome } = progress
            && outcome != Outcome::Failure
        {
            let may_have_hung = outcome == Outcome::Unreported && latency > circuit.patience();
            match &mut circuit.phase {
                _ if may_have_hung && !is_current => {}
                Phase::HalfOpen(probes)
                    if may_have_hung && verdict.is_none() && probes.late < LATE_PROBES =>
                {
                    probes.late += 1;
                    probes.note(ticket, Progress::Dropped { after: latency, slowest: None });
                    return Interest::Nothing;
                }
                _ => {
                    let remembered = circuit.slowest.map_or(0, |time| time - time / FORGETTING);
                    circuit.slowest = Some(latency.max(remembered));
                }
            }
        }
        if !is_current {
            return Interest::Nothing;
        }
        match (&mut circuit.phase, verdict) {
            (Phase::Closed, _) => {
                // A good head counts at once too, or a route of long streams would show only its
                // failures. A body that then fails adds its failure to that call, if still there.
                let call = match progress {
                    Progress::Answered { .. } => verdict.or(Some(Calls::one(false, false))),
                    Progress::Ended(_) => verdict.filter(|call| call.is_bad()).map(|call| Calls {
                        all: (ticket + self.window <= claim.now).into(),
                        ..call
                    }),
                    Progress::Flowing { .. } | Progress::Dropped { .. } => verdict,
                };
                call.into_iter().for_each(|call| self.record(circuit, call, claim.now));
                if verdict.is_none() {
                    return Interest::Failure;
                }
            }
            (Phase::HalfOpen(_), Some(call)) if call.is_bad() => {
                circuit.enter(Phase::Open, claim.now)
            }
            (Phase::HalfOpen(probes), _) => {
                probes.note(ticket, progress);
                self.advance(circuit, claim.now);
            }
            _ => {}
        }
        if verdict.is_some() { Interest::Nothing } else { Interest::Everything }
    }

    fn change(&self, circuit: &mut Circuit, claim: &Claim<'_>, change: Change) {
        if change == Change::Reset {
            circuit.enter(Phase::Closed, claim.now);
        }
    }

    /// A breaker that nobody has called for this long has nothing current to say about the service.
    fn is_idle(&self, circuit: &Circuit, now: Timestamp) -> bool {
        let forgotten_at = match circuit.phase {
            Phase::Closed => {
                let newest = circuit.slices.back().map(|(newest, _)| *newest);
                let dropped = circuit.silence.map(|(_, last)| last);
                newest.max(dropped).map(|last| last + self.window).unwrap_or_default()
            }
            Phase::Open => circuit.since + self.open_for + self.window + 3600 * SECOND,
            Phase::HalfOpen(probes) => {
                circuit.since.max(probes.deadline) + self.window + 3600 * SECOND
            }
        };
        now >= forgotten_at
    }

    fn breaker_state(&self, circuit: &Circuit, now: Option<Timestamp>) -> Option<BreakerState> {
        Some(match now.map_or(circuit.phase, |now| self.phase_at(circuit, now)) {
            Phase::Closed => BreakerState::Closed,
            Phase::Open => BreakerState::Open,
            Phase::HalfOpen(_) => BreakerState::HalfOpen,
        })
    }
}
