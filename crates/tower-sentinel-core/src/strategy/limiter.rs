//! A strategy with its state behind a lock.
//!
//! Invariant: `take` checks and commits under one lock, so threads never overshoot.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;

use super::budget::Till;
use super::{Ask, Balance, Circumstances, Denial, Grant, Interest, Progress, Strategy};
use crate::cluster::Ticket;
use crate::event::BreakerState;
use crate::refusal::Retry;
use crate::sync::{AtomicUsize, Mutex};
use crate::table::{Retention, Table};
use crate::time::{Nanos, Timestamp};

/// A rule's state, of whatever type its strategy needs. It outlives reloads.
pub(crate) type AnyStore = Option<Arc<dyn Any + Send + Sync>>;

/// The store that is there, if it has the right type, or else a new one in its place.
pub(crate) fn reuse<T: Default + Send + Sync + 'static>(store: &mut AnyStore) -> Arc<T> {
    let typed = store.take().and_then(|existing| existing.downcast::<T>().ok()).unwrap_or_default();
    *store = Some(Arc::clone(&typed) as _);
    typed
}

/// Told when a breaker changes state, with no lock held.
pub(crate) type Notify = Arc<dyn Fn(BreakerState) + Send + Sync>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub(crate) keys: usize,
    pub(crate) breaker: Option<BreakerState>,
}

/// What the engine sees of any rule. See [`Strategy`] for the operations.
#[allow(unused_variables)]
pub(crate) trait Limiter: Send + Sync {
    fn check(&self, ask: &Ask<'_>) -> Result<Nanos, Denial>;

    fn take(&self, ask: &Ask<'_>) -> Result<Grant, Denial> {
        self.check(ask).map(|wait| Grant { wait, ticket: ask.now })
    }

    /// `take` for a rate with no options, all in registers.
    fn take_plainly(&self, now: Timestamp, key: u64, cost: u32, thread: u32) -> Result<(), Retry> {
        match self.take(&Ask { now, key, cost, thread, terms: &Circumstances::PLAIN }) {
            Ok(_) => Ok(()),
            Err(Denial::Refuse(_, retry)) => Err(retry),
            Err(Denial::Dry(_)) => Err(Retry::Unknown),
        }
    }

    /// A quicker way than `take`, for one thread's calls with this key.
    fn till(&self, thread: u32, key: u64) -> Option<Till> {
        None
    }

    /// Commits with no check, for traffic that a rule counts and does not limit.
    fn tally(&self, ask: &Ask<'_>) -> Timestamp {
        ask.now
    }

    fn undo(&self, ask: &Ask<'_>, ticket: Timestamp) {}

    fn observe(&self, ask: &Ask<'_>, ticket: Timestamp, progress: &Progress) -> Interest {
        Interest::Done
    }

    fn balance(&self, ask: &Ask<'_>) -> Option<Balance> {
        None
    }

    /// Asks Redis, after a [`Denial::Dry`]. `key` gives a spelling that all nodes agree on.
    fn fetch(&self, ask: &Ask<'_>, key: &dyn Fn() -> Vec<u8>) -> Option<Arc<Ticket>> {
        None
    }

    fn tidy(&self, now: Timestamp) {}

    fn census(&self, now: Timestamp) -> Census {
        Census::default()
    }
}

/// A rule's limits for each key.
#[derive(Clone)]
pub(crate) struct Limits<S> {
    pub(crate) usual: S,
    pub(crate) overrides: Option<Arc<HashMap<u64, S>>>,
    pub(crate) max_keys: usize,
    pub(crate) notify: Option<Notify>,
}

impl<S> Limits<S> {
    pub(crate) fn new(usual: S) -> Self {
        Self { usual, overrides: None, max_keys: 0, notify: None }
    }

    #[inline(always)]
    pub(crate) fn for_key(&self, key: u64) -> &S {
        self.overrides.as_ref().and_then(|overrides| overrides.get(&key)).unwrap_or(&self.usual)
    }
}

impl<S: Strategy> Retention<S::State> for Limits<S> {
    fn max_keys(&self) -> usize {
        self.max_keys
    }

    fn is_idle(&self, key: u64, state: &S::State, now: Timestamp) -> bool {
        self.for_key(key).is_idle(state, now)
    }

    fn is_pinned(&self, state: &S::State) -> bool {
        S::is_pinned(state)
    }
}

/// Where a strategy's state is kept.
pub(crate) trait Store<S: Strategy>: Default + Send + Sync + 'static {
    fn with<R>(
        &self,
        limits: &Limits<S>,
        ask: &Ask<'_>,
        use_state: impl FnOnce(&mut S::State) -> R,
    ) -> R;
    fn for_each(&self, visit: impl FnMut(&S::State));
    fn tidy(&self, limits: &Limits<S>, now: Timestamp);
    fn keys(&self) -> usize;
}

impl<S: Strategy> Store<S> for CachePadded<Mutex<S::State>> {
    #[inline(always)]
    fn with<R>(&self, _: &Limits<S>, _: &Ask<'_>, use_state: impl FnOnce(&mut S::State) -> R) -> R {
        use_state(&mut self.lock())
    }

    fn for_each(&self, mut visit: impl FnMut(&S::State)) {
        visit(&self.lock());
    }

    fn tidy(&self, _: &Limits<S>, _: Timestamp) {}

    fn keys(&self) -> usize {
        0
    }
}

impl<S: Strategy> Store<S> for Table<S::State> {
    #[inline(always)]
    fn with<R>(
        &self,
        limits: &Limits<S>,
        ask: &Ask<'_>,
        use_state: impl FnOnce(&mut S::State) -> R,
    ) -> R {
        self.with(ask.key, ask.now, limits, use_state)
    }

    fn for_each(&self, visit: impl FnMut(&S::State)) {
        self.for_each(visit);
    }

    fn tidy(&self, limits: &Limits<S>, now: Timestamp) {
        self.tidy(now, limits);
    }

    fn keys(&self) -> usize {
        self.len()
    }
}

#[derive(Default)]
struct Kept<T> {
    store: T,
    /// Changed under a breaker's lock, and never less than the breakers that are not closed. At 0,
    /// calls need no lock: a closed breaker admits all, and counts a call only once it is answered.
    tripped: AtomicUsize,
}

pub(crate) struct Locked<S, T> {
    limits: Limits<S>,
    kept: Arc<Kept<T>>,
}

/// One budget.
pub(crate) type Single<S> = Locked<S, CachePadded<Mutex<<S as Strategy>::State>>>;
/// A budget for each key.
pub(crate) type Keyed<S> = Locked<S, Table<<S as Strategy>::State>>;

impl<S: Strategy, T: Store<S>> Locked<S, T> {
    pub(crate) fn boxed(limits: &Limits<S>, store: &mut AnyStore) -> Box<dyn Limiter> {
        Box::new(Self { limits: limits.clone(), kept: reuse(store) })
    }

    #[inline(always)]
    fn is_closed_breaker(&self) -> bool {
        S::IS_BREAKER && self.kept.tripped.load(Relaxed) == 0
    }

    #[inline(always)]
    fn with<R>(&self, ask: &Ask<'_>, act: impl FnOnce(&S, &mut S::State) -> R) -> R {
        let strategy = self.limits.for_key(ask.key);
        if !S::IS_BREAKER {
            return self.kept.store.with(
                &self.limits,
                ask,
                #[inline(always)]
                |state| act(strategy, state),
            );
        }
        let (result, change) = self.kept.store.with(&self.limits, ask, |state| {
            let before = strategy.breaker_state(state, None);
            let result = act(strategy, state);
            let change = Some(strategy.breaker_state(state, None)).filter(|after| *after != before);
            match (before, change) {
                (BreakerState::Closed, Some(_)) => _ = self.kept.tripped.fetch_add(1, Relaxed),
                (_, Some(BreakerState::Closed)) => _ = self.kept.tripped.fetch_sub(1, Relaxed),
                _ => {}
            }
            (result, change)
        });
        if let (Some(state), Some(notify)) = (change, &self.limits.notify) {
            notify(state);
        }
        result
    }
}

impl<S: Strategy, T: Store<S>> Limiter for Locked<S, T> {
    fn check(&self, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        if self.is_closed_breaker() {
            return Ok(0);
        }
        self.with(ask, |strategy, state| strategy.check(state, ask))
    }

    #[inline(always)]
    fn take(&self, ask: &Ask<'_>) -> Result<Grant, Denial> {
        if self.is_closed_breaker() {
            return Ok(Grant { wait: 0, ticket: ask.now });
        }
        self.with(
            ask,
            #[inline(always)]
            |strategy, state| strategy.take(state, ask),
        )
    }

    fn tally(&self, ask: &Ask<'_>) -> Timestamp {
        self.with(ask, |strategy, state| strategy.commit(state, ask))
    }

    fn undo(&self, ask: &Ask<'_>, ticket: Timestamp) {
        self.with(ask, |strategy, state| strategy.undo(state, ask, ticket));
    }

    fn observe(&self, ask: &Ask<'_>, ticket: Timestamp, progress: &Progress) -> Interest {
        if !S::MINDS_HEADS && matches!(progress, Progress::Answered { .. }) {
            return Interest::Watching;
        }
        self.with(ask, |strategy, state| strategy.observe(state, ask, ticket, *progress))
    }

    fn balance(&self, ask: &Ask<'_>) -> Option<Balance> {
        self.with(ask, |strategy, state| strategy.balance(state, ask))
    }

    fn tidy(&self, now: Timestamp) {
        self.kept.store.tidy(&self.limits, now);
    }

    fn census(&self, now: Timestamp) -> Census {
        let breaker = S::IS_BREAKER.then(|| {
            let mut worst = BreakerState::Closed;
            self.kept.store.for_each(|state| {
                worst = worst.max(self.limits.usual.breaker_state(state, Some(now)))
            });
            worst
        });
        Census { keys: self.kept.store.keys(), breaker }
    }
}
