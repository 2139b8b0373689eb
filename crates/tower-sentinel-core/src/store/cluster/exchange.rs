//! One key's exchange with Redis, as a state machine.
//!
//! Invariant: a key has one order on its way at a time, which serves all calls that were waiting
//! when it left.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::books::Books;
use super::divisible::Divisible;
use super::holding::{Delivery, Holding};
use super::order::{Ask, Demand, Failure, Order, Reply};
use super::rule::{Budgets, Edition, next_serial};
use crate::strategy::{Answer, Claim, Pending, Reading, Refused};
use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp, nanos};

/// After a failure, the key sends nothing by itself for half as long as it has been failing.
const REST: (Nanos, Nanos) = (100 * MILLISECOND, SECOND);

/// What a call wants from Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    Tokens,
    Room,
    /// On an unlimited plan: to know that it is not banned.
    Leave,
    /// The budget, with all that this node has changed.
    Reading,
}

pub(super) struct Asker {
    pub(super) wish: Wish,
    pub(super) cost: u32,
    pub(super) plan: u8,
    pub(super) call: Weak<Pending>,
}

/// What an order was sent for.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    at: Timestamp,
    demand: Demand,
    edition: Edition,
    plan: u8,
}

pub(super) struct State<A: Divisible, H> {
    pub(super) books: Books<A>,
    pub(super) holding: H,
    /// The calls that wait for the next order.
    askers: VecDeque<Asker>,
    /// Those that wait for the one on its way, if there is one.
    served: Option<Vec<Asker>>,
    /// Since when its orders fail, until when it rests, and why.
    failing: Option<(Timestamp, Timestamp, Failure)>,
    /// When the agenda will come by.
    errand: Timestamp,
}

pub(super) type Answers = Vec<(Arc<Pending>, Answer)>;

impl<A: Divisible, H: Holding<A>> State<A, H> {
    pub(super) fn new(budgets: Arc<Budgets<A>>, key: u64) -> Self {
        let (holding, askers, served, failing) = Default::default();
        Self {
            books: Books::new(budgets, key),
            holding,
            askers,
            served,
            failing,
            errand: Timestamp::NEVER,
        }
    }

    /// The agenda has come by.
    pub(super) fn end_errand(&mut self, now: Timestamp) {
        if self.errand <= now {
            self.errand = Timestamp::NEVER;
        }
    }

    pub(super) fn ask(&mut self, asker: Asker) {
        self.askers.push_back(asker);
        self.books.is_stirred = true;
    }

    /// Whether Redis has just answered this key with an error, and would again.
    pub(super) fn is_rejected(&self, now: Timestamp) -> bool {
        matches!(self.failing, Some((_, until, Failure::Rejected(_))) if now < until)
    }

    pub(super) fn is_pinned(&self) -> bool {
        let has_mail = self.books.digest.is_some() && !self.books.outbox.is_empty();
        has_mail || self.served.is_some() || self.holding.is_pinned(&self.books)
    }

    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        let Books { heard, fallback, .. } = &self.books;
        !self.is_pinned()
            && !self.is_rejected(now)
            && heard.is_idle(now)
            && self.holding.is_idle(now)
            && self.books.share(&self.books.claim(1, now)).is_idle(fallback, now)
    }

    fn rests_until(&self) -> Timestamp {
        self.failing.as_ref().map(|failing| failing.1).unwrap_or_default()
    }

    /// The order to send now, if any.
    pub(super) fn next_order(&mut self, now: Timestamp) -> Option<(Order, Sent)> {
        if self.served.is_some() || self.books.digest.is_none() {
            return None;
        }
        self.askers.retain(|asker| asker.call.strong_count() > 0);
        let first = self.askers.front().map(|asker| (asker.wish, asker.cost, asker.plan));
        let (wish, least, plan) = first.unwrap_or((Wish::Reading, 0, self.books.plan));
        let is_served = |asker: &Asker| (asker.wish, asker.plan) == (wish, plan);
        let costs = self.askers.iter().filter(|it| is_served(it)).map(|it| u64::from(it.cost));
        let (ask, needed) = match wish {
            Wish::Tokens => (Ask::Tokens, costs.sum()),
            Wish::Room => (Ask::Room, 0),
            Wish::Leave | Wish::Reading => (Ask::Nothing, 0),
        };
        let whole = self.books.whole(plan);
        let life = Duration::from_nanos(self.books.budgets.life(&whole));
        let mut demand = Demand { ask, least: least.into(), needed, life, ..Demand::default() };
        let is_wanted = self.holding.prepare(&mut self.books, &mut demand, plan, now);
        let has_errand = is_wanted || !self.books.outbox.is_empty();
        if first.is_none() && (!has_errand || now < self.rests_until()) {
            return None;
        }

        let claim = Claim { plan, ..self.books.claim(demand.least, now) };
        let (mut order, sent) = self.order(&whole, &claim, demand);
        order.parcel = self.books.outbox.load(order.serial, now);
        // A reading waits for an order that carries all of this node's changes.
        let is_early = wish == Wish::Reading && self.books.outbox.has_unsent();
        let mut served = Vec::new();
        for asker in std::mem::take(&mut self.askers) {
            if is_served(&asker) && !is_early {
                served.push(asker)
            } else {
                self.askers.push_back(asker)
            }
        }
        self.served = Some(served);
        Some((order, sent))
    }

    pub(super) fn order(&self, whole: &A, claim: &Claim<'_>, demand: Demand) -> (Order, Sent) {
        let (budgets, plan) = (&self.books.budgets, claim.plan);
        let order = Order {
            digest: self.books.digest.unwrap_or_default(),
            terms: whole.terms(claim),
            demand,
            plan: budgets.plan_tag(plan),
            ban: Duration::from_nanos(budgets.rule.ban),
            reserves: budgets.rule.reserves,
            serial: next_serial(),
            parcel: None,
            on_reply: None,
        };
        (order, Sent { at: claim.now, demand, edition: budgets.edition(plan), plan })
    }

    pub(super) fn hear(&mut self, sent: &Sent, reply: &Reply, is_short: bool, now: Timestamp) {
        let (books, ban) = (&mut self.books, nanos(reply.ban));
        if ban > 0 || books.heard.ban(now) > 0 {
            books.budgets.rule.bans.set(books.key, now, ban);
        }
        books.heard.note(sent.edition, &sent.demand, reply, is_short, now);
        self.failing = None;
    }

    /// Serves the waiting calls in order. Those for whom the reply is no answer ask again.
    pub(super) fn receive(&mut self, sent: &Sent, mut reply: Reply, now: Timestamp) -> Answers {
        let (served, demand) = (self.served.take().unwrap_or_default(), &sent.demand);
        let whole = self.books.whole(sent.plan);
        whole.refine(&mut reply, &self.books.claim(demand.least, now));
        // Only a call's own refusal can begin a ban, so no other must keep it from asking.
        let is_short = match (self.books.budgets.rule.ban, reply.granted) {
            _ if demand.ask == Ask::Nothing => false,
            (0, granted) => granted.is_none() || !reply.wait.is_zero(),
            (_, granted) => granted.is_none() && !served.is_empty(),
        };
        self.hear(sent, &reply, is_short, now);
        self.books.outbox.acknowledge();

        let (mut answers, mut again) = (Answers::with_capacity(served.len()), Vec::new());
        let (mut tokens, mut begins_ban) = (reply.granted, reply.begins_ban);
        let (ban, until) = (nanos(reply.ban), sent.at + nanos(reply.life));
        for asker in served {
            let Some(call) = asker.call.upgrade() else { continue };
            let cost = u64::from(asker.cost);
            let answer = match asker.wish {
                Wish::Tokens if tokens.is_some_and(|tokens| cost <= tokens) => {
                    tokens = tokens.map(|tokens| tokens - cost);
                    Some(Answer::Paid { ticket: Timestamp::NEVER, cost: asker.cost, until })
                }
                Wish::Room if reply.granted.is_some() && cost <= reply.remaining => {
                    Some(Answer::Room)
                }
                Wish::Tokens | Wish::Room => {
                    let refused = self.books.heard.refusal(sent.edition, asker.cost, now);
                    refused.map(|it| {
                        Answer::Refused(Refused {
                            begins_ban: std::mem::take(&mut begins_ban),
                            ..it
                        })
                    })
                }
                Wish::Leave if ban == 0 => Some(Answer::Room),
                Wish::Leave => Some(Answer::Refused(Refused { wait: 0, ban, begins_ban: false })),
                Wish::Reading => {
                    Some(Answer::Read(Box::new(self.reading(&whole, sent, &reply, now))))
                }
            };
            match answer {
                Some(answer) => answers.push((call, answer)),
                None => {
                    again.push(asker);
                    // It is let go of outside the lock.
                    answers.push((call, Answer::Pending));
                }
            }
        }
        again.into_iter().rev().for_each(|asker| self.askers.push_front(asker));

        let promised = reply.granted.unwrap_or(0) - tokens.unwrap_or(0);
        let delivery =
            Delivery { demand, reply: &reply, plan: sent.plan, promised, sent: sent.at, now };
        let lot = self.holding.receive(&mut self.books, &delivery);
        for (_, answer) in &mut answers {
            if let Answer::Paid { ticket, .. } = answer {
                *ticket = lot;
            }
        }
        if self.books.outbox.has_unsent() {
            self.books.heard.distrust();
        }
        answers
    }

    fn reading(&self, whole: &A, sent: &Sent, reply: &Reply, now: Timestamp) -> Reading {
        let unused = whole.balance(&A::State::default(), &self.books.claim(0, now));
        let spare = self.holding.spare(now);
        Reading {
            balance: unused.and_then(|it| self.books.heard.balance(sent.edition, it, spare, now)),
            ban: Some(reply.ban).filter(|ban| !ban.is_zero()),
            plan: self.books.budgets.plan_number(reply.plan),
        }
    }

    pub(super) fn rest(&mut self, failure: &Failure, now: Timestamp) {
        let since = self.failing.as_ref().map_or(now, |failing| failing.0);
        self.failing =
            Some((since, now + ((now - since) / 2).clamp(REST.0, REST.1), failure.clone()));
    }

    /// The calls behind the order fail with it, so that none waits twice.
    pub(super) fn fail(&mut self, failure: &Failure, now: Timestamp) -> Answers {
        self.rest(failure, now);
        self.holding.fail(&mut self.books, now);
        let askers = self.served.take().into_iter().flatten().chain(self.askers.drain(..));
        askers.filter_map(|asker| Some((asker.call.upgrade()?, answer_to(failure)))).collect()
    }

    /// When the agenda must come by, if that is sooner than it will.
    pub(super) fn next_errand(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.served.is_some() || self.books.digest.is_none() {
            return None;
        }
        let has_mail = !self.books.outbox.is_empty();
        let wanted = if has_mail { now } else { self.holding.next_errand(&mut self.books) };
        let at = wanted.max(self.rests_until()).max(now + MILLISECOND / 10);
        (at < self.errand).then(|| self.errand = at).map(|()| at)
    }
}

pub(super) fn answer_to(failure: &Failure) -> Answer {
    match failure {
        Failure::Unreachable => Answer::Failed(None),
        Failure::Rejected(error) => Answer::Failed(Some(Arc::clone(error))),
        Failure::Backlog => Answer::Backlog,
    }
}
