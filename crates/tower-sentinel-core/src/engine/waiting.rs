//! Calls that cannot go on yet: they wait for their turn in a queue, a permit or Redis.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::active::RuleState;
use super::attempt::Attempt;
use super::charge::Charge;
use super::entry::Record;
use super::route::Route;
use crate::call::Call;
use crate::stats::Counter;
use crate::strategy::{Commit, Grant, Pending};
use crate::time::Timestamp;

/// A call that waits. If it is dropped, it gives up its place to the next.
pub struct Waiting {
    route: Arc<Route>,
    seats: SmallVec<[Seat; 1]>,
    /// One or both are there until the call resumes: what it has taken, and what it has asked.
    pub(super) record: Option<Box<Record>>,
    pub(super) fetch: Option<Fetch>,
}

/// A place in one rule's line.
struct Seat {
    /// The rule's place in the route.
    place: u32,
    key: u64,
    cost: u32,
    ticket: Timestamp,
    /// The call's turn comes no later, or it gives up on a permit then.
    until: Timestamp,
}

impl Waiting {
    pub(super) fn for_turn(
        route: Arc<Route>,
        charges: &[Charge<'_>],
        record: Box<Record>,
        now: Timestamp,
    ) -> Box<Self> {
        let sit = |charge @ Charge { rule, place, claim, .. }: &Charge<'_>| {
            let Grant { wait, ticket } =
                charge.grant().filter(|it| it.wait > 0 && charge.is_enforced())?;
            rule.active.state.waiting.fetch_add(1, Relaxed);
            Some(Seat {
                place: *place,
                key: claim.key,
                cost: claim.cost,
                ticket,
                until: now + wait,
            })
        };
        let seats = charges.iter().filter_map(sit).collect();
        Box::new(Self { route, seats, record: Some(record), fetch: None })
    }

    pub(super) fn for_redis(
        route: Arc<Route>,
        record: Option<Box<Record>>,
        fetch: Fetch,
    ) -> Box<Self> {
        Box::new(Self { route, seats: SmallVec::new(), record, fetch: Some(fetch) })
    }

    fn turn(&self, seat: &Seat, now: Timestamp, waker: Option<&Waker>) -> Timestamp {
        let claim = self.route.claim(now, seat.key, seat.cost);
        self.route.rules[seat.place as usize].limiter.turn(&claim, seat.ticket, waker)
    }

    fn until(&self, now: Timestamp, waker: Option<&Waker>) -> Timestamp {
        let turns = self.seats.iter().map(|seat| self.turn(seat, now, waker).min(seat.until));
        turns.max().unwrap_or(now)
    }

    /// The longest that it has yet to wait.
    pub fn remaining(&self) -> Duration {
        let now = self.route.common.timeline.now();
        self.until(now, None).since(now)
    }

    /// Whether the wait is over. `None` means that the task is woken only if that comes sooner than
    /// expected: use a timer for what [remains](Self::remaining).
    pub fn poll(&self, waker: &Waker) -> Option<Poll<()>> {
        let (timeline, now) = (&self.route.common.timeline, self.route.common.timeline.now());
        let is_pending = match (&self.fetch, self.until(now, Some(waker))) {
            (Some(fetch), _) => fetch.asked.iter().any(|it| it.2.poll(waker).is_pending()),
            (None, until) if until <= now => false,
            (None, until) => timeline.wake_at(until, waker).then_some(true)?,
        };
        Some(if is_pending { Poll::Pending } else { Poll::Ready(()) })
    }

    /// The place of the rule whose permit it has waited for in vain.
    pub(super) fn missed_permit(&self, now: Timestamp) -> Option<u32> {
        let is_permit =
            |seat: &&Seat| self.route.rules[seat.place as usize].commit == Commit::OnStart;
        let missed = self.seats.iter().filter(is_permit).find(|it| self.turn(it, now, None) > now);
        missed.map(|seat| seat.place)
    }

    /// A call that has had its turn stays under the rules that gave it.
    pub(super) fn route_of_turn(&self) -> Option<Arc<Route>> {
        self.record.as_ref().map(|_| Arc::clone(&self.route))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let (route, now) = (&self.route, self.route.common.timeline.now());
        for Seat { place, key, cost, ticket, .. } in &self.seats {
            let rule = &route.rules[*place as usize];
            rule.active.state.waiting.fetch_sub(1, Relaxed);
            // A turn in Redis stays unused, and permits are the record's.
            if self.record.is_some() && rule.commit != Commit::OnStart && !rule.is_cluster {
                rule.limiter.undo(&route.claim(now, *key, *cost), *ticket);
            }
        }
        self.record.iter_mut().for_each(|record| record.abandon(route, false, now));
        if self.record.is_some() || self.fetch.is_some() {
            route.recorder.at(now).count(Counter::Abandoned);
        }
    }
}

opaque_debug!(Waiting);

/// A call's questions to Redis. What they bring and the call does not take goes back with them.
#[derive(Clone, Default)]
pub(super) struct Fetch {
    pub(super) rounds: u8,
    /// By rule and key. The rule's state stands for it, since a reload may come between.
    asked: Vec<(Arc<RuleState>, u64, Arc<Pending>)>,
}

impl Fetch {
    /// Asks for the charges that need it, and keeps the answers that came before.
    pub(super) fn new(
        attempt: &Attempt<'_, impl Call>,
        charges: &[Charge<'_>],
        earlier: Option<&Self>,
    ) -> Self {
        let Self { rounds, mut asked } = earlier.cloned().unwrap_or_default();
        for Charge { rule, claim, .. } in charges.iter().filter(|charge| charge.needs_fetch()) {
            let key = attempt.key_reader(rule).encode();
            let pending = rule.limiter.fetch(claim, &key);
            asked.extend(pending.map(|it| (Arc::clone(&rule.active.state), claim.key, it)));
        }
        Self { rounds: rounds.saturating_add(1), asked }
    }

    pub(super) fn answer(&self, charge: &Charge<'_>) -> Option<&Pending> {
        let (state, key) = (&charge.rule.active.state, charge.claim.key);
        Some(&self.asked.iter().rfind(|it| Arc::ptr_eq(&it.0, state) && it.1 == key)?.2)
    }
}
