//! A rule whose budget is in Redis.
//!
//! Locks are taken in one order: the table's, the key's, and then a waiting call's.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::books::Books;
use super::divisible::Divisible;
use super::exchange::{Asker, State, Wish};
use super::holding::Holding;
use super::key::Key;
use super::order::Edit;
use super::rule::Budgets;
use crate::event::BudgetChange;
use crate::refusal::{Balance, Reason, Retry};
use crate::rule::OnOutage;
use crate::store::limiter::{AnyState, Limiter, reuse};
use crate::store::table::{Retention, Table};
use crate::strategy::{
    Answer, Change, Claim, Denial, Grant, Interest, Pending, Progress, Refused, UNLIMITED,
};
use crate::time::{Nanos, Timestamp};

type Slot<A, H> = Option<Arc<Key<A, H>>>;

/// An admission that has taken nothing.
const FREE: Grant = Grant { wait: 0, ticket: Timestamp::NEVER };

pub(crate) struct ClusterLimiter<A: Divisible, H> {
    budgets: Arc<Budgets<A>>,
    table: Arc<Table<Slot<A, H>>>,
}

impl<A: Divisible, H: Holding<A>> ClusterLimiter<A, H> {
    pub(in crate::store) fn boxed(
        budgets: &Arc<Budgets<A>>,
        state: &mut AnyState,
    ) -> Box<dyn Limiter> {
        Box::new(Self { budgets: Arc::clone(budgets), table: reuse(state) })
    }

    #[inline]
    fn with<R>(&self, claim: &Claim<'_>, act: impl FnOnce(&mut State<A, H>) -> R) -> R {
        let (result, stirred) = self.table.with(claim.key, claim.now, self, |slot| {
            let key = slot.get_or_insert_with(|| Key::new(Arc::clone(&self.budgets), claim.key));
            let mut state = key.lock();
            self.bring_up_to_date(&mut state.books);
            (act(&mut state), state.books.is_stirred.then(|| Arc::clone(key)))
        });
        stirred.into_iter().for_each(|key| key.drive(claim.now, |_| Vec::new()));
        result
    }

    /// Calls that began under older rules go by the newest too.
    #[inline]
    fn bring_up_to_date(&self, books: &mut Books<A>) {
        if books.budgets.serial < self.budgets.serial {
            books.budgets = Arc::clone(&self.budgets);
        }
    }

    /// Like [`with`](Self::with), for a key that must be known to Redis.
    fn with_digest(&self, claim: &Claim<'_>, key: &[u8], act: impl FnOnce(&mut State<A, H>)) {
        let rule = &self.budgets.rule;
        self.with(claim, |state| {
            state.books.digest.get_or_insert_with(|| rule.uplink.digest(&rule.id, key));
            act(state);
        });
    }

    #[inline]
    fn decide(&self, claim: &Claim<'_>, takes: bool) -> Result<Grant, Denial> {
        self.with(claim, |state| {
            if claim.plan != UNLIMITED {
                state.books.plan = claim.plan;
            }
            let is_fresh = claim.answer.is_none() && !claim.only_checks;
            match is_fresh.then(|| state.holding.admit(&mut state.books, claim, takes)).flatten() {
                Some(grant) => Ok(grant),
                None => decide_with_redis(state, claim, takes),
            }
        })
    }
}

/// For a call that has waited for Redis, or that nothing in hand covers.
fn decide_with_redis<A: Divisible, H: Holding<A>>(
    state: &mut State<A, H>,
    claim: &Claim<'_>,
    takes: bool,
) -> Result<Grant, Denial> {
    let (now, is_rejected) = (claim.now, state.is_rejected(claim.now));
    let State { books, holding, .. } = state;
    let answer = claim.answer.map_or(Answer::Pending, Pending::answer);
    let paid = match answer {
        Answer::Paid { ticket, cost, until } if now < until && cost == claim.cost => {
            Some(Grant { wait: 0, ticket })
        }
        Answer::Turn(due) => Some(Grant { wait: due - now, ..FREE }),
        Answer::Room if claim.only_checks || claim.plan == UNLIMITED => return Ok(FREE),
        _ => None,
    };
    if let Some(grant) = paid {
        if takes {
            claim.answer.into_iter().for_each(Pending::spend);
            holding.redeem(books, claim, grant.ticket);
        }
        return Ok(grant);
    }
    let may_use_hand = claim.answer.is_some() && !claim.only_checks;
    if let Some(grant) = may_use_hand.then(|| holding.admit(books, claim, takes)).flatten() {
        return Ok(grant);
    }

    let status = &books.budgets.rule.uplink.status;
    match answer {
        Answer::Backlog if books.budgets.rule.on_outage != OnOutage::Allow => {
            status.backlogged.fetch_add(1, Relaxed);
            return Err(Denial::Refuse(Reason::Outage, Retry::Unknown));
        }
        Answer::Backlog | Answer::Failed(_) => {
            return decide_in_outage(books, holding, claim, takes);
        }
        Answer::Refused(_) => {}
        _ if is_rejected || status.is_down() => {
            return decide_in_outage(books, holding, claim, takes);
        }
        _ => {}
    }
    let known = || {
        let edition = books.budgets.edition(claim.plan);
        books.heard.refusal(edition, claim.cost, now).filter(|_| now < books.heard.trusted_until())
    };
    let refused = if let Answer::Refused(refused) = answer { Some(refused) } else { known() };
    let refusal = refused.map(|refused| denial(books, claim, refused));
    match claim.plan {
        UNLIMITED if books.heard.is_unbanned(now) => Ok(FREE),
        UNLIMITED => Err(refusal.unwrap_or(Denial::Fetch(0))),
        _ => holding.defer(books, claim, takes, refusal),
    }
}

#[cold]
fn decide_in_outage<A: Divisible, H: Holding<A>>(
    books: &mut Books<A>,
    holding: &mut H,
    claim: &Claim<'_>,
    takes: bool,
) -> Result<Grant, Denial> {
    let on_outage = books.budgets.rule.on_outage;
    let known = books.heard.last_refusal(books.budgets.edition(claim.plan), claim.cost, claim.now);
    let verdict = match (on_outage, known) {
        (OnOutage::Share | OnOutage::Refuse, Some(refused))
            if on_outage == OnOutage::Share || refused.ban > 0 =>
        {
            Err(denial(books, claim, refused))
        }
        _ if claim.plan == UNLIMITED => Ok(FREE),
        (OnOutage::Refuse, _) => Err(Denial::Refuse(Reason::Outage, Retry::Unknown)),
        (OnOutage::Allow, _) if !takes => Ok(FREE),
        (OnOutage::Share, _) if !takes => {
            books.share(claim).check(&mut books.fallback, claim).map(|wait| Grant { wait, ..FREE })
        }
        (OnOutage::Allow, _) => {
            let ticket = books.commit_fallback(claim);
            Ok(Grant { wait: 0, ticket: holding.adopt(books, claim, ticket) })
        }
        (OnOutage::Share, _) => (books.share(claim).take(&mut books.fallback, claim))
            .map(|grant| Grant { ticket: holding.adopt(books, claim, grant.ticket), ..grant }),
    };
    let is_last_word = takes || claim.only_checks || verdict.is_err();
    books.budgets.rule.uplink.status.unanswered.fetch_add(is_last_word.into(), Relaxed);
    verdict
}

fn denial<A: Divisible>(books: &Books<A>, claim: &Claim<'_>, refused: Refused) -> Denial {
    let Refused { wait, ban, begins_ban } = refused;
    // What an unused budget would refuse has no time to come back at.
    let never = || books.whole(claim.plan).check(&mut A::State::default(), claim).err();
    let is_timeless = wait == 0 && claim.plan != UNLIMITED && !books.heard.covers(claim.cost);
    let never = is_timeless.then(never).flatten();
    match (Retry::After(wait.max(ban)), never) {
        (retry, _) if begins_ban => Denial::Ban(retry),
        (retry, None) if ban > 0 => Denial::Refuse(Reason::Banned, retry),
        (_, Some(_)) if ban > 0 => Denial::Refuse(Reason::Banned, Retry::Never),
        (_, Some(never)) => never,
        (_, None) if wait == 0 => Denial::Busy(Reason::Rate),
        (retry, None) => Denial::Refuse(Reason::Rate, retry),
    }
}

impl<A: Divisible, H: Holding<A>> Retention<Slot<A, H>> for ClusterLimiter<A, H> {
    fn max_keys(&self) -> usize {
        self.budgets.limits.max_keys
    }

    fn is_idle(&self, _: u64, slot: &Slot<A, H>, now: Timestamp) -> bool {
        slot.as_ref().is_none_or(|key| Arc::strong_count(key) == 1 && key.lock().is_idle(now))
    }

    fn is_pinned(&self, slot: &Slot<A, H>) -> bool {
        slot.as_ref().is_some_and(|key| Arc::strong_count(key) > 1 || key.lock().is_pinned())
    }
}

impl<A: Divisible, H: Holding<A>> Limiter for ClusterLimiter<A, H> {
    fn check(&self, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        self.decide(claim, false).map(|grant| grant.wait)
    }

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial> {
        self.decide(claim, true)
    }

    fn commit(&self, claim: &Claim<'_>) -> Timestamp {
        self.with(claim, |state| state.holding.count(&mut state.books, claim));
        claim.now
    }

    fn undo(&self, claim: &Claim<'_>, ticket: Timestamp) {
        if claim.plan != UNLIMITED {
            self.with(claim, |state| state.holding.undo(&mut state.books, claim, ticket));
        }
    }

    fn observe(&self, claim: &Claim<'_>, ticket: Timestamp, _: Progress) -> Interest {
        self.undo(claim, ticket);
        Interest::Nothing
    }

    fn turn(&self, claim: &Claim<'_>, ticket: Timestamp, waker: Option<&Waker>) -> Timestamp {
        self.with(claim, |state| state.holding.turn(&mut state.books, claim.now, ticket, waker))
    }

    fn settle(&self, claim: &Claim<'_>, ticket: Timestamp, change: Option<Change>) {
        self.with(claim, |state| state.holding.settle(&mut state.books, claim, ticket, change));
    }

    fn size(&self, claim: &Claim<'_>) -> Option<u64> {
        self.budgets.whole(claim.key, claim.plan).size()
    }

    fn balance(&self, claim: &Claim<'_>) -> Option<Balance> {
        self.with(claim, |State { books, holding, .. }| {
            if claim.plan == UNLIMITED {
                return None;
            }
            if books.is_down() && books.heard.is_idle(claim.now) {
                let is_shared = books.budgets.rule.on_outage == OnOutage::Share;
                return books.share(claim).balance(&books.fallback, claim).filter(|_| is_shared);
            }
            let unused = books.whole(claim.plan).balance(&A::State::default(), claim)?;
            let edition = books.budgets.edition(claim.plan);
            books.heard.balance(edition, unused, holding.spare(claim.now), claim.now)
        })
    }

    fn introduce(&self, claim: &Claim<'_>, key: &[u8]) {
        self.with_digest(claim, key, |state| state.books.is_stirred = true);
    }

    fn fetch(&self, claim: &Claim<'_>, key: &[u8]) -> Option<Arc<Pending>> {
        // What came too late goes back first.
        claim.answer.into_iter().for_each(Pending::forgo);
        let wish = match claim.plan {
            UNLIMITED => Wish::Leave,
            _ if claim.only_checks => Wish::Room,
            _ => Wish::Tokens,
        };
        let call = Arc::new(Pending::default());
        if H::ASKS_ALONE && wish == Wish::Tokens {
            let (rule, make) =
                (&self.budgets.rule, || Key::new(Arc::clone(&self.budgets), claim.key));
            let own = self
                .table
                .with(claim.key, claim.now, self, |slot| Arc::clone(slot.get_or_insert_with(make)));
            own.lock().books.digest.get_or_insert_with(|| rule.uplink.digest(&rule.id, key));
            own.ask_alone(claim, Arc::clone(&call));
        } else {
            self.with_digest(claim, key, |state| {
                // An unlimited call's order may carry changes to the budget of another plan.
                let plan = if wish == Wish::Leave { state.books.plan } else { claim.plan };
                state.ask(Asker { wish, cost: claim.cost, plan, call: Arc::downgrade(&call) });
            });
        }
        Some(call)
    }

    fn amend(
        &self,
        claim: &Claim<'_>,
        key: &[u8],
        change: Option<BudgetChange>,
    ) -> Option<Arc<Pending>> {
        let (call, now) = (Arc::new(Pending::default()), claim.now);
        self.with_digest(claim, key, |state| {
            let State { books, holding, .. } = state;
            books.plan = claim.plan;
            match change {
                Some(BudgetChange::Grant(amount)) => {
                    holding.change(books, Change::Grant(amount), now)
                }
                Some(BudgetChange::Charge(amount)) => {
                    holding.change(books, Change::Charge(amount), now)
                }
                Some(BudgetChange::Reset) => {
                    holding.change(books, Change::Reset, now);
                    books.amend(Edit::Ban, 0, 0);
                }
                Some(BudgetChange::Ban(time)) => {
                    books.amend(Edit::Ban, time.as_micros().try_into().unwrap_or(u64::MAX), 0);
                }
                Some(BudgetChange::Unban) => books.amend(Edit::Ban, 0, 0),
                None => {}
            }
            state.ask(Asker {
                wish: Wish::Reading,
                cost: 0,
                plan: claim.plan,
                call: Arc::downgrade(&call),
            });
        });
        Some(call)
    }

    fn reload(&self, claim: &Claim<'_>, is_in_force: bool) {
        let mut keys = Vec::new();
        self.table.for_each(|_, _, slot| keys.extend(slot.clone()));
        for key in keys {
            key.drive(claim.now, |State { books, holding, .. }| {
                self.bring_up_to_date(books);
                if !is_in_force {
                    holding.release_all(books, claim.now);
                }
                Vec::new()
            });
        }
    }

    fn tidy(&self, now: Timestamp) {
        self.table.tidy(now, self);
        self.budgets.rule.bans.tidy(now);
    }

    fn keys(&self) -> usize {
        self.table.len()
    }
}
