//! What a node keeps for one key of any cluster rule.

use std::sync::Arc;

use super::divisible::Divisible;
use super::heard::Heard;
use super::order::{Amendment, Edit};
use super::outbox::Outbox;
use super::rule::Budgets;
use crate::strategy::{Change, Claim};
use crate::time::Timestamp;

pub(crate) struct Books<A: Divisible> {
    /// The newest that have been used.
    pub(super) budgets: Arc<Budgets<A>>,
    /// The key's fingerprint, and its last call's plan.
    pub(super) key: u64,
    pub(super) plan: u8,
    /// `None` until a call has spelt the key out.
    pub(super) digest: Option<[u8; 16]>,
    pub(super) heard: Heard,
    pub(super) outbox: Outbox,
    /// Counts this node's part all along, so that an outage does not start with a new budget.
    pub(super) fallback: A::State,
    /// There may be something to send, once no lock is held.
    pub(super) is_stirred: bool,
}

impl<A: Divisible> Books<A> {
    pub(super) fn new(budgets: Arc<Budgets<A>>, key: u64) -> Self {
        let (plan, digest, heard, outbox, fallback, is_stirred) = Default::default();
        Self { budgets, key, plan, digest, heard, outbox, fallback, is_stirred }
    }

    pub(super) fn whole(&self, plan: u8) -> A {
        self.budgets.whole(self.key, plan)
    }

    pub(super) fn share(&self, claim: &Claim<'_>) -> A {
        self.budgets.share(self.key, claim.plan, claim.cost)
    }

    /// A claim on the key's last plan.
    pub(super) fn claim(&self, cost: u64, now: Timestamp) -> Claim<'static> {
        Claim { plan: self.plan, ..Claim::new(now, self.key, cost.try_into().unwrap_or(u32::MAX)) }
    }

    pub(super) fn is_down(&self) -> bool {
        self.budgets.rule.uplink.status.is_down()
    }

    /// Changes the budget in Redis.
    pub(super) fn amend(&mut self, edit: Edit, amount: u64, ticket: u64) {
        self.outbox.push(Amendment { edit, amount, ticket });
        self.heard.distrust();
        self.is_stirred = true;
    }

    /// Counts against this node's share, and returns the ticket there.
    pub(super) fn commit_fallback(&mut self, claim: &Claim<'_>) -> Timestamp {
        self.share(claim).commit(&mut self.fallback, claim)
    }

    pub(super) fn change_fallback(&mut self, change: Change, now: Timestamp) {
        let claim = self.claim(1, now);
        self.share(&claim).change(&mut self.fallback, &claim, change);
    }
}
