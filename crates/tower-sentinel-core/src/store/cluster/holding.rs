//! How a node holds its part of one key's budget: as tokens, permits or turns.

use std::task::Waker;

use super::books::Books;
use super::divisible::Divisible;
use super::order::{Demand, Reply};
use crate::strategy::{Answer, Change, Claim, Denial, Grant};
use crate::time::Timestamp;

/// What one reply has brought.
pub(crate) struct Delivery<'a> {
    pub(super) demand: &'a Demand,
    pub(super) reply: &'a Reply,
    pub(super) plan: u8,
    /// So much of the grant is promised to calls that waited for it.
    pub(super) promised: u64,
    pub(super) sent: Timestamp,
    pub(super) now: Timestamp,
}

/// All of it runs under the key's lock. Where `takes` is false, a call is only being checked.
#[allow(unused_variables)]
pub(crate) trait Holding<A: Divisible>: Default + Send + 'static {
    /// Each call sends an order of its own, and gets its [answer](Self::answer_alone).
    const ASKS_ALONE: bool = false;

    /// Admits a call from what is in hand.
    fn admit(&mut self, books: &mut Books<A>, claim: &Claim<'_>, takes: bool) -> Option<Grant> {
        None
    }

    /// Decides a call that nothing in hand covers. `refusal` is what Redis has said to it.
    fn defer(
        &mut self,
        books: &mut Books<A>,
        claim: &Claim<'_>,
        takes: bool,
        refusal: Option<Denial>,
    ) -> Result<Grant, Denial> {
        Err(refusal.unwrap_or(Denial::Fetch(0)))
    }

    /// A call takes what was promised to it.
    fn redeem(&mut self, books: &mut Books<A>, claim: &Claim<'_>, ticket: Timestamp) {}

    /// A call has no use for what was promised to it.
    fn forgo(&mut self, books: &mut Books<A>, ticket: Timestamp, cost: u32, now: Timestamp) {}

    /// A call has been admitted without Redis, with this ticket of the fallback's. Returns its own.
    fn adopt(&mut self, books: &mut Books<A>, claim: &Claim<'_>, ticket: Timestamp) -> Timestamp {
        ticket
    }

    /// Counts a call with no check.
    fn count(&mut self, books: &mut Books<A>, claim: &Claim<'_>) {}

    /// Takes an admission back, or ends a call that held a permit.
    fn undo(&mut self, books: &mut Books<A>, claim: &Claim<'_>, ticket: Timestamp) {}

    fn settle(
        &mut self,
        books: &mut Books<A>,
        claim: &Claim<'_>,
        ticket: Timestamp,
        change: Option<Change>,
    ) {
    }

    /// Does what an operator asks.
    fn change(&mut self, books: &mut Books<A>, change: Change, now: Timestamp) {}

    fn turn(
        &mut self,
        books: &mut Books<A>,
        now: Timestamp,
        ticket: Timestamp,
        waker: Option<&Waker>,
    ) -> Timestamp {
        Timestamp::NEVER
    }

    /// After a reload that has taken the rule out of force.
    fn release_all(&mut self, books: &mut Books<A>, now: Timestamp) {}

    /// Adds its own needs to what the waiting calls demand. Returns whether they call for an order.
    fn prepare(
        &mut self,
        books: &mut Books<A>,
        demand: &mut Demand,
        plan: u8,
        now: Timestamp,
    ) -> bool {
        false
    }

    /// Takes in a reply, and returns the ticket of what was promised.
    fn receive(&mut self, books: &mut Books<A>, delivery: &Delivery<'_>) -> Timestamp {
        Timestamp::NEVER
    }

    fn answer_alone(&mut self, reply: &Reply, now: Timestamp) -> Answer {
        Answer::Room
    }

    /// An order has had no reply.
    fn fail(&mut self, books: &mut Books<A>, now: Timestamp) {}

    /// When it must next [prepare](Self::prepare), if no call comes. Until then it must be kept.
    fn next_errand(&self, books: &mut Books<A>) -> Timestamp {
        Timestamp::NEVER
    }

    /// What Redis counts as spent, and no call has taken yet.
    fn spare(&self, now: Timestamp) -> u64 {
        0
    }

    /// Whether calls in flight depend on it.
    fn is_pinned(&self, books: &Books<A>) -> bool {
        false
    }

    /// Whether forgetting it would cost no more than a round trip.
    fn is_idle(&self, now: Timestamp) -> bool {
        true
    }
}
