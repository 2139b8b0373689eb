//! An admitted call. Dropping it is the one ending, which releases what it took.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::charge::Charge;
use super::route::Route;
use crate::refusal::Balance;
use crate::stats::Counter;
use crate::strategy::{Interest, Outcome, Progress};
use crate::time::Timestamp;

/// An admitted call. Its outcome is recorded when it drops: cancelled unless told otherwise, and
/// failed if the thread is panicking. The default is the entry of an excluded path, which holds
/// and records nothing.
#[derive(Default)]
pub struct Entry {
    route: Option<Arc<Route>>,
    started: Timestamp,
    is_answered: bool,
    outcome: Outcome,
    taken: Taken,
}

/// What a call carries of its rules.
#[derive(Default)]
pub(super) struct Taken {
    holds: SmallVec<[Hold; 2]>,
    balances: Option<Box<Balances>>,
}

/// By rule. Boxed by its owner, as few entries have any.
struct Balances(Vec<(Arc<str>, Balance)>);

/// A rule that wants to hear how the call goes on.
struct Hold {
    key: u64,
    ticket: Timestamp,
    place: u32,
    cost: u32,
    interest: Interest,
}

impl Taken {
    #[inline]
    pub(super) fn add(&mut self, route: &Route, charges: &[Charge<'_>]) {
        for charge in charges {
            let Some(grant) = charge.grant else { continue };
            let (active, place) = (&charge.rule.active, charge.place as u32);
            let (key, cost, interest) =
                (charge.claim.key, charge.claim.cost, active.factory.interest);
            if interest != Interest::Nothing {
                self.holds.push(Hold { key, ticket: grant.ticket, place, cost, interest });
            }
            if let Some(balance) = charge.balance(&route.http) {
                let all = self.balances.get_or_insert_with(|| Box::new(Balances(Vec::new())));
                all.0.push((Arc::clone(&active.label.id), balance));
            }
        }
    }
}

impl Hold {
    fn tell(&mut self, route: &Route, progress: Progress, now: Timestamp) {
        if self.interest.covers(progress) {
            let limiter = &route.rules[self.place as usize].limiter;
            self.interest =
                limiter.observe(&route.claim(now, self.key, self.cost), self.ticket, progress);
        }
    }
}

impl Entry {
    #[inline]
    pub(super) fn start(route: Arc<Route>, taken: Taken, now: Timestamp) -> Self {
        route.recorder.at(now).count(Counter::Passed);
        Self {
            route: Some(route),
            started: now,
            is_answered: false,
            outcome: Outcome::Cancelled,
            taken,
        }
    }

    /// Sets the outcome to record if the entry is dropped now, and returns the one before.
    #[inline]
    pub fn set_outcome(&mut self, outcome: Outcome) -> Outcome {
        std::mem::replace(&mut self.outcome, outcome)
    }

    /// The response's head is here, and the call goes on. This fixes its latency and sets its
    /// outcome, and a bad head counts at once.
    pub fn answered(&mut self, failed: bool) {
        self.outcome = if failed { Outcome::Failure } else { Outcome::Success };
        if let Some(route) = self.route.take() {
            self.answer(&route, route.common.timeline.now());
            self.route = Some(route);
        }
    }

    #[inline]
    fn answer(&mut self, route: &Route, now: Timestamp) {
        if !std::mem::replace(&mut self.is_answered, true) {
            let latency = route.common.timeline.elapsed(self.started, now);
            route.recorder.at(now).count_latency(latency);
            self.tell(route, Progress::Answered { latency, outcome: self.outcome }, now);
        }
    }

    #[inline]
    fn tell(&mut self, route: &Route, progress: Progress, now: Timestamp) {
        self.taken.holds.iter_mut().for_each(|hold| hold.tell(route, progress, now));
    }

    fn end(&mut self, route: &Route) {
        let now = route.common.timeline.now();
        if std::thread::panicking() {
            self.outcome = Outcome::Failure;
        }
        let progress = if self.outcome == Outcome::Cancelled && !self.is_answered {
            Progress::Dropped { after: route.common.timeline.elapsed(self.started, now) }
        } else {
            self.answer(route, now);
            Progress::Ended(self.outcome)
        };
        self.tell(route, progress, now);
        route.recorder.at(now).count(match self.outcome {
            Outcome::Success | Outcome::Unreported => Counter::Succeeded,
            Outcome::Failure => Counter::Failed,
            Outcome::Cancelled => Counter::Cancelled,
        });
    }

    /// Ends a call that says nothing about the service, such as one that another layer refused.
    pub fn disregard(mut self) {
        (self.outcome, self.started) = (Outcome::Cancelled, Timestamp::NEVER);
    }

    /// The connection has become a WebSocket or the like. For all rules but those that [hold
    /// it](Self::holds_connections), the call has ended well.
    pub fn upgraded(&mut self) {
        self.answered(false);
        let Some(route) = &self.route else { return };
        let now = route.common.timeline.now();
        self.taken.holds.retain(|hold| {
            let stays = route.rules[hold.place as usize].holds_connections();
            if !stays {
                hold.tell(route, Progress::Ended(Outcome::Success), now);
            }
            stays
        });
    }

    /// Whether a rule counts the call for as long as an upgraded connection stays open.
    #[inline]
    pub fn holds_connections(&self) -> bool {
        let holds =
            |route: &Route, hold: &Hold| route.rules[hold.place as usize].holds_connections();
        self.is(|route| self.taken.holds.iter().any(|hold| holds(route, hold)))
    }

    #[inline]
    fn is(&self, holds: impl FnOnce(&Route) -> bool) -> bool {
        self.route.as_deref().is_some_and(holds)
    }

    /// Whether it records nothing, as on an excluded path.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.route.is_none()
    }

    /// Whether the call must be followed to the end of its body, however short that is.
    #[inline]
    pub fn ends_with_body(&self) -> bool {
        self.is(|route| route.ends_with_body)
    }

    /// Whether it is a gRPC call.
    #[inline]
    pub fn is_grpc(&self) -> bool {
        self.is(|route| route.is_grpc)
    }

    /// Whether calls made while serving this one must know that they are.
    #[inline]
    pub fn is_entrance(&self) -> bool {
        self.is(|route| route.is_entrance)
    }

    /// Whether this is a gRPC method that has no name of its own yet.
    #[inline]
    pub fn is_unnamed(&self) -> bool {
        self.is(|route| route.is_unnamed)
    }

    /// Makes the gRPC method at `path` a resource, now that the server has answered it with OK.
    pub fn learn_name(&self, path: &str) {
        self.route.iter().for_each(|route| route.learn(path));
    }

    /// What is left of each rule's budget, if the `RateLimit` headers are on.
    #[inline]
    pub fn balances(&self) -> &[(Arc<str>, Balance)] {
        self.taken.balances.as_ref().map_or(&[], |balances| &balances.0)
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if let Some(route) = self.route.take() {
            self.end(&route);
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.route.as_deref().map(Route::name);
        f.debug_struct("Entry").field("resource", &resource).finish_non_exhaustive()
    }
}
