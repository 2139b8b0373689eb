//! What all of one cluster rule's keys have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::divisible::Divisible;
use super::link::Uplink;
use crate::rule::OnOutage;
use crate::store::banning::Bans;
use crate::store::limiter::Limits;
use crate::time::{MILLISECOND, Nanos};

/// A number that is larger than any before it.
pub(super) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Stands for a plan's name in Redis, since each node numbers its plans for itself. It is FNV-1a,
/// cut to what a script can hold.
pub(crate) fn plan_tag(name: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    name.iter().fold(0xcbf2_9ce4_8422_2325, step) >> 12
}

#[derive(Clone)]
pub(crate) struct ClusterRule {
    pub(crate) id: Arc<str>,
    pub(crate) uplink: Arc<Uplink>,
    pub(crate) on_outage: OnOutage,
    pub(crate) per_node: bool,
    /// Zero if it bans nobody by itself.
    pub(crate) ban: Nanos,
    pub(crate) reserves: bool,
    /// Each plan's number and tag.
    pub(crate) plans: Vec<(u8, u64)>,
    /// Redis enforces them. These are for the statistics.
    pub(crate) bans: Arc<Bans>,
}

/// Stands for the limits under which Redis said something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Edition {
    rule: u64,
    nodes: u32,
    plan: u8,
}

/// A rule with its limits.
pub(crate) struct Budgets<A> {
    pub(super) rule: ClusterRule,
    pub(super) limits: Limits<A>,
    /// The next reload's is larger.
    pub(super) serial: u64,
}

impl<A: Divisible> Budgets<A> {
    pub(in crate::store) fn new(rule: ClusterRule, limits: Limits<A>) -> Arc<Self> {
        Arc::new(Self { rule, limits, serial: next_serial() })
    }

    /// The limits of the whole cluster.
    pub(super) fn whole(&self, key: u64, plan: u8) -> A {
        let written = self.limits.on_plan(key, plan);
        if self.rule.per_node { written.scale(self.nodes(), 1, 1) } else { written.clone() }
    }

    /// This node's share of them, with room for a call of `cost`.
    pub(super) fn share(&self, key: u64, plan: u8, cost: u32) -> A {
        let written = self.limits.on_plan(key, plan);
        if self.rule.per_node {
            written.clone()
        } else {
            written.scale(1, self.nodes(), cost.max(1))
        }
    }

    #[inline]
    pub(super) fn edition(&self, plan: u8) -> Edition {
        Edition {
            rule: self.serial,
            nodes: if self.rule.per_node { self.nodes() } else { 0 },
            plan,
        }
    }

    #[inline]
    fn nodes(&self) -> u32 {
        self.rule.uplink.status.nodes()
    }

    /// A lease must outlive the round trip that brings it.
    pub(super) fn life(&self, whole: &A) -> Nanos {
        whole.life().max(2 * self.rule.uplink.status.round_trip.load(Relaxed) + 2 * MILLISECOND)
    }

    pub(super) fn plan_tag(&self, number: u8) -> u64 {
        self.rule.plans.iter().find(|plan| plan.0 == number).map_or(0, |plan| plan.1)
    }

    pub(super) fn plan_number(&self, tag: u64) -> u8 {
        self.rule.plans.iter().find(|plan| plan.1 == tag).map_or(0, |plan| plan.0)
    }
}
