//! A rule whose budget is in the store.
//!
//! Locks are taken in one order, table then holding, and none is held while an order is sent or a
//! call is woken.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::lease::{Lease, Wish};
use super::link::{Link, Order, Reply, Status, Terms};
use super::terms::Divisible;
use super::ticket::{Answer, Ticket};
use crate::clock::Timeline;
use crate::refusal::{Reason, Retry};
use crate::rule::OnOutage;
use crate::strategy::{AnyStore, Ask, Census, Denial, Grant, Limiter, Limits, reuse};
use crate::sync::Mutex;
use crate::table::{Retention, Table};
use crate::time::{MILLISECOND, Nanos, Timestamp, nanos};

/// What all of one rule's keys have in common.
pub(crate) struct Shared {
    pub(crate) rule: Arc<str>,
    pub(crate) link: Arc<dyn Link>,
    pub(crate) status: Arc<Status>,
    pub(crate) timeline: Timeline,
    pub(crate) on_outage: OnOutage,
    pub(crate) per_node: bool,
}

struct Holding<S: Divisible> {
    lease: Lease,
    digest: Option<Arc<str>>,
    /// The limits that the lease was got under.
    leased_under: Option<S>,
    /// Counts this node's admissions all along, so that an outage does not start with a new budget.
    fallback: S::State,
}

type Handle<S> = Arc<Mutex<Holding<S>>>;

impl<S: Divisible> Default for Holding<S> {
    fn default() -> Self {
        Self {
            lease: Lease::default(),
            digest: None,
            leased_under: None,
            fallback: S::State::default(),
        }
    }
}

struct ClusterLimiter<S: Divisible> {
    limits: Limits<S>,
    shared: Arc<Shared>,
    table: Arc<Table<Handle<S>>>,
}

/// Where an admission comes from.
enum Source {
    Stock,
    /// Paid for already, or free.
    Prepaid,
    Fallback,
}

impl Shared {
    pub(crate) fn limiter<S: Divisible>(
        self: &Arc<Self>,
        limits: &Limits<S>,
        store: &mut AnyStore,
    ) -> Box<dyn Limiter> {
        Box::new(ClusterLimiter {
            limits: limits.clone(),
            shared: Arc::clone(self),
            table: reuse(store),
        })
    }

    /// A lease must outlive the round trip that brings it.
    fn life(&self, wanted: Nanos) -> Nanos {
        wanted.max(2 * self.status.round_trip.load(Relaxed) + 2 * MILLISECOND)
    }

    fn send(
        self: &Arc<Self>,
        digest: Arc<str>,
        terms: Terms,
        wish: Wish,
        then: impl FnOnce(&Arc<Self>, Option<Reply>, Timestamp) + Send + Sync + 'static,
    ) {
        let (shared, sent) = (Arc::clone(self), self.timeline.now());
        let on_reply = Box::new(move |reply: Option<Reply>| {
            let now = shared.timeline.now();
            if reply.is_some() {
                shared.status.round_trip.store(now - sent, Relaxed);
            }
            then(&shared, reply, now);
        });
        self.status.fetches.fetch_add(1, Relaxed);
        let Wish { least, needed, extra, until } = wish;
        let life = Duration::from_nanos(until - sent);
        self.link.send(Order {
            digest,
            terms,
            least: least.into(),
            needed,
            extra,
            life,
            on_reply: Some(on_reply),
        });
    }

    /// Sends the order that the lease wishes for, and goes on while calls are left waiting.
    fn order<S: Divisible>(
        self: &Arc<Self>,
        handle: &Handle<S>,
        whole: S,
        terms: Terms,
        now: Timestamp,
    ) {
        let (life, largest) = whole.lease();
        let mut holding = handle.lock();
        let Some(digest) = holding.digest.clone() else { return };
        let Some(wish) = holding.lease.wish(now, self.life(life), largest) else { return };
        drop(holding);
        let handle = Arc::clone(handle);
        self.send(digest, terms, wish, move |shared, reply, now| {
            let answers = handle.lock().lease.receive(wish, reply, now);
            answers.into_iter().for_each(|(ticket, answer)| ticket.resolve(answer));
            if reply.is_some() && handle.lock().lease.has_waiters() {
                shared.order(&handle, whole, terms, now);
            }
        });
    }
}

impl<S: Divisible> ClusterLimiter<S> {
    /// The whole cluster's limits for this key, and this node's share of them.
    fn limits(&self, key: u64, cost: u32) -> (S, S) {
        let (written, nodes) = (self.limits.for_key(key), self.shared.status.nodes());
        if self.shared.per_node {
            (written.scale(nodes, 1, 1), *written)
        } else {
            (*written, written.scale(1, nodes, cost.max(1)))
        }
    }

    fn with<R>(&self, ask: &Ask<'_>, act: impl FnOnce(&Handle<S>) -> R) -> R {
        self.table.with(ask.key, ask.now, self, |handle| act(handle))
    }

    fn find_source(
        &self,
        holding: &mut Holding<S>,
        (whole, share): (S, S),
        ask: &Ask<'_>,
    ) -> Result<(Nanos, Source), Denial> {
        if holding.leased_under.replace(whole) != Some(whole) {
            holding.lease.forget();
        }
        let answer = ask.terms.answer;
        match answer {
            Some(Answer::Tokens(until)) if ask.now < until => return Ok((0, Source::Prepaid)),
            Some(Answer::Slot(due)) => return Ok((due - ask.now, Source::Prepaid)),
            _ => {}
        }
        // What an empty budget would refuse, the store would too.
        if answer.is_some() || ask.cost != 1 || !holding.lease.covers(1, ask.now) {
            whole.check(&mut S::State::default(), ask)?;
        }
        if holding.lease.covers(ask.cost, ask.now) {
            return Ok((0, Source::Stock));
        }
        let known_wait = holding.lease.refused_for(ask.cost, ask.now);
        if self.shared.status.is_down() || matches!(answer, Some(Answer::Failed)) {
            return match (self.shared.on_outage, known_wait) {
                (OnOutage::Allow, _) => Ok((0, Source::Prepaid)),
                (OnOutage::Refuse, _) => Err(Denial::Refuse(Reason::Outage, Retry::Unknown)),
                (OnOutage::Share, Some(wait)) => {
                    Err(Denial::Refuse(Reason::Rate, Retry::After(wait)))
                }
                (OnOutage::Share, None) => {
                    share.check(&mut holding.fallback, ask).map(|wait| (wait, Source::Fallback))
                }
            };
        }
        match (whole.as_queue(), answer, known_wait) {
            (Some(queue), ..) => {
                let next_slot =
                    if let Some(Answer::Busy(at)) = answer { at } else { holding.lease.next_slot };
                queue
                    .judge(next_slot - ask.now, ask)?
                    .map_or(Ok((0, Source::Prepaid)), |wait| Err(Denial::Dry(wait)))
            }
            (None, Some(Answer::Spent(wait)), _) | (None, _, Some(wait)) => {
                Err(Denial::Refuse(Reason::Rate, Retry::After(wait)))
            }
            (None, ..) => Err(Denial::Dry(0)),
        }
    }
}

impl<S: Divisible> Retention<Handle<S>> for ClusterLimiter<S> {
    fn max_keys(&self) -> usize {
        self.limits.max_keys
    }

    fn is_idle(&self, key: u64, handle: &Handle<S>, now: Timestamp) -> bool {
        let holding = handle.lock();
        Arc::strong_count(handle) == 1
            && holding.lease.is_idle(now)
            && self.limits(key, 1).1.is_idle(&holding.fallback, now)
    }

    fn is_pinned(&self, handle: &Handle<S>) -> bool {
        handle.lock().lease.is_busy()
    }
}

impl<S: Divisible> Limiter for ClusterLimiter<S> {
    fn check(&self, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        self.with(ask, |handle| {
            self.find_source(&mut handle.lock(), self.limits(ask.key, ask.cost), ask)
        })
        .map(|(wait, _)| wait)
    }

    fn take(&self, ask: &Ask<'_>) -> Result<Grant, Denial> {
        let (whole, share) = self.limits(ask.key, ask.cost);
        let (life, largest) = whole.lease();
        let (grant, refill) = self.with(ask, |handle| {
            let holding = &mut *handle.lock();
            let (wait, source) = self.find_source(holding, (whole, share), ask)?;
            if let Source::Stock = source {
                holding.lease.spend(ask.cost, ask.now);
            }
            holding.lease.note_use(ask.cost, ask.now, life);
            let runs_low =
                !self.shared.status.is_down() && holding.lease.runs_low(ask.now, life, largest);
            Ok((
                Grant { wait, ticket: share.commit(&mut holding.fallback, ask) },
                runs_low.then(|| Arc::clone(handle)),
            ))
        })?;
        if let Some(handle) = refill {
            self.shared.order(&handle, whole, whole.terms(ask), ask.now);
        }
        Ok(grant)
    }

    /// Tokens from the store are not given back: wasting one is safe, and a refund might not be.
    fn undo(&self, ask: &Ask<'_>, ticket: Timestamp) {
        self.with(ask, |handle| {
            self.limits(ask.key, ask.cost).1.undo(&mut handle.lock().fallback, ask, ticket)
        });
    }

    fn fetch(&self, ask: &Ask<'_>, key: &dyn Fn() -> Vec<u8>) -> Option<Arc<Ticket>> {
        let (whole, ticket) = (self.limits(ask.key, ask.cost).0, Arc::new(Ticket::default()));
        let handle = self.with(ask, Arc::clone);
        let known = handle.lock().digest.clone();
        let digest = known.unwrap_or_else(|| self.shared.link.digest(&self.shared.rule, &key()));
        let mut holding = handle.lock();
        (holding.digest, holding.leased_under) = (Some(Arc::clone(&digest)), Some(whole));
        if whole.as_queue().is_none() {
            holding.lease.wait(ask.cost, Arc::clone(&ticket));
            drop(holding);
            self.shared.order(&handle, whole, whole.terms(ask), ask.now);
            return Some(ticket);
        }
        drop(holding);
        let (waiting, wish) = (
            Arc::clone(&ticket),
            Wish { least: ask.cost, needed: ask.cost.into(), extra: 0, until: ask.now },
        );
        self.shared.send(digest, whole.terms(ask), wish, move |_, reply, now| {
            waiting.resolve(reply.map_or(Answer::Failed, |reply| {
                let slot = now + nanos(reply.wait);
                handle.lock().lease.next_slot = slot;
                if reply.granted > 0 { Answer::Slot(slot) } else { Answer::Busy(slot) }
            }));
        });
        Some(ticket)
    }

    fn tidy(&self, now: Timestamp) {
        self.table.tidy(now, self);
    }

    fn census(&self, _: Timestamp) -> Census {
        Census { keys: self.table.len(), breaker: None }
    }
}
