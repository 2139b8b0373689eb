//! Calls that cannot go on yet: they wait for their turn in a queue, or for Redis.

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
use crate::store::Pending;
use crate::strategy::Answer;
use crate::time::{Nanos, Timestamp};

/// A call that waits. If it is dropped, its turn stays unused.
pub struct Waiting {
    route: Arc<Route>,
    until: Timestamp,
    /// The places of the queues that count it as waiting.
    queues: SmallVec<[u32; 2]>,
    /// One of these is there until the call resumes: what it took on arrival, or what it has asked.
    pub(super) record: Option<Box<Record>>,
    pub(super) fetch: Option<Fetch>,
}

impl Waiting {
    pub(super) fn for_turn(
        route: Arc<Route>,
        charges: &[Charge<'_>],
        record: Box<Record>,
        now: Timestamp,
        wait: Nanos,
    ) -> Box<Self> {
        route.recorder.at(now).count(Counter::Queued);
        let is_queued =
            |it: &&Charge<'_>| it.is_enforced() && it.grant().is_some_and(|it| it.wait > 0);
        let join = |charge: &Charge<'_>| {
            charge.rule.active.state.waiting.fetch_add(1, Relaxed);
            charge.place
        };
        let queues = charges.iter().filter(is_queued).map(join).collect();
        Box::new(Self { route, until: now + wait, queues, record: Some(record), fetch: None })
    }

    pub(super) fn for_redis(route: Arc<Route>, fetch: Fetch) -> Box<Self> {
        let (until, queues) = Default::default();
        Box::new(Self { route, until, queues, record: None, fetch: Some(fetch) })
    }

    /// How long it is until its turn.
    pub fn remaining(&self) -> Duration {
        self.until.since(self.route.common.timeline.now())
    }

    /// Whether the wait is over. `None` means that nothing will wake the task: use a timer for
    /// what [remains](Self::remaining).
    pub fn poll(&self, waker: &Waker) -> Option<Poll<()>> {
        let is_pending = match &self.fetch {
            Some(fetch) => fetch.asked.iter().any(|it| it.2.poll(waker).is_pending()),
            _ if self.remaining().is_zero() => false,
            _ => self.route.common.timeline.wake_at(self.until, waker).then_some(true)?,
        };
        Some(if is_pending { Poll::Pending } else { Poll::Ready(()) })
    }

    /// A call that has had its turn stays under the rules that gave it.
    pub(super) fn route_of_turn(&self) -> Option<Arc<Route>> {
        self.record.as_ref().map(|_| Arc::clone(&self.route))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        for &place in &self.queues {
            self.route.rules[place as usize].active.state.waiting.fetch_sub(1, Relaxed);
        }
        if self.record.is_some() || self.fetch.is_some() {
            self.route.recorder.at(self.route.common.timeline.now()).count(Counter::Abandoned);
        }
    }
}

opaque_debug!(Waiting);

/// A call's questions to Redis. It holds nothing meanwhile.
#[derive(Default)]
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
        earlier: Option<Self>,
    ) -> Self {
        let Self { rounds, mut asked } = earlier.unwrap_or_default();
        for Charge { rule, claim, .. } in charges.iter().filter(|charge| charge.needs_fetch()) {
            let key = rule.spec().map(|spec| attempt.key_reader(spec).encode()).unwrap_or_default();
            let pending = rule.limiter.fetch(claim, &key);
            asked.extend(pending.map(|it| (Arc::clone(&rule.active.state), claim.key, it)));
        }
        Self { rounds: rounds.saturating_add(1), asked }
    }

    pub(super) fn answer(&self, charge: &Charge<'_>) -> Option<Answer> {
        let (state, key) = (&charge.rule.active.state, charge.claim.key);
        self.asked.iter().rfind(|it| Arc::ptr_eq(&it.0, state) && it.1 == key)?.2.answer()
    }
}
