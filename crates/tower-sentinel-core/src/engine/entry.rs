//! An admitted call. Dropping it is the one ending, which releases what it took.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;

use super::attempt::Attempt;
use super::charge::Charge;
use super::reservations::{Meter, Reservations};
use super::route::{Ending, Route, Taken};
use crate::call::Call;
use crate::refusal::Balance;
use crate::response::ratelimit;
use crate::rule::Reply;
use crate::stats::Counter;
use crate::strategy::{Change, Claim, Interest, Outcome, Progress, UNLIMITED};
use crate::style::RateLimitHeaders;
use crate::time::{Timestamp, nanos};

const MOST_SPARES: usize = 1024;

thread_local! {
    /// Blank, so they keep nothing alive.
    #[allow(clippy::vec_box)]
    static SPARES: RefCell<Vec<Box<Record>>> = const { RefCell::new(Vec::new()) };
}

/// An admitted call. Its outcome is recorded when it drops: cancelled unless told otherwise, and
/// failed if the thread is panicking. The default is the entry of an excluded path, which holds
/// and records nothing.
#[derive(Default)]
pub struct Entry(Option<Box<Record>>);

opaque_debug!(Entry);

/// Futures and bodies are moved many times, so this lies behind a pointer. The boxes are used
/// again, so passing allocates nothing.
#[derive(Default)]
pub(super) struct Record {
    /// `None` until the call starts.
    route: Option<Arc<Route>>,
    started: Timestamp,
    is_answered: bool,
    outcome: Outcome,
    holds: Vec<Hold>,
    /// Made when a call first needs it.
    reservations: Option<Box<Reservations>>,
    /// By the rules' public names, with the least left first.
    balances: Vec<(Arc<str>, Balance)>,
}

/// A rule that wants to hear how the call goes on.
struct Hold {
    taken: Taken,
    interest: Interest,
}

impl Hold {
    fn tell(&mut self, route: &Route, progress: Progress, now: Timestamp) {
        if self.interest.covers(progress) {
            let (limiter, claim) =
                (&route.rules[self.taken.place].limiter, route.claim_of(&self.taken, now));
            self.interest = limiter.observe(&claim, self.taken.ticket, progress);
        }
    }
}

impl Record {
    /// Adds what the charges have taken to an `earlier` record, or to a new one.
    #[inline]
    pub(super) fn of(
        earlier: Option<Box<Self>>,
        attempt: &Attempt<'_, impl Call>,
        charges: &[Charge<'_>],
    ) -> Box<Self> {
        let route = attempt.route;
        let spare = || SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
        let mut record = earlier.or_else(spare).unwrap_or_default();
        for charge @ Charge { rule, place, claim, .. } in charges {
            let Some(grant) = charge.grant().filter(|_| claim.plan != UNLIMITED) else { continue };
            let Claim { key, cost, plan, .. } = *claim;
            let taken = Taken { place: *place as usize, key, cost, plan, ticket: grant.ticket };
            if rule.interest != Interest::Nothing {
                record.holds.push(Hold { taken, interest: rule.interest });
            }
            if rule.reserves {
                record.reservations.get_or_insert_default().add(
                    taken,
                    route,
                    attempt.call.is_preflight(),
                );
            }
            if route.http.style().headers != RateLimitHeaders::Off
                && let Some(balance) = charge.balance()
            {
                let place =
                    record.balances.partition_point(|it| it.1.remaining <= balance.remaining);
                record
                    .balances
                    .insert(place, (Arc::clone(&rule.active.label.public_name), balance));
            }
        }
        record
    }

    /// Whether the rule at this place in the route has taken the call.
    pub(super) fn holds(&self, place: u32) -> bool {
        self.holds.iter().any(|hold| hold.taken.place == place as usize)
    }

    /// For a call that has not started: gives back its permit of one rule, or of all.
    pub(super) fn give_back(&mut self, route: &Route, only: Option<u32>, now: Timestamp) {
        let is_meant =
            |hold: &mut Hold| only.is_none_or(|place| hold.taken.place == place as usize);
        for Hold { taken, .. } in self.holds.extract_if(.., is_meant) {
            route.rules[taken.place].limiter.undo(&route.claim_of(&taken, now), taken.ticket);
        }
    }

    /// For a call that will not start after all, since a rule has refused it or its caller has left.
    pub(super) fn abandon(&mut self, route: &Route, is_refused: bool, now: Timestamp) {
        self.give_back(route, None, now);
        match self.open_reservations() {
            Some(open) if is_refused => open.refund(route, now),
            Some(open) => open.settle(route, Outcome::Cancelled, now),
            None => {}
        }
    }

    #[inline]
    fn open_reservations(&mut self) -> Option<&mut Reservations> {
        self.reservations.as_deref_mut().filter(|it| !it.is_empty())
    }

    #[inline]
    pub(super) fn start(mut self: Box<Self>, route: Arc<Route>, now: Timestamp) -> Entry {
        route.recorder.at(now).count(Counter::Passed);
        (self.route, self.started, self.is_answered) = (Some(route), now, false);
        self.outcome = Outcome::Cancelled;
        Entry(Some(self))
    }

    #[inline]
    fn answer(&mut self, now: Option<Timestamp>) {
        let Some(route) = self.route.as_ref().filter(|_| !self.is_answered) else { return };
        let now = now.unwrap_or_else(|| route.common.timeline.now());
        let latency = route.common.timeline.elapsed(self.started, now);
        route.recorder.at(now).count_latency(latency);
        let progress = Progress::Answered { latency, outcome: self.outcome };
        self.holds.iter_mut().for_each(|hold| hold.tell(route, progress, now));
        self.is_answered = true;
    }

    fn end(mut self: Box<Self>) {
        let Some(now) = self.route.as_ref().map(|route| route.common.timeline.now()) else {
            return;
        };
        if std::thread::panicking() {
            self.outcome = Outcome::Failure;
            self.open_reservations().into_iter().for_each(|open| open.reply = None);
        }
        if self.outcome != Outcome::Cancelled {
            self.answer(Some(now));
        }
        let Some(route) = self.route.take() else { return };
        let progress = if self.is_answered {
            Progress::Ended(self.outcome)
        } else {
            let is_asked = self.holds.iter().any(|hold| hold.interest == Interest::Everything);
            let slowest = if is_asked { route.recorder.slowest(now) } else { None };
            Progress::Dropped { after: route.common.timeline.elapsed(self.started, now), slowest }
        };
        self.holds.iter_mut().for_each(|hold| hold.tell(&route, progress, now));
        let outcome = self.outcome;
        self.open_reservations().into_iter().for_each(|open| open.settle(&route, outcome, now));
        route.recorder.at(now).count(match self.outcome {
            Outcome::Success | Outcome::Unreported => Counter::Succeeded,
            Outcome::Failure => Counter::Failed,
            Outcome::Cancelled => Counter::Cancelled,
        });
        self.holds.clear();
        self.balances.clear();
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            (spares.len() < MOST_SPARES).then(|| spares.push(self))
        });
    }
}

impl Entry {
    /// Sets the outcome to record if the entry is dropped now, and returns the one before.
    #[inline]
    pub fn set_outcome(&mut self, outcome: Outcome) -> Outcome {
        self.0.as_mut().map_or(outcome, |record| std::mem::replace(&mut record.outcome, outcome))
    }

    /// The response's head is here, and the call goes on. This fixes its latency and sets its
    /// outcome, and a bad head counts at once.
    pub fn answered(&mut self, failed: bool) {
        self.set_outcome(if failed { Outcome::Failure } else { Outcome::Success });
        self.0.iter_mut().for_each(|record| record.answer(None));
    }

    /// The body has sent its first frame, and may go on for hours.
    pub fn flowing(&mut self) {
        let Some(Record { route: Some(route), holds, outcome, .. }) = self.0.as_deref_mut() else {
            return;
        };
        let progress = Progress::Flowing { is_failure: *outcome == Outcome::Failure };
        for hold in holds.iter_mut().filter(|hold| hold.interest.covers(progress)) {
            hold.tell(route, progress, route.common.timeline.now());
        }
    }

    /// Ends a call that says nothing about the service, such as one that another layer refused.
    pub fn disregard(mut self) {
        if let Some(record) = &mut self.0 {
            (record.outcome, record.started) = (Outcome::Cancelled, Timestamp::NEVER);
        }
    }

    /// The connection has become a WebSocket or the like. For all rules but those that count open
    /// connections, the call has ended well.
    pub fn upgraded(&mut self) {
        self.answered(false);
        let Some(Record { route: Some(route), holds, reservations, .. }) = self.0.as_deref_mut()
        else {
            return;
        };
        reservations
            .iter_mut()
            .for_each(|it| it.settle(route, Outcome::Success, route.common.timeline.now()));
        let is_over = |hold: &mut Hold| !route.rules[hold.taken.place].holds_connections();
        for mut hold in holds.extract_if(.., is_over) {
            hold.tell(route, Progress::Ended(Outcome::Success), route.common.timeline.now());
        }
    }

    /// How its route's calls end. `None` if it records nothing.
    #[inline]
    pub fn ending(&self) -> Option<&Ending> {
        Some(&self.0.as_ref()?.route.as_ref()?.ending)
    }

    /// Makes the gRPC method at `path` a resource, now that the server has answered it with OK.
    pub fn learn_name(&self, path: &str) {
        self.0.iter().flat_map(|record| &record.route).for_each(|route| route.learn(path));
    }

    /// Adds the headers that `ratelimit_headers` asks for.
    #[inline]
    pub fn add_ratelimit_headers(&self, headers: &mut HeaderMap) {
        if let Some(Record { route: Some(route), balances, .. }) = self.0.as_deref()
            && !balances.is_empty()
        {
            ratelimit::add_headers(route.http.style().headers, balances, headers);
        }
    }

    /// The partner asks for no calls for this long.
    pub fn pause(&self, time: Duration) {
        let Some(Record { route: Some(route), holds, .. }) = self.0.as_deref() else { return };
        for Hold { taken, .. } in holds.iter().filter(|hold| hold.interest == Interest::Pause) {
            let claim = route.claim_of(taken, route.common.timeline.now());
            route.rules[taken.place].limiter.change(&claim, Change::Pause(nanos(time)));
        }
    }
}

/// What rules that settle need to know. Each does nothing for a call that has reserved nothing.
impl Entry {
    #[inline]
    fn reservations(&mut self) -> Option<&mut Reservations> {
        self.0.as_mut()?.open_reservations()
    }

    /// The call's answer. Without one, no `count_if` refunds it.
    #[inline]
    pub fn replied(&mut self, reply: Reply) {
        self.reservations().into_iter().for_each(|it| it.reply = Some(reply));
    }

    /// The body has failed, whatever the head said.
    pub fn body_failed(&mut self) {
        let reply = self.reservations().and_then(|it| it.reply.as_mut());
        reply.into_iter().for_each(|reply| reply.has_failed = true);
    }

    /// `field` reads the response's headers, or its trailers. Returns whether a rule still lacks its own.
    pub fn hear_fields<'a>(&mut self, field: impl Fn(&str) -> Option<&'a str>) -> bool {
        match self.0.as_deref_mut() {
            Some(Record { route: Some(route), reservations: Some(open), .. }) => {
                open.hear_fields(route, field)
            }
            _ => false,
        }
    }

    /// So many more bytes of the body have gone out.
    #[inline]
    pub fn sent(&mut self, bytes: u64) {
        self.reservations().into_iter().for_each(|it| it.sent = it.sent.saturating_add(bytes));
    }

    /// The body has this length, and is as good as sent.
    pub fn promised(&mut self, bytes: u64) {
        self.reservations().into_iter().for_each(|it| it.promised = bytes);
    }

    /// Where the call's real cost goes, if a rule asks the handler for it.
    pub fn meter(&self) -> Option<&Meter> {
        let reservations = self.0.as_ref()?.reservations.as_ref()?;
        reservations.meter.as_ref().filter(|_| !reservations.is_empty())
    }

    /// Reads another entry's meter in place of its own.
    pub fn share_meter(&mut self, meter: Meter) {
        self.reservations().into_iter().for_each(|it| it.meter = Some(meter.clone()));
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if let Some(record) = self.0.take() {
            record.end();
        }
    }
}
