//! The permits that one node holds of one key's concurrency limit.
//!
//! Invariant: each order tells Redis how many the node holds in all, and it takes no more until the
//! reply. So a lost or repeated order leaks nothing, and a node that falls silent loses them all.
//! The permits and the line are the fallback's.

use std::task::Waker;

use super::books::Books;
use super::holding::{Delivery, Holding};
use super::order::{Ask, Demand};
use crate::refusal::{Reason, Retry};
use crate::rule::OnOutage;
use crate::strategy::concurrency::Permits;
use crate::strategy::{Algorithm, Claim, Denial, Grant};
use crate::time::{MILLISECOND, Nanos, Timestamp};

/// A third of the time for which Redis keeps a silent node's permits.
const RENEW_EVERY: Nanos = 1500 * MILLISECOND;

#[derive(Default)]
pub(crate) struct HeldPermits {
    /// What Redis has as held, and whether as waiting. `None` after an order with no reply.
    told: Option<(u64, bool)>,
    told_at: Timestamp,
    has_failed: bool,
}

impl HeldPermits {
    fn is_told(&self, books: &mut Books<Permits>) -> bool {
        let present = (books.fallback.taken(), books.fallback.waiting().is_some());
        !self.has_failed && self.told.unwrap_or_default() == present
    }

    /// Lets those in the line go on for whom `limit` has room, now and at later releases.
    fn open_line(books: &mut Books<Permits>, limit: u64, now: Timestamp) {
        books.whole(books.plan).with_limit(limit).reload(&mut books.fallback, now, true);
    }
}

impl Holding<Permits> for HeldPermits {
    fn defer(
        &mut self,
        books: &mut Books<Permits>,
        claim: &Claim<'_>,
        takes: bool,
        refusal: Option<Denial>,
    ) -> Result<Grant, Denial> {
        let is_behind = books.digest.is_some() && books.fallback.waiting().is_some();
        match refusal {
            None if !is_behind || claim.cost == 0 => return Err(Denial::Fetch(0)),
            Some(denial @ Denial::Refuse(_, Retry::Never | Retry::After(_))) => return Err(denial),
            _ => {}
        }
        let whole = books.whole(claim.plan);
        if u64::from(claim.cost) > whole.limit {
            return Err(Denial::Refuse(Reason::Concurrency, Retry::Never));
        }
        let wait = whole.wait_in_line(&mut books.fallback, claim)?;
        books.is_stirred |= takes;
        // Under a limit of zero, only what Redis grants is handed on.
        let join = || whole.with_limit(0).join_line(&mut books.fallback, claim);
        Ok(Grant { wait, ticket: takes.then(join).unwrap_or_default() })
    }

    fn forgo(&mut self, books: &mut Books<Permits>, ticket: Timestamp, cost: u32, now: Timestamp) {
        self.undo(books, &books.claim(cost.into(), now), ticket);
    }

    fn adopt(&mut self, books: &mut Books<Permits>, _: &Claim<'_>, ticket: Timestamp) -> Timestamp {
        books.is_stirred = true;
        ticket
    }

    fn count(&mut self, books: &mut Books<Permits>, claim: &Claim<'_>) {
        books.commit_fallback(claim);
        books.is_stirred = true;
    }

    fn undo(&mut self, books: &mut Books<Permits>, claim: &Claim<'_>, ticket: Timestamp) {
        books.share(claim).undo(&mut books.fallback, claim, ticket);
        books.heard.distrust();
        books.is_stirred = true;
    }

    fn turn(
        &mut self,
        books: &mut Books<Permits>,
        now: Timestamp,
        ticket: Timestamp,
        waker: Option<&Waker>,
    ) -> Timestamp {
        books.is_stirred |= waker.is_some();
        books.whole(books.plan).turn(&mut books.fallback, now, ticket, waker)
    }

    fn release_all(&mut self, books: &mut Books<Permits>, now: Timestamp) {
        Self::open_line(books, u64::MAX, now);
    }

    fn prepare(
        &mut self,
        books: &mut Books<Permits>,
        demand: &mut Demand,
        _: u8,
        now: Timestamp,
    ) -> bool {
        let is_due = !self.is_told(books) || now >= self.next_errand(books);
        demand.held = books.fallback.taken();
        if let Some((first, total)) = books.fallback.waiting() {
            demand.wanted = first;
            if demand.ask == Ask::Nothing {
                (demand.ask, demand.least, demand.needed) = (Ask::Tokens, first, total);
            }
        }
        is_due
    }

    fn receive(&mut self, books: &mut Books<Permits>, delivery: &Delivery<'_>) -> Timestamp {
        let &Delivery { demand, reply, promised, sent, now, .. } = delivery;
        let granted = reply.granted.filter(|_| demand.ask == Ask::Tokens).unwrap_or(0);
        let waits = demand.wanted > 0 && (granted == 0 || granted < demand.needed);
        *self =
            Self { told: Some((demand.held + granted, waits)), told_at: sent, has_failed: false };
        let ticket = books.commit_fallback(&books.claim(promised, now));
        Self::open_line(books, books.fallback.taken() + granted - promised, now);
        Self::open_line(books, 0, now);
        ticket
    }

    fn fail(&mut self, books: &mut Books<Permits>, now: Timestamp) {
        // What Redis may have granted unseen lapses by itself, so a key that holds nothing can rest.
        (self.told, self.has_failed) = (None, Permits::is_pinned(&books.fallback));
        let limit = match books.budgets.rule.on_outage {
            OnOutage::Share => {
                let first = books.fallback.waiting().map_or(1, |(first, _)| first);
                books.share(&books.claim(first, now)).limit
            }
            OnOutage::Refuse => 0,
            OnOutage::Allow => u64::MAX,
        };
        Self::open_line(books, limit, now);
    }

    fn next_errand(&self, books: &mut Books<Permits>) -> Timestamp {
        match (books.fallback.waiting(), books.fallback.taken()) {
            _ if !self.is_told(books) => Timestamp::default(),
            (Some(_), _) => books.heard.trusted_until(),
            (None, 0) => Timestamp::NEVER,
            (None, _) => self.told_at + RENEW_EVERY,
        }
    }

    fn is_pinned(&self, books: &Books<Permits>) -> bool {
        Permits::is_pinned(&books.fallback)
    }
}
