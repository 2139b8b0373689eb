//! A concurrency limit for each route, found from its latency against its own baseline.
//!
//! A route has no limit until it shows a queue: latency and calls in flight that keep growing while
//! throughput does not. A dependency that is merely slower, or traffic that is merely heavier,
//! shows neither. The limit then follows Little's law, throughput times a target latency.
//!
//! Times here are in seconds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::in_flight::InFlight;
use super::recheck::{self, Recheck};
use super::{Pressure, SHED};
use crate::priority::Priority;
use crate::strategy::{Algorithm, Claim, Commit, Denial, Interest, Outcome, Progress};
use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp, seconds};

const SHORTEST_ROUND: Nanos = 100 * MILLISECOND;
const LONGEST_ROUND: Nanos = SECOND;
const SAMPLES_A_ROUND: f64 = 16.0;
/// The queue that a limited route keeps, so that its dependency never runs dry.
const LEAST_SLACK: f64 = 0.04;
const LOWEST_LIMIT: f64 = 2.0;
/// With fewer in flight, there is no queue worth shedding.
const LEAST_QUEUE: f64 = 8.0;
/// An unlimited route's baseline rises this slowly, so that a creeping queue still shows.
const BASELINE_RISE: f64 = 20.0;
/// Work that callers have abandoned is given this long to clear before latency is believed again.
const BACKLOG_CLEARS: Nanos = 3 * SECOND;
const CALM_FOR: Nanos = SECOND;
/// A ticket is the time of admission, with this bit for a sample of a recheck.
const SAMPLE: u64 = 1 << 63;

#[derive(Clone)]
pub(crate) struct Downstream(pub(crate) Arc<Pressure>);

#[derive(Debug, Default)]
pub(crate) struct RouteLoad {
    in_flight: InFlight,
    baseline: Option<f64>,
    round: Round,
    /// The first of an unbroken run of slow rounds.
    suspicion: Option<Summary>,
    limit: Option<Box<Limit>>,
}

#[derive(Debug, Default)]
struct Round {
    start: Timestamp,
    admitted: u32,
    refused: u32,
    answered: u32,
    /// Dropped by their callers when already slow.
    given_up: u32,
    latency: f64,
    slow: Slow,
    /// It overlaps a recheck, so its throughput says nothing.
    rechecked: bool,
}

/// The samples above the target.
#[derive(Clone, Copy, Debug, Default)]
struct Slow {
    count: f64,
    sum: f64,
    least: f64,
}

impl Slow {
    fn add(&mut self, latency: f64) {
        *self = Self {
            count: self.count + 1.0,
            sum: self.sum + latency,
            least: if self.count > 0.0 { self.least.min(latency) } else { latency },
        };
    }

    /// Calls behind one queue all wait about as long. Calls that just vary a lot do not.
    fn is_clustered(self) -> bool {
        self.least * self.count >= 0.65 * self.sum
    }
}

#[derive(Clone, Copy, Debug)]
struct Summary {
    waits_alike: bool,
    latency: f64,
    throughput: f64,
    in_flight: f64,
    callers_give_up: bool,
    is_calm: bool,
}

#[derive(Debug)]
struct Limit {
    calls: f64,
    /// The throughput when the baseline was last trusted, and in the latest plain round.
    capacity: f64,
    throughput: f64,
    previous_baseline: f64,
    needs_recheck: bool,
    recheck: Option<Recheck>,
    last_recheck: Timestamp,
    giving_up_since: Option<Timestamp>,
    calm_since: Option<Timestamp>,
}

fn target(baseline: f64, priority: Priority) -> f64 {
    baseline + (baseline / 2.0).max(LEAST_SLACK) * priority.patience()
}

/// The square root leaves room for chance, and keeps a route from being starved by another's queue.
fn with_headroom(calls: f64) -> f64 {
    (calls + calls.sqrt()).max(LOWEST_LIMIT)
}

impl RouteLoad {
    fn end_round(&mut self, now: Timestamp) -> Option<(Summary, f64, bool)> {
        let Round { start, admitted, refused, answered, given_up, latency, slow, rechecked } =
            self.round;
        let (samples, length) = (f64::from(answered + given_up), now - start);
        let enough =
            self.limit.as_ref().map_or(SAMPLES_A_ROUND, |limit| limit.calls.min(SAMPLES_A_ROUND));
        if samples == 0.0 || length < SHORTEST_ROUND || (samples < enough && length < LONGEST_ROUND)
        {
            return None;
        }
        self.round = Round { start: now, ..Round::default() };
        let summary = Summary {
            waits_alike: slow.is_clustered(),
            latency: latency / samples,
            throughput: f64::from(answered) / seconds(length),
            in_flight: self.in_flight.count(),
            callers_give_up: f64::from(given_up) >= samples / 4.0,
            is_calm: refused <= admitted / 50,
        };
        Some((summary, seconds(length), rechecked))
    }

    /// Learns the baseline, and looks for a queue.
    fn watch(&mut self, round: Summary, length: f64, priority: Priority) {
        let baseline = self.baseline.get_or_insert(round.latency);
        let target = target(*baseline, priority);
        let pull = if round.latency < *baseline { 0.2 } else { (length / BASELINE_RISE).min(1.0) };
        *baseline += (round.latency - *baseline) * pull;

        let explained = round.throughput * target;
        if round.latency <= target || round.in_flight < explained.max(LEAST_QUEUE) {
            self.suspicion = None;
            return;
        }
        let first = *self.suspicion.get_or_insert(round);
        let piles_up = round.in_flight >= 1.4 * first.in_flight + 4.0 * first.in_flight.sqrt()
            && round.latency >= 1.2 * first.latency;
        let slows_down = round.latency >= 2.0 * first.latency
            && round.in_flight >= 4.0 * explained + 2.0 * LEAST_QUEUE;
        if round.throughput > 1.2 * first.throughput && !round.callers_give_up {
            self.suspicion = Some(round);
        } else if round.callers_give_up || ((piles_up || slows_down) && round.waits_alike) {
            let capacity = round.throughput.max(first.throughput);
            self.suspicion = None;
            self.limit = Some(Box::new(Limit {
                calls: with_headroom(capacity * target),
                capacity,
                throughput: capacity,
                previous_baseline: *baseline,
                needs_recheck: true,
                recheck: None,
                last_recheck: Timestamp::default(),
                giving_up_since: None,
                calm_since: None,
            }));
        }
    }
}

impl Limit {
    /// Returns whether the limit is still needed.
    fn adjust(&mut self, round: Summary, target: f64, now: Timestamp) -> bool {
        let is_fast = round.latency <= target;
        if round.callers_give_up {
            // The dependency may still be working for them, unseen, so we hold well back.
            self.giving_up_since.get_or_insert(now);
            self.calls = (self.calls / 2.0).max(LOWEST_LIMIT);
        } else if is_fast && self.giving_up_since.take().is_some() {
            self.calls = self.calls.max(with_headroom(self.capacity * target));
        } else {
            let explained = with_headroom(round.throughput * target);
            self.calls =
                if is_fast { explained.clamp(self.calls, 2.0 * self.calls) } else { explained };
            self.throughput = round.throughput;
        }
        self.needs_recheck |= !is_fast && round.throughput < 0.6 * self.capacity;
        self.calm_since = (is_fast && round.is_calm).then(|| self.calm_since.unwrap_or(now));
        self.calm_since.is_none_or(|since| now - since < CALM_FOR)
    }

    fn may_recheck(&self, now: Timestamp) -> bool {
        self.recheck.is_none()
            && self.calm_since.is_none()
            && self.giving_up_since.is_none_or(|since| now - since >= BACKLOG_CLEARS)
    }

    /// Joins a recheck that has just been called, and takes the result of one that is over.
    fn follow_rechecks(&mut self, baseline: &mut f64, pressure: &Pressure, now: Timestamp) {
        if let Some(over) = self.recheck.take_if(|recheck| recheck.is_over(now)) {
            if let Some(measured) = over.mean() {
                self.needs_recheck =
                    (measured - *baseline).abs() > (0.15 * *baseline).max(LEAST_SLACK / 8.0);
                self.previous_baseline = std::mem::replace(baseline, measured);
                (self.capacity, self.giving_up_since) = (self.throughput, None);
            }
        } else if self.may_recheck(now)
            && let Some(start) =
                recheck::current(&pressure.recheck, now).filter(|start| *start > self.last_recheck)
        {
            // The lower of the two, so that one bad measurement is not used to confirm itself.
            let explained = self.throughput * baseline.min(self.previous_baseline);
            self.recheck = Some(Recheck::new(start, (0.8 * explained).min(self.calls).max(1.0)));
            self.last_recheck = start;
        }
    }
}

impl Algorithm for Downstream {
    type State = RouteLoad;

    const COMMIT: Commit = Commit::OnStart;
    const INTEREST: Interest = Interest::Everything;

    fn check(&self, route: &mut RouteLoad, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let patience = route.baseline.map_or(f64::INFINITY, |baseline| 1.0 + 4.0 * baseline);
        route.in_flight.age(claim.now, (patience * SECOND as f64) as Nanos);
        let (Some(limit), Some(baseline)) = (&mut route.limit, &mut route.baseline) else {
            return Ok(0);
        };
        limit.follow_rechecks(baseline, &self.0, claim.now);
        let lowered = limit.recheck.as_ref().and_then(|recheck| recheck.limit(claim.now));
        route.round.rechecked |= lowered.is_some();
        if route.in_flight.count() < lowered.unwrap_or(limit.calls).round() {
            return Ok(0);
        }
        route.round.refused += 1;
        Err(SHED)
    }

    fn commit(&self, route: &mut RouteLoad, claim: &Claim<'_>) -> Timestamp {
        if route.in_flight.count() == 0.0
            && (route.round.admitted == 0 || claim.now - route.round.start > 2 * LONGEST_ROUND)
        {
            route.round = Round { start: claim.now, ..Round::default() };
        }
        let admitted = route.in_flight.add(claim.now);
        route.round.admitted += 1;
        let recheck = route.limit.as_mut().and_then(|limit| limit.recheck.as_mut());
        Timestamp(
            admitted.0
                | if recheck.is_some_and(|recheck| recheck.admit(claim.now)) { SAMPLE } else { 0 },
        )
    }

    fn undo(&self, route: &mut RouteLoad, claim: &Claim<'_>, ticket: Timestamp) {
        self.observe(route, claim, ticket, Progress::Dropped { after: 0, slowest: None });
    }

    fn observe(
        &self,
        route: &mut RouteLoad,
        claim: &Claim<'_>,
        ticket: Timestamp,
        progress: Progress,
    ) -> Interest {
        let (admitted, is_sample) = (Timestamp(ticket.0 & !SAMPLE), ticket.0 & SAMPLE != 0);
        route.in_flight.remove(admitted);
        let target = route.baseline.map(|baseline| target(baseline, claim.priority));
        let is_slow = |time: Nanos| target.is_some_and(|target| seconds(time) > target);
        // Quick failures and quick cancellations say nothing about a queue.
        let sample = match progress {
            Progress::Answered { latency, outcome } => {
                let failed = outcome == Outcome::Failure;
                self.0.answered.fetch_add(1, Relaxed);
                (!failed || is_slow(latency)).then_some((seconds(latency), failed))
            }
            Progress::Dropped { after, .. } => is_slow(after).then_some((seconds(after), true)),
            Progress::Ended(_) => None,
        };
        if let Some((latency, gave_up)) = sample {
            route.round.latency += latency;
            if target.is_some_and(|target| latency > target) {
                route.round.slow.add(latency);
            }
            *(if gave_up { &mut route.round.given_up } else { &mut route.round.answered }) += 1;
        }
        if let Some(recheck) = route
            .limit
            .as_mut()
            .and_then(|limit| limit.recheck.as_mut())
            .filter(|recheck| is_sample && admitted >= recheck.start)
        {
            recheck.sample_ended(sample.map(|(latency, _)| latency));
        }
        let Some((round, length, rechecked)) = route.end_round(claim.now) else {
            return Interest::Nothing;
        };
        match (&mut route.limit, target) {
            (Some(_), _) if rechecked => {}
            (Some(limit), Some(target)) => {
                if !limit.adjust(round, target, claim.now) {
                    route.limit = None;
                } else if limit.may_recheck(claim.now) && round.in_flight <= 2.0 * limit.calls {
                    recheck::call(&self.0.recheck, claim.now, limit.needs_recheck);
                }
            }
            _ => route.watch(round, length, claim.priority),
        }
        Interest::Nothing
    }
}
