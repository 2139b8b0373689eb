//! A rule whose budget is in Redis.
//!
//! Locks are taken in one order, table then state, and none is held while an order is sent or a
//! call is woken.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::divisible::Divisible;
use super::lease::{Demand, Lease};
use super::link::{Link, Order, Reply, Status, Terms};
use crate::refusal::{Reason, Retry};
use crate::rule::OnOutage;
use crate::store::limiter::{AnyState, Limiter, Limits, reuse};
use crate::store::pending::Pending;
use crate::store::table::{Retention, Table};
use crate::strategy::{Answer, Claim, Denial, Grant};
use crate::sync::Mutex;
use crate::time::{MILLISECOND, Nanos, Timestamp, nanos};
use crate::timeline::Timeline;

/// What all of one rule's keys have in common.
pub(crate) struct ClusterRule {
    pub(crate) id: Arc<str>,
    pub(crate) link: Arc<dyn Link>,
    pub(crate) status: Arc<Status>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) on_outage: OnOutage,
    pub(crate) per_node: bool,
}

struct KeyState<A: Divisible> {
    lease: Lease,
    digest: Option<Arc<str>>,
    /// The limits that the lease was got under.
    leased_under: Option<A>,
    /// Counts this node's admissions all along, so that an outage does not start with a new budget.
    fallback: A::State,
}

type Handle<A> = Arc<Mutex<KeyState<A>>>;

impl<A: Divisible> Default for KeyState<A> {
    fn default() -> Self {
        let (lease, digest, leased_under, fallback) = Default::default();
        Self { lease, digest, leased_under, fallback }
    }
}

struct ClusterLimiter<A: Divisible> {
    limits: Limits<A>,
    rule: Arc<ClusterRule>,
    table: Arc<Table<Handle<A>>>,
}

/// Where an admission comes from.
enum Source {
    Lease,
    /// Paid for already, or free.
    Prepaid,
    Fallback,
}

impl ClusterRule {
    pub(in crate::store) fn limiter<A: Divisible>(
        self: &Arc<Self>,
        limits: &Limits<A>,
        state: &mut AnyState,
    ) -> Box<dyn Limiter> {
        let (limits, rule) = (limits.clone(), Arc::clone(self));
        Box::new(ClusterLimiter { limits, rule, table: reuse(state) })
    }

    /// A lease must outlive the round trip that brings it.
    fn life(&self, wanted: Nanos) -> Nanos {
        wanted.max(2 * self.status.round_trip.load(Relaxed) + 2 * MILLISECOND)
    }

    fn send(
        self: &Arc<Self>,
        digest: Arc<str>,
        terms: Terms,
        demand: Demand,
        then: impl FnOnce(&Arc<Self>, Option<Reply>, Timestamp) + Send + Sync + 'static,
    ) {
        let (rule, sent) = (Arc::clone(self), self.timeline.now());
        let on_reply = Box::new(move |reply: Option<Reply>| {
            let now = rule.timeline.now();
            if reply.is_some() {
                rule.status.round_trip.store(now - sent, Relaxed);
            }
            then(&rule, reply, now);
        });
        self.status.fetches.fetch_add(1, Relaxed);
        let Demand { least, needed, extra, until } = demand;
        let life = Duration::from_nanos(until - sent);
        let (least, on_reply) = (least.into(), Some(on_reply as _));
        self.link.send(Order { digest, terms, least, needed, extra, life, on_reply });
    }

    /// Sends the order that the lease calls for, and goes on while calls are left waiting.
    fn order<A: Divisible>(
        self: &Arc<Self>,
        handle: &Handle<A>,
        whole: A,
        terms: Terms,
        now: Timestamp,
    ) {
        let (life, largest) = whole.lease();
        let mut state = handle.lock();
        let Some(digest) = state.digest.clone() else { return };
        let Some(demand) = state.lease.demand(now, self.life(life), largest) else { return };
        drop(state);
        let handle = Arc::clone(handle);
        self.send(digest, terms, demand, move |rule, reply, now| {
            let answers = handle.lock().lease.receive(demand, reply, now);
            answers.into_iter().for_each(|(call, answer)| call.resolve(answer));
            if reply.is_some() && handle.lock().lease.has_waiters() {
                rule.order(&handle, whole, terms, now);
            }
        });
    }
}

impl<A: Divisible> ClusterLimiter<A> {
    /// The whole cluster's limits for this key, and this node's share of them.
    fn limits(&self, key: u64, cost: u32) -> (A, A) {
        let (written, nodes) = (self.limits.on_plan(key, 0), self.rule.status.nodes());
        if self.rule.per_node {
            (written.scale(nodes, 1, 1), *written)
        } else {
            (*written, written.scale(1, nodes, cost.max(1)))
        }
    }

    fn with<R>(&self, claim: &Claim<'_>, act: impl FnOnce(&Handle<A>) -> R) -> R {
        self.table.with(claim.key, claim.now, self, |handle| act(handle))
    }

    fn find_source(
        &self,
        state: &mut KeyState<A>,
        (whole, share): (A, A),
        claim: &Claim<'_>,
    ) -> Result<(Nanos, Source), Denial> {
        if state.leased_under.replace(whole) != Some(whole) {
            state.lease.forget();
        }
        let answer = claim.answer;
        match answer {
            Some(Answer::Tokens(until)) if claim.now < until => return Ok((0, Source::Prepaid)),
            Some(Answer::Turn(due)) => return Ok((due - claim.now, Source::Prepaid)),
            _ => {}
        }
        // What an empty budget would refuse, Redis would too.
        if answer.is_some() || claim.cost != 1 || !state.lease.covers(1, claim.now) {
            whole.check(&mut A::State::default(), claim)?;
        }
        if state.lease.covers(claim.cost, claim.now) {
            return Ok((0, Source::Lease));
        }
        let known_wait = state.lease.refused_for(claim.cost, claim.now);
        if self.rule.status.is_down() || matches!(answer, Some(Answer::Failed)) {
            return match (self.rule.on_outage, known_wait) {
                (OnOutage::Allow, _) => Ok((0, Source::Prepaid)),
                (OnOutage::Refuse, _) => Err(Denial::Refuse(Reason::Outage, Retry::Unknown)),
                (OnOutage::Share, Some(wait)) => {
                    Err(Denial::Refuse(Reason::Rate, Retry::After(wait)))
                }
                (OnOutage::Share, None) => {
                    share.check(&mut state.fallback, claim).map(|wait| (wait, Source::Fallback))
                }
            };
        }
        match (whole.as_queue(), answer, known_wait) {
            (Some(queue), ..) => {
                let next_turn =
                    if let Some(Answer::Full(at)) = answer { at } else { state.lease.next_turn };
                queue
                    .judge(next_turn - claim.now, claim, 0)?
                    .map_or(Ok((0, Source::Prepaid)), |wait| Err(Denial::Fetch(wait)))
            }
            (None, Some(Answer::Spent(wait)), _) | (None, _, Some(wait)) => {
                Err(Denial::Refuse(Reason::Rate, Retry::After(wait)))
            }
            (None, ..) => Err(Denial::Fetch(0)),
        }
    }
}

impl<A: Divisible> Retention<Handle<A>> for ClusterLimiter<A> {
    fn max_keys(&self) -> usize {
        self.limits.max_keys
    }

    fn is_idle(&self, key: u64, handle: &Handle<A>, now: Timestamp) -> bool {
        let state = handle.lock();
        Arc::strong_count(handle) == 1
            && state.lease.is_idle(now)
            && self.limits(key, 1).1.is_idle(&state.fallback, now)
    }

    fn is_pinned(&self, handle: &Handle<A>) -> bool {
        handle.lock().lease.is_busy()
    }
}

impl<A: Divisible> Limiter for ClusterLimiter<A> {
    fn check(&self, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        self.with(claim, |handle| {
            self.find_source(&mut handle.lock(), self.limits(claim.key, claim.cost), claim)
        })
        .map(|(wait, _)| wait)
    }

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let (whole, share) = self.limits(claim.key, claim.cost);
        let (life, largest) = whole.lease();
        let (grant, refill) = self.with(claim, |handle| {
            let state = &mut *handle.lock();
            let (wait, source) = self.find_source(state, (whole, share), claim)?;
            if let Source::Lease = source {
                state.lease.spend(claim.cost, claim.now);
            }
            state.lease.note_use(claim.cost, claim.now, life);
            let runs_low =
                !self.rule.status.is_down() && state.lease.runs_low(claim.now, life, largest);
            Ok((
                Grant { wait, ticket: share.commit(&mut state.fallback, claim) },
                runs_low.then(|| Arc::clone(handle)),
            ))
        })?;
        if let Some(handle) = refill {
            self.rule.order(&handle, whole, whole.terms(claim), claim.now);
        }
        Ok(grant)
    }

    /// Tokens from Redis are not given back: wasting one is safe, and a refund might not be.
    fn undo(&self, claim: &Claim<'_>, ticket: Timestamp) {
        self.with(claim, |handle| {
            self.limits(claim.key, claim.cost).1.undo(&mut handle.lock().fallback, claim, ticket)
        });
    }

    fn fetch(&self, claim: &Claim<'_>, key: &[u8]) -> Option<Arc<Pending>> {
        let (whole, pending) = (self.limits(claim.key, claim.cost).0, Arc::new(Pending::default()));
        let handle = self.with(claim, Arc::clone);
        let known = handle.lock().digest.clone();
        let digest = known.unwrap_or_else(|| self.rule.link.digest(&self.rule.id, key));
        let mut state = handle.lock();
        (state.digest, state.leased_under) = (Some(Arc::clone(&digest)), Some(whole));
        if whole.as_queue().is_none() {
            state.lease.wait(claim.cost, Arc::clone(&pending));
            drop(state);
            self.rule.order(&handle, whole, whole.terms(claim), claim.now);
            return Some(pending);
        }
        drop(state);
        let (waiting, demand) = (
            Arc::clone(&pending),
            Demand { least: claim.cost, needed: claim.cost.into(), extra: 0, until: claim.now },
        );
        self.rule.send(digest, whole.terms(claim), demand, move |_, reply, now| {
            waiting.resolve(reply.map_or(Answer::Failed, |reply| {
                let turn = now + nanos(reply.wait);
                handle.lock().lease.next_turn = turn;
                if reply.granted > 0 { Answer::Turn(turn) } else { Answer::Full(turn) }
            }));
        });
        Some(pending)
    }

    fn tidy(&self, now: Timestamp) {
        self.table.tidy(now, self);
    }

    fn keys(&self) -> usize {
        self.table.len()
    }
}
