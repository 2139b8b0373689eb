//! An admitted call. Dropping it releases what it took, on every path.

use std::any::Any;
use std::sync::Arc;

use super::binding::{Binding, Hold, route_name};
use super::claim::Claim;
use super::record::{NO_OWNER, Phase, Record, this_thread};
use crate::call::Outcome;
use crate::refusal::Quota;
use crate::rule::Method;
use crate::stats::{Counter, Writer};
use crate::strategy::{Interest, Progress};
use crate::time::Timestamp;

/// An admitted call. Its outcome is recorded when it drops: cancelled unless told otherwise, and
/// failed if the thread is panicking. The default is the entry of an excluded path, which holds
/// and records nothing.
#[derive(Default)]
pub struct Entry(Option<Box<Record>>);

impl Binding {
    /// Adds what a call must carry: the chosen claims that are held to its end, and its quotas.
    pub(super) fn keep(
        &self,
        claims: &[Claim],
        now: Timestamp,
        chosen: impl Fn(&Claim) -> bool,
        record: &mut Record,
    ) {
        let held =
            claims.iter().filter(|claim| self.slot(&claim.hold).stage.is_held() && chosen(claim));
        record.holds.extend(held.map(|claim| claim.hold));
        if self.http().ratelimit_headers == Some(true) {
            record.quotas.extend(
                claims
                    .iter()
                    .filter(|claim| claim.is_taken)
                    .filter_map(|claim| self.quota(claim, now)),
            );
        }
    }

    #[inline(never)]
    fn tell(&self, holds: &mut [Hold], progress: &Progress, now: Timestamp) {
        let is_failure = matches!(progress, Progress::Ended(Outcome::Failure));
        for hold in holds {
            if hold.interest == Interest::Watching
                || (hold.interest == Interest::OnlyFailure && is_failure)
            {
                let claim = self.claim(*hold);
                hold.interest =
                    self.slot(hold).limiter.observe(&self.ask(&claim, now), hold.ticket, progress);
            }
        }
    }

    #[inline(always)]
    fn writer(&self, owner: u64) -> Writer<'_> {
        if owner == this_thread() { self.shard.as_owner() } else { self.resource.as_guest() }
    }
}

impl Record {
    #[inline(always)]
    fn answered(&mut self, failed: bool, is_streaming: bool) {
        let (Some(binding), Phase::Unanswered) = (&self.binding, self.phase) else { return };
        let now = binding.now();
        let latency = binding.timeline.elapsed(self.at, now);
        binding.writer(self.owner).count_latency(latency);
        if !self.holds.is_empty() {
            binding.tell(&mut self.holds, &Progress::Answered { latency, failed }, now);
        }
        self.at = now;
        // Servers drop a body of known length without polling it to its end, so only a stream that
        // is dropped early counts as cancelled.
        (self.phase, self.outcome) = match (is_streaming, failed) {
            (false, false) => (Phase::Answered, Outcome::Success),
            (false, true) => (Phase::Answered, Outcome::Failure),
            (true, false) => (Phase::Streaming, Outcome::Cancelled),
            (true, true) => (Phase::Streaming, Outcome::Failure),
        };
    }

    fn end(mut self: Box<Self>) {
        if std::thread::panicking() {
            self.outcome = Outcome::Failure;
        }
        if self.phase == Phase::Unanswered && self.outcome != Outcome::Cancelled {
            self.answered(self.outcome == Outcome::Failure, false);
        }
        if let Some(binding) = &self.binding {
            let now = if self.phase == Phase::Answered { self.at } else { binding.now() };
            if !self.holds.is_empty() {
                let progress = match self.phase {
                    Phase::Unanswered => {
                        Progress::Dropped { after: binding.timeline.elapsed(self.at, now) }
                    }
                    Phase::Disregarded => Progress::Dropped { after: 0 },
                    Phase::Answered | Phase::Streaming => Progress::Ended(self.outcome),
                };
                binding.tell(&mut self.holds, &progress, now);
            }
            binding.writer(self.owner).count(match self.outcome {
                Outcome::Success => Counter::Succeeded,
                Outcome::Failure => Counter::Failed,
                Outcome::Cancelled => Counter::Cancelled,
            });
        }
        self.holds.clear();
        self.quotas.clear();
        (self.attachment, self.owner) = (None, this_thread());
        self.recycle();
    }
}

impl Entry {
    /// A call that holds nothing, and passes on the thread that it came on.
    #[inline(always)]
    pub(super) fn bare(binding: Arc<Binding>, at: Timestamp) -> Self {
        binding.shard.as_owner().count(Counter::Passed);
        Self::begin(Record::spare(), binding.is_plain, binding, at)
    }

    pub(super) fn new(
        mut record: Box<Record>,
        binding: Arc<Binding>,
        at: Timestamp,
        is_on_owner: bool,
    ) -> Self {
        if !is_on_owner {
            record.owner = NO_OWNER;
        }
        binding.writer(record.owner).count(Counter::Passed);
        let is_plain = binding.is_plain && record.holds.is_empty() && record.quotas.is_empty();
        Self::begin(record, is_plain, binding, at)
    }

    #[inline(always)]
    fn begin(
        mut record: Box<Record>,
        is_plain: bool,
        binding: Arc<Binding>,
        at: Timestamp,
    ) -> Self {
        (record.at, record.is_plain, record.has_yielded) = (at, is_plain, false);
        (record.outcome, record.phase) = (Outcome::Cancelled, Phase::Unanswered);
        record.binding = Some(binding);
        Self(Some(record))
    }

    #[inline(always)]
    fn binding(&self) -> Option<&Binding> {
        self.0.as_ref()?.binding.as_deref()
    }

    /// Whether the call's path is excluded.
    #[inline(always)]
    pub fn is_excluded(&self) -> bool {
        self.0.is_none()
    }

    /// Sets the outcome to record if the entry is dropped now, and returns the one before.
    #[inline(always)]
    pub fn set_outcome(&mut self, outcome: Outcome) -> Outcome {
        self.0.as_mut().map_or(outcome, |record| std::mem::replace(&mut record.outcome, outcome))
    }

    /// The call waits for something, so it is cancelled if dropped, and its latency is its own.
    #[inline(always)]
    pub fn yielded(&mut self) {
        if let Some(record) = &mut self.0 {
            (record.outcome, record.has_yielded) = (Outcome::Cancelled, true);
        }
    }

    /// The response's head is here. This fixes the latency, and a bad head counts at once.
    #[inline(never)]
    pub fn answered(&mut self, failed: bool, is_streaming: bool) {
        if let Some(record) = &mut self.0 {
            record.answered(failed, is_streaming);
        }
    }

    /// Whether nothing but the statistics needs to hear how the call goes on.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.0.as_ref().is_some_and(|record| record.is_plain)
    }

    /// The whole response is here: the same as [`answered`](Self::answered) and a drop, but quicker.
    #[inline(never)]
    pub fn finish(mut self, failed: bool) {
        let Some(record) =
            self.0.take_if(|record| record.is_plain && record.owner == this_thread())
        else {
            return self.answered(failed, false);
        };
        if let Some(binding) = &record.binding {
            let writer = binding.shard.as_owner();
            writer.count_latency(binding.shard.sample(!record.has_yielded, || {
                binding.timeline.elapsed(record.at, binding.now())
            }));
            writer.count(if failed { Counter::Failed } else { Counter::Succeeded });
        }
        record.recycle();
    }

    /// Ends a call that says nothing about the service, such as one that another layer refused.
    pub fn disregard(mut self) {
        if let Some(record) = &mut self.0 {
            (record.phase, record.outcome) = (Phase::Disregarded, Outcome::Cancelled);
        }
    }

    /// What is left of the budgets that the call took from, if the `RateLimit` headers are on.
    #[inline(always)]
    pub fn quotas(&self) -> &[Quota] {
        self.0.as_ref().map_or(&[], |record| &record.quotas)
    }

    /// Carries something of the caller's until the call ends.
    pub fn attach(&mut self, attachment: Arc<dyn Any + Send + Sync>) {
        if let Some(record) = &mut self.0 {
            (record.attachment, record.is_plain) = (Some(attachment), false);
        }
    }

    /// What was [attached](Self::attach).
    #[inline(always)]
    pub fn attachment<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.attachment.as_ref()?.downcast_ref()
    }

    /// Whether it is a gRPC call.
    #[inline(always)]
    pub fn is_grpc(&self) -> bool {
        self.binding().is_some_and(|binding| binding.is_grpc)
    }

    /// Whether calls made while serving this one must know that they are.
    #[inline(always)]
    pub fn is_entrance(&self) -> bool {
        self.binding().is_some_and(|binding| binding.is_entrance)
    }

    /// Whether this is a gRPC method that has no name of its own yet.
    #[inline(always)]
    pub fn is_unnamed(&self) -> bool {
        self.binding().is_some_and(|binding| binding.is_unnamed)
    }

    /// Makes the gRPC method at `path` a resource, now that the server has shown that it exists.
    pub fn learn_name(&self, path: &str) {
        if let Some(binding) = self.binding().filter(|_| !path.contains(['{', '}'])) {
            binding.common.registry.get_or_add(
                &route_name(Method::POST, &binding.host, path),
                binding.compiled.max_resources,
            );
        }
    }
}

impl Drop for Entry {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(record) = self.0.take() {
            record.end();
        }
    }
}
