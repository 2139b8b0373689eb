//! An admitted call. Dropping it releases what it took, on every path.

use std::sync::Arc;

use super::binding::{Binding, Extras, route_name};
use super::claim::Claim;
use crate::call::Outcome;
use crate::refusal::Quota;
use crate::rule::Method;
use crate::stats::Counter;
use crate::strategy::{Interest, Progress};
use crate::time::Timestamp;

const MOST_SPARES: usize = 256;

/// An admitted call. Its outcome is recorded when it drops: cancelled unless told otherwise, and
/// failed if the thread is panicking.
pub struct Entry {
    /// `None` for an excluded path.
    binding: Option<Arc<Binding>>,
    /// When it passed, and then when it was answered.
    at: Timestamp,
    extras: Option<Box<Extras>>,
    outcome: Outcome,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unanswered,
    /// The end follows the head so closely that the clock need not be read again.
    Answered,
    Streaming,
    Disregarded,
}

impl Binding {
    /// What an entry must carry: the chosen claims that are held to its end, and its quotas.
    pub(super) fn keep(
        &self,
        claims: &[Claim],
        now: Timestamp,
        chosen: impl Fn(&Claim) -> bool,
    ) -> Option<Box<Extras>> {
        let mut extras = None;
        let spare = || self.spare.lock().pop().unwrap_or_default();
        for claim in claims {
            if self.slot(&claim.hold).rule.stage.is_held() && chosen(claim) {
                extras.get_or_insert_with(spare).holds.push(claim.hold);
            }
            if let Some(quota) = self.quota(claim, now).filter(|_| claim.is_taken) {
                extras.get_or_insert_with(spare).quotas.push(quota);
            }
        }
        extras
    }

    #[inline(never)]
    fn tell(&self, extras: &mut Extras, progress: Progress, now: Timestamp) {
        extras.holds.retain(|hold| {
            let claim = self.claim(*hold);
            self.slot(hold).limiter.observe(&self.ask(&claim, now), hold.ticket, progress)
                == Interest::Watching
        });
    }

    #[inline(never)]
    fn release(&self, mut extras: Box<Extras>, progress: Progress, now: Timestamp) {
        self.tell(&mut extras, progress, now);
        extras.holds.clear();
        extras.quotas.clear();
        let mut spare = self.spare.lock();
        if spare.len() < MOST_SPARES {
            spare.push(extras);
        }
    }
}

impl Entry {
    #[inline]
    pub(super) fn new(binding: Arc<Binding>, at: Timestamp, extras: Option<Box<Extras>>) -> Self {
        Self {
            binding: Some(binding),
            at,
            extras,
            outcome: Outcome::Cancelled,
            phase: Phase::Unanswered,
        }
    }

    /// An entry that holds and records nothing.
    #[inline]
    pub fn excluded() -> Self {
        Self {
            binding: None,
            at: Timestamp::NEVER,
            extras: None,
            outcome: Outcome::Cancelled,
            phase: Phase::Disregarded,
        }
    }

    /// Whether the call's path is excluded.
    #[inline]
    pub fn is_excluded(&self) -> bool {
        self.binding.is_none()
    }

    /// Sets the outcome to record if the entry is dropped now.
    #[inline]
    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// The outcome that would be recorded now.
    #[inline]
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The response's head is here. This fixes the latency, and a bad head counts at once.
    #[inline]
    pub fn answered(&mut self, failed: bool, is_streaming: bool) {
        let (Some(binding), Phase::Unanswered) = (&self.binding, self.phase) else { return };
        let now = binding.now();
        let latency = binding.timeline.elapsed(self.at, now);
        binding.shard.count_latency(latency);
        if let Some(extras) = &mut self.extras {
            binding.tell(extras, Progress::Answered { latency, failed }, now);
        }
        self.at = now;
        self.phase = if is_streaming { Phase::Streaming } else { Phase::Answered };
        self.outcome = if failed { Outcome::Failure } else { Outcome::Success };
    }

    /// Ends a call that says nothing about the service, such as one that another layer refused.
    pub fn disregard(&mut self) {
        (self.phase, self.outcome) = (Phase::Disregarded, Outcome::Cancelled);
    }

    /// What is left of the budgets that the call took from, if the `RateLimit` headers are on.
    #[inline]
    pub fn quotas(&self) -> &[Quota] {
        self.extras.as_ref().map_or(&[], |extras| &extras.quotas)
    }

    /// Whether it [is an entrance](Self::is_entrance) or [is unnamed](Self::is_unnamed).
    #[inline]
    pub fn needs_context(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.is_entrance | binding.is_unnamed)
    }

    /// Whether calls made while serving this one must know that they are.
    #[inline]
    pub fn is_entrance(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.is_entrance)
    }

    /// Whether this is a gRPC method that has no name of its own yet.
    #[inline]
    pub fn is_unnamed(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.is_unnamed)
    }

    /// Makes the gRPC method at `path` a resource, now that the server has shown that it exists.
    pub fn learn_name(&self, path: &str) {
        if let Some(binding) = self.binding.as_ref().filter(|_| !path.contains(['{', '}'])) {
            binding.common.registry.get_or_add(
                &route_name(Method::POST, &binding.host, path),
                binding.compiled.max_resources,
            );
        }
    }

    /// Any end but the usual one, which is a body that follows its head at once.
    #[inline(never)]
    fn end_otherwise(&mut self) -> Progress {
        if self.phase == Phase::Unanswered && self.outcome != Outcome::Cancelled {
            self.answered(self.outcome == Outcome::Failure, false);
        }
        let (Some(binding), false) = (&self.binding, self.phase == Phase::Answered) else {
            return Progress::Ended(self.outcome);
        };
        let now = binding.now();
        let after = binding.timeline.elapsed(std::mem::replace(&mut self.at, now), now);
        match self.phase {
            Phase::Unanswered => Progress::Dropped { after },
            Phase::Disregarded => Progress::Dropped { after: 0 },
            Phase::Answered | Phase::Streaming => Progress::Ended(self.outcome),
        }
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        if self.binding.is_none() {
            return;
        }
        if std::thread::panicking() {
            self.outcome = Outcome::Failure;
        }
        let progress = if self.phase == Phase::Answered {
            Progress::Ended(self.outcome)
        } else {
            self.end_otherwise()
        };
        let Some(binding) = &self.binding else { return };
        if let Some(extras) = self.extras.take() {
            binding.release(extras, progress, self.at);
        }
        binding.shard.count(match self.outcome {
            Outcome::Success => Counter::Succeeded,
            Outcome::Failure => Counter::Failed,
            Outcome::Cancelled => Counter::Cancelled,
        });
    }
}
