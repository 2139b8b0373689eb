//! Which store each strategy gets.

use std::any::Any;
use std::sync::Arc;

use super::batched::Batched;
use super::cluster::{
    Budgets, ClusterLimiter, ClusterRule, Divisible, HeldPermits, Holding, Lease, NextTurn,
};
use super::limiter::{AnyState, Limiter, Limits, Notify};
use super::locked::{Keyed, Single, Stateless};
use crate::strategy::access::AccessLists;
use crate::strategy::breaker::circuit::CircuitBreaker;
use crate::strategy::bucket::{Bucket, TokenBucket};
use crate::strategy::concurrency::{Concurrency, Permits};
use crate::strategy::queue::{LeakyBucket, Queue};
use crate::strategy::quota::{CalendarQuota, Quota};
use crate::strategy::retries::RetryShare;
use crate::strategy::retry_after::Pause;
use crate::strategy::warm_up::Ramp;
use crate::strategy::window::{BUCKETS, KEYED_BUCKETS, SlidingWindow, Window};
use crate::strategy::{Algorithm, Commit, Interest, Strategy};
use crate::wall_clock::WallClock;

/// What a rule says about its state, besides its strategy.
#[derive(Default)]
pub(crate) struct Options<'a> {
    /// `None` for one budget.
    pub(crate) max_keys: Option<usize>,
    pub(crate) is_keyed: bool,
    pub(crate) is_shadow: bool,
    /// By the fingerprint of their key.
    pub(crate) overrides: Vec<(u64, &'a Strategy)>,
    /// By their numbers.
    pub(crate) plans: Vec<(u8, &'a Strategy)>,
    pub(crate) reserves: bool,
    pub(crate) wall: Arc<WallClock>,
    pub(crate) notify: Option<Notify>,
    pub(crate) cluster: Option<ClusterRule>,
}

type Make = Box<dyn Fn(&mut AnyState) -> Box<dyn Limiter> + Send + Sync>;
type Join<A> = fn(&Limits<A>, &mut AnyState) -> Box<dyn Limiter>;

/// Makes a rule's limiters, over new state or over what its predecessor left.
pub(crate) struct Factory {
    pub(crate) commit: Commit,
    pub(crate) interest: Interest,
    pub(crate) make: Make,
}

impl Factory {
    pub(crate) fn new(strategy: &Strategy, options: &Options<'_>) -> Self {
        match strategy {
            Strategy::Window(usual) => {
                let ramp = Ramp::new(usual.rate, usual.warm_up.as_ref());
                let buckets = if options.max_keys.is_some() { KEYED_BUCKETS } else { BUCKETS };
                let build =
                    |it: &Window| SlidingWindow::new(it.rate, it.buckets.unwrap_or(buckets), ramp);
                options.shareable::<_, Lease>(options.limits(usual, build), Batched::boxed)
            }
            Strategy::Bucket(usual) => {
                let ramp = Ramp::new(usual.rate, usual.warm_up.as_ref());
                let build = |it: &Bucket| TokenBucket::new(it.rate, it.size(), ramp);
                options.shareable::<_, Lease>(options.limits(usual, build), Single::boxed)
            }
            Strategy::Queue(usual) => {
                let ramp = Ramp::new(usual.rate, usual.warm_up.as_ref());
                let build = |it: &Queue| LeakyBucket::new(it, ramp, options.is_keyed);
                options.shareable::<_, NextTurn>(options.limits(usual, build), Single::boxed)
            }
            Strategy::Quota(usual) => {
                let build = |it: &Quota| CalendarQuota::new(it, &options.wall);
                options.shareable::<_, Lease>(options.limits(usual, build), Single::boxed)
            }
            Strategy::Concurrency(usual) => {
                let build =
                    |it: &Concurrency| Permits::new(it, options.is_keyed, options.is_shadow);
                options.shareable::<_, HeldPermits>(options.limits(usual, build), Single::boxed)
            }
            Strategy::Breaker(usual) => {
                options.local(options.limits(usual, CircuitBreaker::new), Single::boxed)
            }
            Strategy::Access(access) => Self::stateless(AccessLists::new(access)),
            Strategy::RetryAfter(usual) => {
                options.local(options.limits(usual, Pause::new), Single::boxed)
            }
            Strategy::Retries(retries) => Self::single(RetryShare::new(retries)),
        }
    }

    pub(crate) fn single<A: Algorithm>(algorithm: A) -> Self {
        Self::joining(Limits::new(algorithm), Single::boxed)
    }

    pub(crate) fn stateless<A: Algorithm<State = ()>>(algorithm: A) -> Self {
        Self::joining(Limits::new(algorithm), Stateless::boxed)
    }

    fn joining<A: Algorithm>(
        limits: Limits<A>,
        join: impl Fn(&Limits<A>, &mut AnyState) -> Box<dyn Limiter> + Send + Sync + 'static,
    ) -> Self {
        let make = Box::new(move |state: &mut AnyState| join(&limits, state));
        Self { commit: A::COMMIT, interest: A::INTEREST, make }
    }
}

impl Options<'_> {
    /// An override or a plan has the same strategy as its rule, so it is built the same way.
    fn limits<D: Any, A>(&self, usual: &D, build: impl Fn(&D) -> A) -> Limits<A> {
        let other =
            |strategy: &Strategy| (strategy.definition() as &dyn Any).downcast_ref().map(&build);
        let overrides = self.overrides.iter().filter_map(|(key, it)| Some((*key, other(it)?)));
        let plan = |number| other(self.plans.iter().find(|plan| plan.0 == number)?.1);
        let last_plan = self.plans.iter().map(|(number, _)| *number).max();
        Limits {
            plans: last_plan.map(|last| (0..=last).map(plan).collect()),
            suits_batches: last_plan.is_none() && !self.reserves,
            overrides: (!self.overrides.is_empty()).then(|| Arc::new(overrides.collect())),
            max_keys: self.max_keys.unwrap_or(usize::MAX),
            notify: self.notify.clone(),
            usual: build(usual),
        }
    }

    fn local<A: Algorithm>(&self, limits: Limits<A>, single: Join<A>) -> Factory {
        Factory::joining(limits, if self.max_keys.is_some() { Keyed::boxed } else { single })
    }

    fn shareable<A: Divisible, H: Holding<A>>(
        &self,
        limits: Limits<A>,
        single: Join<A>,
    ) -> Factory {
        let Some(rule) = self.cluster.clone() else { return self.local(limits, single) };
        let budgets = Budgets::new(rule, limits);
        let make =
            Box::new(move |state: &mut AnyState| ClusterLimiter::<A, H>::boxed(&budgets, state));
        Factory { commit: A::COMMIT, interest: A::INTEREST, make }
    }
}
