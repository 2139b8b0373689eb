//! What a call has reserved, and what is learnt of its real cost until it is settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::route::{Route, RouteRule, Taken};
use crate::rule::{Answers, Reply, Settle, ValidRule};
use crate::strategy::{Change, Outcome};
use crate::time::Timestamp;

/// Where a handler gives its call's real cost. Clones share one sum.
#[derive(Clone, Debug, Default)]
pub struct Meter(
    /// One more than the sum, or 0 if nothing has been given.
    Arc<AtomicU64>,
);

impl Meter {
    /// Adds to the cost.
    pub fn charge(&self, amount: u64) {
        let _ =
            self.0.fetch_update(Relaxed, Relaxed, |sum| Some(sum.max(1).saturating_add(amount)));
    }

    fn sum(&self) -> Option<u64> {
        self.0.load(Relaxed).checked_sub(1)
    }
}

#[derive(Default)]
pub(super) struct Reservations {
    /// With the cost that the rule's header gave.
    all: Vec<(Taken, Option<u32>)>,
    pub(super) reply: Option<Reply>,
    /// The bytes of the body that were sent, and those of a body so short that it is as good as sent.
    pub(super) sent: u64,
    pub(super) promised: u64,
    pub(super) meter: Option<Meter>,
    /// Anyone can send one, and its success says nothing of the caller.
    is_preflight: bool,
}

impl Reservations {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn add(&mut self, taken: Taken, route: &Route, is_preflight: bool) {
        if self.all.is_empty() {
            (self.reply, self.sent, self.promised, self.is_preflight) = (None, 0, 0, is_preflight);
        }
        self.all.push((taken, None));
        if route.ending.asks_handler {
            self.meter.get_or_insert_default();
        }
    }

    /// `field` reads a header or trailer of the response. Returns whether any is still lacking.
    pub(super) fn hear_fields<'a>(
        &mut self,
        route: &Route,
        field: impl Fn(&str) -> Option<&'a str>,
    ) -> bool {
        let mut is_lacking = false;
        for (taken, told) in &mut self.all {
            if let Some(Settle::Header(name)) =
                route.rules[taken.place].spec().map(ValidRule::settle_by)
            {
                *told = field(name).map_or(*told, |text| text.trim().parse().ok());
                is_lacking |= told.is_none();
            }
        }
        is_lacking
    }

    /// For a call that a rule has refused after a wait. It has cost nothing.
    pub(super) fn refund(&mut self, route: &Route, now: Timestamp) {
        self.end(route, now, |_, _, &(Taken { ticket, cost, .. }, _)| {
            Some(Change::Refund { ticket, amount: cost })
        });
    }

    pub(super) fn settle(&mut self, route: &Route, outcome: Outcome, now: Timestamp) {
        // A failure that no reply tells of is a panic, or an error that says nothing of the cost.
        let is_finished = match outcome {
            Outcome::Success | Outcome::Unreported => true,
            Outcome::Failure => self.reply.is_some_and(Reply::is_failure),
            Outcome::Cancelled => false,
        };
        self.end(route, now, |own, rule, &(taken, told)| {
            own.change(rule, taken, told, is_finished)
        });
    }

    fn end(
        &mut self,
        route: &Route,
        now: Timestamp,
        change: impl Fn(&Self, &RouteRule, &(Taken, Option<u32>)) -> Option<Change>,
    ) {
        for reservation @ (taken, _) in &self.all {
            let rule = &route.rules[taken.place];
            if rule.spec().is_some_and(|spec| spec.profile.calendar_unit.is_some()) {
                route.common.wall.refresh(now);
            }
            rule.limiter.settle(
                &route.claim_of(taken, now),
                taken.ticket,
                change(self, rule, reservation),
            );
        }
        self.all.clear();
        // A meter that the handler has let go of serves the next call.
        match self.meter.as_mut().and_then(|meter| Arc::get_mut(&mut meter.0)) {
            Some(sum) => *sum.get_mut() = 0,
            None => self.meter = None,
        }
    }

    /// `None` keeps the reservation.
    fn change(
        &self,
        rule: &RouteRule,
        Taken { cost, ticket, .. }: Taken,
        told: Option<u32>,
        is_finished: bool,
    ) -> Option<Change> {
        let spec = rule.spec()?;
        let covers = |answers: &Option<Answers>| Some(answers.as_ref()?.cover(self.reply?));
        if covers(&spec.reset_if) == Some(true) && !self.is_preflight {
            return Some(Change::Reset);
        }
        let charged = self.meter.as_ref().and_then(Meter::sum);
        let is_free = covers(&spec.count_if) == Some(false);
        let real = match spec.settle_by() {
            // What a handler has charged is spent, however its call then ends.
            Settle::Handler if charged.is_some() => charged,
            _ if is_free => return Some(Change::Refund { ticket, amount: cost }),
            Settle::Never => return None,
            Settle::Handler => None,
            Settle::Header(_) => told.map(u64::from),
            Settle::Bytes => {
                self.reply.and_then(|it| it.status).map(|_| self.sent.max(self.promised))
            }
        };
        let Some(real) = real else {
            rule.active.state.unsettled.fetch_add(is_finished.into(), Relaxed);
            return None;
        };
        match real.checked_sub(cost.into()) {
            Some(0) => None,
            Some(excess) => Some(Change::Charge(excess)),
            None => is_finished.then_some(Change::Refund { ticket, amount: cost - real as u32 }),
        }
    }
}
