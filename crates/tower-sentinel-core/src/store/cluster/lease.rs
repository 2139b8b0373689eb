//! What one node holds of one key's cluster budget.

use std::collections::VecDeque;
use std::sync::Arc;

use super::link::Reply;
use crate::store::pending::Pending;
use crate::strategy::Answer;
use crate::time::{Nanos, Timestamp, nanos};

/// A smaller lease would save less than it risks wasting.
const SMALLEST_LEASE: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Tokens {
    tokens: u64,
    until: Timestamp,
}

/// A cached "no", which holds for calls of at least this cost.
#[derive(Clone, Copy, Debug, Default)]
struct Spent {
    until: Timestamp,
    cost: u32,
}

/// How much to ask for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub(super) least: u32,
    pub(super) needed: u64,
    pub(super) extra: u64,
    pub(super) until: Timestamp,
}

#[derive(Default)]
pub(super) struct Lease {
    /// The older one first.
    held: [Tokens; 2],
    spent: Spent,
    /// For a queue: Redis has no turn before this.
    pub(super) next_turn: Timestamp,
    waiters: VecDeque<(u32, Arc<Pending>)>,
    /// One order at a time is on its way.
    ordering: bool,
    /// The tokens used in the slice of one lease's life that began at `slice`, and in the one before.
    slice: Timestamp,
    used: [u64; 2],
}

impl Lease {
    fn tokens(&self, now: Timestamp) -> u64 {
        self.held.iter().filter(|some| now < some.until).map(|some| some.tokens).sum()
    }

    pub(super) fn covers(&self, cost: u32, now: Timestamp) -> bool {
        u64::from(cost) <= self.tokens(now)
    }

    pub(super) fn spend(&mut self, cost: u32, now: Timestamp) {
        let mut left = u64::from(cost);
        for some in self.held.iter_mut().filter(|some| now < some.until) {
            let taken = left.min(some.tokens);
            some.tokens -= taken;
            left -= taken;
        }
    }

    /// The time for which Redis is known to refuse this cost.
    pub(super) fn refused_for(&self, cost: u32, now: Timestamp) -> Option<Nanos> {
        (now < self.spent.until && cost >= self.spent.cost).then(|| self.spent.until - now)
    }

    /// Forgets what Redis said under other limits.
    pub(super) fn forget(&mut self) {
        (self.held, self.spent, self.next_turn) = Default::default();
    }

    pub(super) fn note_use(&mut self, cost: u32, now: Timestamp, life: Nanos) {
        let age = now - self.slice;
        if age >= life {
            (self.slice, self.used) = (now, [0, if age < 2 * life { self.used[0] } else { 0 }]);
        }
        self.used[0] += u64::from(cost);
    }

    pub(super) fn wait(&mut self, cost: u32, pending: Arc<Pending>) {
        self.waiters.push_back((cost, pending));
    }

    pub(super) fn is_busy(&self) -> bool {
        self.ordering
    }

    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        !self.ordering && self.tokens(now) == 0 && now >= self.spent.until.max(self.next_turn)
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// Half of what was lately used in one life, so that little of it lapses.
    fn size(&self, now: Timestamp, life: Nanos, largest: u64) -> u64 {
        let lately = if now - self.slice < 2 * life { self.used[0].max(self.used[1]) } else { 0 };
        Some((lately / 2).min(largest)).filter(|size| *size >= SMALLEST_LEASE).unwrap_or(0)
    }

    /// Whether to refill now, so that no call has to wait for it.
    pub(super) fn runs_low(&self, now: Timestamp, life: Nanos, largest: u64) -> bool {
        !self.ordering
            && self.tokens(now) < self.size(now, life, largest) / 3
            && self.refused_for(1, now).is_none()
    }

    /// The order to send now, if any.
    pub(super) fn demand(&mut self, now: Timestamp, life: Nanos, largest: u64) -> Option<Demand> {
        let least = match self.waiters.front() {
            Some((cost, _)) if !self.ordering => *cost,
            None if self.runs_low(now, life, largest) => 1,
            _ => return None,
        };
        self.ordering = true;
        let needed = self.waiters.iter().map(|(cost, _)| u64::from(*cost)).sum();
        Some(Demand { least, needed, extra: self.size(now, life, largest), until: now + life })
    }

    /// Serves the waiting calls in order, and keeps the rest. Returns the calls to wake.
    pub(super) fn receive(
        &mut self,
        demand: Demand,
        reply: Option<Reply>,
        now: Timestamp,
    ) -> Vec<(Arc<Pending>, Answer)> {
        self.ordering = false;
        let Some(Reply { granted, wait }) = reply else {
            return self.waiters.drain(..).map(|(_, pending)| (pending, Answer::Failed)).collect();
        };
        let is_short = granted < demand.needed + demand.extra && !wait.is_zero();
        if is_short {
            self.spent = Spent { until: now + nanos(wait), cost: demand.least };
        }
        let (mut tokens, mut answers) = (granted, Vec::new());
        for (cost, pending) in std::mem::take(&mut self.waiters) {
            if Arc::strong_count(&pending) == 1 {
                continue;
            }
            if let Some(left) = tokens.checked_sub(cost.into()) {
                tokens = left;
                answers.push((pending, Answer::Tokens(demand.until)));
            } else if is_short && cost >= demand.least {
                answers.push((pending, Answer::Spent(nanos(wait))));
            } else {
                self.waiters.push_back((cost, pending));
            }
        }
        if tokens > 0 {
            let [older, newer] = self.held;
            let kept = if now < older.until {
                Tokens { tokens: older.tokens + newer.tokens, ..older }
            } else {
                newer
            };
            self.held = [
                if older.tokens == 0 { newer } else { kept },
                Tokens { tokens, until: demand.until },
            ];
        }
        answers
    }
}
