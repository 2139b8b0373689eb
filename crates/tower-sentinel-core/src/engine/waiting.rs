//! Calls that cannot go on yet: they wait for a queue, or for Redis.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use super::active::RuleState;
use super::binding::Binding;
use super::claim::{Claim, Claims};
use super::entry::Entry;
use super::record::Record;
use super::settle::Stop;
use crate::call::Call;
use crate::cluster::{Answer, Ticket};
use crate::refusal::{Reason, Refusal, Retry};
use crate::stats::Counter;
use crate::time::{Nanos, Timestamp};

/// A queued call. If it is dropped, its slot stays unused.
pub struct Waiting {
    binding: Arc<Binding>,
    until: Timestamp,
    /// Holds the permits still to take. `None` once the call has resumed.
    record: Option<Box<Record>>,
    /// The queues that count it as waiting.
    queues: smallvec::SmallVec<[u32; 2]>,
}

impl Waiting {
    pub(super) fn new(
        binding: Arc<Binding>,
        claims: &[Claim],
        now: Timestamp,
        wait: Nanos,
    ) -> Self {
        binding.shard.as_owner().count(Counter::Queued);
        let queued = claims.iter().filter(|claim| claim.is_queued).inspect(|claim| {
            binding.slot(&claim.hold).rule.state.waiting.fetch_add(1, Relaxed);
        });
        let queues = queued.map(|claim| claim.hold.slot).collect();
        let mut record = Record::spare();
        binding.keep(claims, now, |_| true, &mut record);
        Self { record: Some(record), binding, until: now + wait, queues }
    }

    /// How much of the wait is left.
    pub fn remaining(&self) -> Duration {
        self.until.since(self.binding.timeline.now())
    }

    /// Waits on an injected clock that can wake tasks. With `None`, use a timer.
    pub fn poll_clock(&self, context: &mut Context<'_>) -> Option<Poll<()>> {
        if self.remaining().is_zero() {
            return Some(Poll::Ready(()));
        }
        self.binding.timeline.wake_at(self.until, context.waker()).then_some(Poll::Pending)
    }

    /// Ends the wait. The call now takes its permits and passes its breakers, which may refuse it.
    pub fn resume(mut self) -> Result<Entry, Refusal> {
        let mut record = self.record.take().unwrap_or_else(Record::spare);
        let (binding, now) = (&self.binding, self.binding.now());
        let mut claims: Claims = record.holds.drain(..).map(|hold| binding.claim(hold)).collect();
        let refuse = |claim: &Claim, reason: Reason, retry: Retry| {
            binding.refuse(binding.slot(&claim.hold), reason, retry, now)
        };
        // Permits are never in Redis and never queue, so they are taken or refused.
        if let Err(Stop::Refused(place, reason, retry)) =
            binding.settle(&mut claims, now, &|claim, reason, retry| {
                drop(refuse(claim, reason, retry))
            })
        {
            binding.resource.as_guest().count(Counter::Refused);
            return Err(refuse(&claims[place], reason, retry));
        }
        binding.keep(&claims, now, |claim| claim.is_taken, &mut record);
        Ok(Entry::new(record, Arc::clone(binding), now, false))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        for &slot in &self.queues {
            self.binding.slots[slot as usize].rule.state.waiting.fetch_sub(1, Relaxed);
        }
        if self.record.is_some() {
            self.binding.now();
            self.binding.resource.as_guest().count(Counter::Abandoned);
        }
    }
}

/// A call that waits for Redis, holding nothing. It is ready within the cluster's timeout or so.
pub struct Fetch {
    pub(super) round: u8,
    /// By rule and key. The rule's state stands for it, since a reload may come between.
    tickets: Vec<(Arc<RuleState>, u64, Arc<Ticket>)>,
}

impl Fetch {
    pub(super) fn new(
        binding: &Binding,
        claims: &[Claim],
        call: &impl Call,
        now: Timestamp,
        earlier: Option<&Self>,
    ) -> Self {
        let mut tickets = earlier.map(|earlier| earlier.tickets.clone()).unwrap_or_default();
        for claim in claims.iter().filter(|claim| claim.is_dry) {
            let slot = binding.slot(&claim.hold);
            let key = || {
                slot.rule
                    .spec
                    .as_ref()
                    .map(|spec| binding.key_reader(spec, call).encode())
                    .unwrap_or_default()
            };
            let ticket = slot.limiter.fetch(&binding.ask(claim, now), &key);
            tickets.extend(
                ticket.map(|ticket| (Arc::clone(&slot.rule.state), claim.hold.key, ticket)),
            );
        }
        Self { round: earlier.map_or(1, |earlier| earlier.round.saturating_add(1)), tickets }
    }

    pub(super) fn answer(&self, binding: &Binding, claim: &Claim) -> Option<Answer> {
        let state = &binding.slot(&claim.hold).rule.state;
        let own = self
            .tickets
            .iter()
            .rfind(|(rule, key, _)| Arc::ptr_eq(rule, state) && *key == claim.hold.key)?;
        own.2.answer()
    }
}

impl Future for Fetch {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let is_pending =
            self.tickets.iter().any(|(.., ticket)| ticket.poll(context.waker()).is_pending());
        if is_pending { Poll::Pending } else { Poll::Ready(()) }
    }
}
