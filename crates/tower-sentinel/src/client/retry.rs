//! A retry budget for `tower::retry`.

use std::sync::Arc;

use futures_util::FutureExt;
use tower::retry::Policy;
use tower::retry::budget::Budget;
use tower_sentinel_core::BudgetError;
use tower_sentinel_core::rule::{Pattern, ValidRule, hint};

use crate::handle::Sentinel;

impl Sentinel {
    /// The budget of the `retries` rule whose `resource` is this name.
    ///
    /// # Errors
    ///
    /// If there is no such rule now. If a reload removes it later, retries are no longer limited.
    pub fn retry_budget(&self, resource: &str) -> Result<RetryBudget, BudgetError> {
        fn name(rule: &Arc<ValidRule>) -> Option<&str> {
            if let Pattern::Name(name) = &rule.pattern { Some(name) } else { None }
        }
        let set = self.0.engine.rules();
        let (budgets, mut others) = (
            || set.rules.iter().filter(|rule| rule.retries.is_some()).filter_map(name),
            set.rules.iter().filter(|rule| rule.retries.is_none()).filter_map(name),
        );
        if !budgets().any(|name| name == resource) {
            let hint = hint(resource, budgets());
            let problem = format!("no `retries` rule has resource = {resource:?}{hint}");
            return Err(BudgetError::UnknownRule(problem));
        }
        if others.any(|name| name == resource) {
            let problem = format!(
                "another rule is on {resource:?} too; give `retries` a resource of its own"
            );
            return Err(BudgetError::Unsupported(problem));
        }
        Ok(RetryBudget { sentinel: self.clone(), resource: resource.into() })
    }
}

/// Allows retries as a share of first tries. [`limit`](Self::limit) a `tower::retry::Policy` with
/// it, or use it as a `tower::retry::budget::Budget` in one.
#[derive(Clone, Debug)]
pub struct RetryBudget {
    sentinel: Sentinel,
    resource: Arc<str>,
}

impl RetryBudget {
    /// A policy that retries where `policy` would, if the budget allows. If not, the caller gets the
    /// last try's result.
    pub fn limit<P>(self, policy: P) -> BudgetedPolicy<P> {
        BudgetedPolicy { policy, budget: self, has_tried: false }
    }

    fn enter(&self, cost: u32) -> bool {
        matches!(self.sentinel.enter(&self.resource).cost(cost).now_or_never(), Some(Ok(_)))
    }
}

impl Budget for RetryBudget {
    fn deposit(&self) {
        self.enter(0);
    }

    fn withdraw(&self) -> bool {
        self.enter(1)
    }
}

/// The policy of [`RetryBudget::limit`].
#[derive(Clone, Debug)]
pub struct BudgetedPolicy<P> {
    policy: P,
    budget: RetryBudget,
    /// Each request gets a clone of its own.
    has_tried: bool,
}

impl<P: Policy<Request, Response, E>, Request, Response, E> Policy<Request, Response, E>
    for BudgetedPolicy<P>
{
    type Future = P::Future;

    fn retry(
        &mut self,
        request: &mut Request,
        result: &mut Result<Response, E>,
    ) -> Option<P::Future> {
        if !std::mem::replace(&mut self.has_tried, true) {
            self.budget.deposit();
        }
        self.policy.retry(request, result).filter(|_| self.budget.withdraw())
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        self.policy.clone_request(request)
    }
}
