//! An algorithm with its state behind a lock: one state, one for each key, or none.
//!
//! Invariant: `take` checks and commits under one lock, so threads never overshoot.

use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::limiter::{AnyState, Limiter, Limits, reuse};
use super::table::{Retention, Table};
use crate::breaker_state::BreakerState;
use crate::refusal::Balance;
use crate::strategy::{Algorithm, Change, Claim, Denial, Grant, Interest, Progress};
use crate::sync::Mutex;
use crate::time::{Nanos, Timestamp};

/// One budget.
pub(super) type Single<A> = Locked<A, CachePadded<Mutex<<A as Algorithm>::State>>>;
/// A budget for each key.
pub(super) type Keyed<A> = Locked<A, Table<<A as Algorithm>::State>>;
/// For an algorithm that remembers nothing, and so needs no lock.
pub(super) type Stateless<A> = Locked<A, ()>;

#[allow(unused_variables)]
pub(super) trait Store<A: Algorithm>: Default + Send + Sync + 'static {
    fn with<R>(&self, of: &Limits<A>, on: &Claim<'_>, act: impl FnOnce(&mut A::State) -> R) -> R;

    /// `visit` gets each key, its last plan and its state. One budget has `only_key`.
    fn for_each(&self, only_key: u64, visit: impl FnMut(u64, u8, &mut A::State)) {}

    fn tidy(&self, limits: &Limits<A>, now: Timestamp) {}

    fn keys(&self) -> usize {
        0
    }

    fn last_plan(&self, key: u64) -> u8 {
        0
    }
}

impl<A: Algorithm<State = ()>> Store<A> for () {
    fn with<R>(&self, _: &Limits<A>, _: &Claim<'_>, act: impl FnOnce(&mut ()) -> R) -> R {
        act(&mut ())
    }
}

impl<A: Algorithm> Store<A> for CachePadded<Mutex<A::State>> {
    fn with<R>(&self, _: &Limits<A>, _: &Claim<'_>, act: impl FnOnce(&mut A::State) -> R) -> R {
        act(&mut self.lock())
    }

    fn for_each(&self, only_key: u64, mut visit: impl FnMut(u64, u8, &mut A::State)) {
        visit(only_key, 0, &mut self.lock());
    }
}

impl<A: Algorithm> Store<A> for Table<A::State> {
    fn with<R>(&self, of: &Limits<A>, on: &Claim<'_>, act: impl FnOnce(&mut A::State) -> R) -> R {
        self.with_tag(on.key, on.plan, on.now, of, act)
    }

    fn for_each(&self, _: u64, visit: impl FnMut(u64, u8, &mut A::State)) {
        self.for_each(visit);
    }

    fn tidy(&self, limits: &Limits<A>, now: Timestamp) {
        self.tidy(now, limits);
    }

    fn keys(&self) -> usize {
        self.len()
    }

    fn last_plan(&self, key: u64) -> u8 {
        self.tag(key)
    }
}

impl<A: Algorithm> Retention<A::State> for Limits<A> {
    fn max_keys(&self) -> usize {
        self.max_keys
    }

    fn is_idle(&self, key: u64, state: &A::State, now: Timestamp) -> bool {
        self.possible(key).all(|limits| limits.is_idle(state, now))
    }

    fn is_pinned(&self, state: &A::State) -> bool {
        A::is_pinned(state)
    }
}

pub(super) struct Locked<A, S> {
    limits: Limits<A>,
    store: Arc<S>,
}

impl<A: Algorithm, S: Store<A>> Locked<A, S> {
    pub(super) fn boxed(limits: &Limits<A>, state: &mut AnyState) -> Box<dyn Limiter> {
        Box::new(Self { limits: limits.clone(), store: reuse(state) })
    }

    #[inline]
    fn with<R>(&self, claim: &Claim<'_>, act: impl FnOnce(&A, &mut A::State) -> R) -> R {
        let algorithm = self.limits.for_call(claim);
        let (result, change, woken) = self.store.with(&self.limits, claim, |state| {
            let before = algorithm.breaker_state(state, None);
            let result = act(algorithm, state);
            let change =
                algorithm.breaker_state(state, None).filter(|after| Some(*after) != before);
            (result, change, A::take_woken(state))
        });
        woken.into_iter().for_each(Waker::wake);
        if let (Some(state), Some(notify)) = (change, &self.limits.notify) {
            notify(state);
        }
        result
    }
}

impl<A: Algorithm, S: Store<A>> Limiter for Locked<A, S> {
    fn check(&self, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        self.with(claim, |algorithm, state| algorithm.check(state, claim))
    }

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial> {
        self.with(claim, |algorithm, state| algorithm.take(state, claim))
    }

    fn commit(&self, claim: &Claim<'_>) -> Timestamp {
        self.with(claim, |algorithm, state| algorithm.commit(state, claim))
    }

    fn undo(&self, claim: &Claim<'_>, ticket: Timestamp) {
        self.with(claim, |algorithm, state| algorithm.undo(state, claim, ticket));
    }

    fn observe(&self, claim: &Claim<'_>, ticket: Timestamp, progress: Progress) -> Interest {
        self.with(claim, |algorithm, state| algorithm.observe(state, claim, ticket, progress))
    }

    fn turn(&self, claim: &Claim<'_>, ticket: Timestamp, waker: Option<&Waker>) -> Timestamp {
        self.with(claim, |algorithm, state| algorithm.turn(state, claim.now, ticket, waker))
    }

    fn change(&self, claim: &Claim<'_>, change: Change) {
        self.with(claim, |algorithm, state| algorithm.change(state, claim, change));
    }

    fn size(&self, claim: &Claim<'_>) -> Option<u64> {
        self.limits.for_call(claim).size()
    }

    fn last_plan(&self, key: u64) -> u8 {
        self.store.last_plan(key)
    }

    fn balance(&self, claim: &Claim<'_>) -> Option<Balance> {
        self.with(claim, |algorithm, state| algorithm.balance(state, claim))
    }

    fn reload(&self, claim: &Claim<'_>, is_in_force: bool) {
        let mut woken = Vec::new();
        self.store.for_each(claim.key, |key, plan, state| {
            self.limits.on_plan(key, plan).reload(state, claim.now, is_in_force);
            woken.append(&mut A::take_woken(state));
        });
        woken.into_iter().for_each(Waker::wake);
    }

    fn tidy(&self, now: Timestamp) {
        self.store.tidy(&self.limits, now);
    }

    fn keys(&self) -> usize {
        self.store.keys()
    }

    fn breaker_state(&self, now: Timestamp) -> Option<BreakerState> {
        let read = |state: &A::State| self.limits.usual.breaker_state(state, Some(now));
        let mut worst = Some(read(&A::State::default())?);
        self.store.for_each(0, |_, _, state| worst = worst.max(read(state)));
        worst
    }
}
