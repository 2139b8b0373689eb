//! One key behind its lock: it sends the orders that its state calls for, and wakes its calls.
//!
//! Invariant: no lock is held while an order is sent or a call is woken.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::agenda::Errand;
use super::divisible::Divisible;
use super::exchange::{Answers, State, answer_to};
use super::holding::Holding;
use super::order::{Ask, Demand, Failure, Order, Reply};
use super::rule::Budgets;
use crate::strategy::{Answer, Claim, Payer, Pending, Refused};
use crate::sync::{Mutex, MutexGuard};
use crate::time::{Timestamp, nanos};

pub(super) struct Key<A: Divisible, H>(Mutex<State<A, H>>);

impl<A: Divisible, H: Holding<A>> Key<A, H> {
    pub(super) fn new(budgets: Arc<Budgets<A>>, key: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State::new(budgets, key))))
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State<A, H>> {
        self.0.lock()
    }

    /// Changes the state, and then does whatever that calls for.
    pub(super) fn drive(
        self: &Arc<Self>,
        now: Timestamp,
        change: impl FnOnce(&mut State<A, H>) -> Answers,
    ) {
        let mut state = self.lock();
        let answers = change(&mut state);
        self.follow_up(state, answers, now);
    }

    fn follow_up(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State<A, H>>,
        answers: Answers,
        now: Timestamp,
    ) {
        let (order, errand) = (state.next_order(now), state.next_errand(now));
        let woken = A::take_woken(&mut state.books.fallback);
        state.books.is_stirred = false;
        let budgets =
            (order.is_some() || errand.is_some()).then(|| Arc::clone(&state.books.budgets));
        drop(state);

        if let Some(budgets) = budgets {
            errand
                .into_iter()
                .for_each(|at| budgets.rule.uplink.agenda.add(at, Arc::downgrade(self) as _));
            if let Some((order, sent)) = order {
                self.send(budgets, order, now, move |state, outcome, now| match outcome {
                    Ok(reply) => state.receive(&sent, reply, now),
                    Err(failure) => state.fail(&failure, now),
                });
            }
        }
        woken.into_iter().for_each(std::task::Waker::wake);
        answers
            .into_iter()
            .for_each(|(call, answer)| call.resolve(answer, || Arc::clone(self) as _));
    }

    fn send(
        self: &Arc<Self>,
        budgets: Arc<Budgets<A>>,
        mut order: Order,
        sent: Timestamp,
        then: impl FnOnce(&mut State<A, H>, Result<Reply, Failure>, Timestamp) -> Answers
        + Send
        + Sync
        + 'static,
    ) {
        let (key, uplink) = (Arc::clone(self), Arc::clone(&budgets.rule.uplink));
        order.on_reply = Some(Box::new(move |outcome| {
            let rule = &budgets.rule;
            let (now, status) = (rule.uplink.timeline.now(), &rule.uplink.status);
            match &outcome {
                Ok(_) => status.round_trip.store(now - sent, Relaxed),
                Err(Failure::Rejected(error)) => {
                    status.rejections.fetch_add(1, Relaxed);
                    rule.uplink.report(&format!("`{}`: {error}", rule.id));
                }
                Err(Failure::Unreachable | Failure::Backlog) => {}
            }
            key.drive(now, |state| then(state, outcome, now));
        }));
        uplink.send(order);
    }

    /// Sends one call's own order, beside any other.
    pub(super) fn ask_alone(self: &Arc<Self>, claim: &Claim<'_>, call: Arc<Pending>) {
        let (state, cost) = (self.lock(), claim.cost.into());
        let demand = Demand { ask: Ask::Tokens, least: cost, needed: cost, ..Demand::default() };
        let (order, sent) = state.order(&state.books.whole(claim.plan), claim, demand);
        let budgets = Arc::clone(&state.books.budgets);
        drop(state);
        self.send(budgets, order, claim.now, move |state, outcome, now| {
            let answer = match outcome {
                Ok(reply) => {
                    state.hear(&sent, &reply, false, now);
                    match nanos(reply.ban) {
                        0 => state.holding.answer_alone(&reply, now),
                        ban => Answer::Refused(Refused { wait: 0, ban, begins_ban: false }),
                    }
                }
                Err(failure) => {
                    state.rest(&failure, now);
                    answer_to(&failure)
                }
            };
            vec![(call, answer)]
        });
    }
}

impl<A: Divisible, H: Holding<A>> Errand for Key<A, H> {
    fn run(self: Arc<Self>, now: Timestamp) {
        self.drive(now, |state| {
            state.end_errand(now);
            Answers::new()
        });
    }
}

impl<A: Divisible, H: Holding<A>> Payer for Key<A, H> {
    fn take_back(self: Arc<Self>, ticket: Timestamp, cost: u32) {
        let uplink = Arc::clone(&self.lock().books.budgets.rule.uplink);
        let now = uplink.timeline.now();
        self.drive(now, |State { books, holding, .. }| {
            holding.forgo(books, ticket, cost, now);
            Answers::new()
        });
    }
}
