//! What the engine sees of a rule: an algorithm, joined to its state.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;

use crate::breaker_state::BreakerState;
use crate::event::BudgetChange;
use crate::refusal::Balance;
use crate::strategy::{Change, Claim, Denial, Grant, Interest, Pending, Progress};
use crate::time::{Nanos, Timestamp};

/// A rule's state, of whatever type its store needs. It outlives reloads.
pub(crate) type AnyState = Option<Arc<dyn Any + Send + Sync>>;

/// The state that is there, if it has the right type, or else a new one in its place.
pub(crate) fn reuse<T: Default + Send + Sync + 'static>(state: &mut AnyState) -> Arc<T> {
    let typed = state.take().and_then(|existing| existing.downcast::<T>().ok()).unwrap_or_default();
    *state = Some(Arc::clone(&typed) as _);
    typed
}

/// How much of each call a gate of `[overload]` needs just now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alert {
    Asleep,
    Counting,
    /// It may refuse, and needs the call's client and runtime.
    Choosing,
}

/// See [`Algorithm`](crate::strategy::Algorithm) for the operations. Each is atomic.
#[allow(unused_variables)]
pub(crate) trait Limiter: Send + Sync {
    fn alert(&self) -> Alert {
        Alert::Counting
    }

    fn check(&self, claim: &Claim<'_>) -> Result<Nanos, Denial>;

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial>;

    /// Commits with no check, for traffic that a rule counts and does not limit.
    fn commit(&self, claim: &Claim<'_>) -> Timestamp {
        claim.now
    }

    fn undo(&self, claim: &Claim<'_>, ticket: Timestamp);

    fn observe(&self, claim: &Claim<'_>, ticket: Timestamp, progress: Progress) -> Interest {
        Interest::Nothing
    }

    fn turn(&self, claim: &Claim<'_>, ticket: Timestamp, waker: Option<&Waker>) -> Timestamp {
        Timestamp::NEVER
    }

    fn change(&self, claim: &Claim<'_>, change: Change) {}

    /// Ends the reservation of `claim.cost`. With no change, it is final as it is.
    fn settle(&self, claim: &Claim<'_>, ticket: Timestamp, change: Option<Change>) {
        change.into_iter().for_each(|change| self.change(claim, change));
    }

    fn size(&self, claim: &Claim<'_>) -> Option<u64> {
        None
    }

    /// The number of the plan that the key's last call was on.
    fn last_plan(&self, key: u64) -> u8 {
        0
    }

    fn balance(&self, claim: &Claim<'_>) -> Option<Balance> {
        None
    }

    /// Asks Redis, after a [`Denial::Fetch`]. `key` is in a spelling that all nodes agree on.
    fn fetch(&self, claim: &Claim<'_>, key: &[u8]) -> Option<Arc<Pending>> {
        None
    }

    /// Lets Redis hear of a [`commit`](Self::commit).
    fn introduce(&self, claim: &Claim<'_>, key: &[u8]) {}

    /// Changes a budget in Redis by hand, and asks for a reading of it.
    fn amend(
        &self,
        claim: &Claim<'_>,
        key: &[u8],
        change: Option<BudgetChange>,
    ) -> Option<Arc<Pending>> {
        None
    }

    /// For all its keys. A store of one budget has the claim's.
    fn reload(&self, claim: &Claim<'_>, is_in_force: bool) {}

    /// Forgets some idle keys.
    fn tidy(&self, now: Timestamp) {}

    fn keys(&self) -> usize {
        0
    }

    /// For a breaker: the worst state of any key.
    fn breaker_state(&self, now: Timestamp) -> Option<BreakerState> {
        None
    }
}

/// Told when a breaker changes state, with no lock held.
pub(crate) type Notify = Arc<dyn Fn(BreakerState) + Send + Sync>;

/// A rule's limits for each key.
#[derive(Clone)]
pub(super) struct Limits<A> {
    pub(super) usual: A,
    pub(super) overrides: Option<Arc<HashMap<u64, A>>>,
    /// By their numbers.
    pub(super) plans: Option<Arc<[Option<A>]>>,
    /// Each call is of the same limits, and what it takes is final.
    pub(super) suits_batches: bool,
    pub(super) max_keys: usize,
    pub(super) notify: Option<Notify>,
}

impl<A> Limits<A> {
    pub(super) fn new(usual: A) -> Self {
        Self { usual, overrides: None, plans: None, suits_batches: true, max_keys: 0, notify: None }
    }

    #[inline]
    fn overridden(&self, key: u64) -> Option<&A> {
        self.overrides.as_ref()?.get(&key)
    }

    #[inline]
    pub(super) fn on_plan(&self, key: u64, plan: u8) -> &A {
        let planned = || self.plans.as_ref()?.get(usize::from(plan))?.as_ref();
        self.overridden(key).or_else(planned).unwrap_or(&self.usual)
    }

    #[inline]
    pub(super) fn for_call(&self, claim: &Claim<'_>) -> &A {
        self.on_plan(claim.key, claim.plan)
    }

    /// Those that the key's next call could be under.
    pub(super) fn possible(&self, key: u64) -> impl Iterator<Item = &A> {
        let own = self.overridden(key);
        let plans = self.plans.iter().filter(move |_| own.is_none());
        std::iter::once(own.unwrap_or(&self.usual)).chain(plans.flat_map(|it| it.iter().flatten()))
    }
}
