//! From a call to a decision.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use super::Engine;
use super::binding::{Binding, Plan, Slot};
use super::cache::Cache;
use super::claim::{Claim, Claims};
use super::entry::Entry;
use super::record::Record;
use super::settle::Stop;
use super::waiting::{Fetch, Waiting};
use crate::call::Call;
use crate::refusal::{Reason, Refusal, Retry};
use crate::stats::Counter;

use crate::time::Timestamp;

/// Tokens can lapse before a stalled task spends them, but it must not ask for ever.
const MOST_FETCHES: u8 = 4;

/// What to do with a call.
#[must_use]
pub enum Decision {
    /// Forward it, and drop the entry when it ends.
    Pass(Entry),
    /// Forward it later.
    Wait(Box<Waiting>),
    /// Refuse it.
    Refuse(Refusal),
    /// A cluster rule has no tokens at hand. Await this, then [decide again](Engine::decide_again).
    Fetch(Box<Fetch>),
}

impl Engine {
    /// Decides by every rule that applies. If any refuses, the call spends nothing from the others.
    #[inline(always)]
    pub fn decide(&self, call: &impl Call) -> Decision {
        let binding = self.binding(call);
        let only = match binding.plan {
            Plan::Excluded => return Decision::Pass(Entry::default()),
            Plan::AtMostOneRate if !call.is_checked() => binding.slots.first(),
            _ => return decide_in_full(binding, call, self.timeline.now(), None),
        };
        let claim = match only {
            Some(slot) => binding.key(slot, call).map(|key| (slot, key)),
            None => None,
        };
        // Only now, so that the processor can finish fetching the key meanwhile.
        let now = self.timeline.now();
        binding.turn_to(now);
        if let Some((slot, key)) = claim {
            call.applies(slot.rule.place);
            if let Err(retry) = binding.take_alone(slot, key, call.cost(None), now) {
                let refusal = binding.refuse_call(slot, key, call, Reason::Rate, retry, now);
                return Decision::Refuse(refusal);
            }
        }
        Decision::Pass(Entry::bare(binding, now))
    }

    /// Decides once a [`Fetch`] is ready. It may take this call's tokens, or ask for more.
    pub fn decide_again(&self, call: &impl Call, fetched: &Fetch) -> Decision {
        let binding = self.binding(call);
        if let Plan::Excluded = binding.plan {
            return Decision::Pass(Entry::default());
        }
        decide_in_full(binding, call, self.timeline.now(), Some(fetched))
    }

    /// Only the call's target and path are read while the cache is borrowed, so extractors, checks
    /// and listeners may call the engine themselves.
    #[inline(always)]
    fn binding(&self, call: &impl Call) -> Arc<Binding> {
        let generation = self.generation.load(Acquire);
        let mut cache =
            self.caches.get().unwrap_or_else(|| self.first_cache(generation)).borrow_mut();
        if cache.generation != generation {
            self.renew(&mut cache, generation);
        }
        cache.binding(call, &self.common)
    }

    #[cold]
    fn first_cache(&self, generation: u64) -> &CachePadded<RefCell<Cache>> {
        self.caches.get_or(|| {
            RefCell::new(Cache::new(
                self.threads.fetch_add(1, Relaxed),
                generation,
                self.current.load_full(),
            ))
            .into()
        })
    }

    #[cold]
    fn renew(&self, cache: &mut Cache, generation: u64) {
        *cache = Cache::new(cache.thread, generation, self.current.load_full());
    }
}

#[inline(never)]
fn decide_in_full(
    binding: Arc<Binding>,
    call: &impl Call,
    now: Timestamp,
    fetched: Option<&Fetch>,
) -> Decision {
    binding.turn_to(now);
    let veto = if fetched.is_none() && call.is_checked() { call.veto() } else { None };
    let mut claims = Claims::new();
    binding.gather(call, now, fetched.is_none(), &mut claims);
    if let Some(fetched) = fetched {
        claims
            .iter_mut()
            .for_each(|claim| claim.circumstances.answer = fetched.answer(&binding, claim));
    }
    let refuse = |claim: &Claim, reason, retry| {
        binding.refuse_call(binding.slot(&claim.hold), claim.hold.key, call, reason, retry, now)
    };
    let on_shadow = |claim: &Claim, reason, retry| drop(refuse(claim, reason, retry));

    let settled = match veto {
        None => binding.settle(&mut claims, now, &on_shadow),
        Some(veto) => {
            binding.ask_shadows(&claims, now, &on_shadow);
            match binding.check(&mut claims, now) {
                Err(stop @ Stop::Refused(_, _, retry)) if retry > veto.retry() => Err(stop),
                _ => {
                    binding.shard.as_owner().count(Counter::Refused);
                    binding.announce(&veto, false, now);
                    return Decision::Refuse(veto);
                }
            }
        }
    };
    match settled {
        Ok(None) => {
            let mut record = Record::spare();
            binding.keep(&claims, now, |claim| claim.is_taken, &mut record);
            Decision::Pass(Entry::new(record, binding, now, true))
        }
        Ok(Some(wait)) => Decision::Wait(Box::new(Waiting::new(binding, &claims, now, wait))),
        Err(Stop::Refused(place, reason, retry)) => Decision::Refuse(
            refuse(&claims[place], reason, retry).with_quota(binding.quota(&claims[place], now)),
        ),
        Err(Stop::Dry) => {
            let starved =
                claims.iter().find(|claim| claim.is_dry && !binding.slot(&claim.hold).shadow);
            match starved.filter(|_| fetched.is_some_and(|fetched| fetched.round >= MOST_FETCHES)) {
                Some(claim) => Decision::Refuse(refuse(claim, Reason::Rate, Retry::Unknown)),
                None => {
                    Decision::Fetch(Box::new(Fetch::new(&binding, &claims, call, now, fetched)))
                }
            }
        }
    }
}

impl Binding {
    #[inline(always)]
    fn take_alone(&self, slot: &Slot, key: u64, cost: u32, now: Timestamp) -> Result<(), Retry> {
        match &self.till {
            Some(till) if till.spend(now, cost) => Ok(()),
            _ => slot.limiter.take_plainly(now, key, cost, self.thread),
        }
    }

    #[cold]
    fn refuse_call(
        &self,
        slot: &Slot,
        key: u64,
        call: &impl Call,
        reason: Reason,
        retry: Retry,
        now: Timestamp,
    ) -> Refusal {
        if let Some(spec) = slot.rule.spec.as_ref().filter(|spec| spec.key.is_some()) {
            let mask = (!self.common.reveals_keys.load(Relaxed)).then_some((key >> 24) as u16);
            slot.rule
                .state
                .top_keys
                .count(key, |text| self.key_reader(spec, call).describe(text, mask));
        }
        if !slot.shadow {
            self.shard.as_owner().count(Counter::Refused);
        }
        self.refuse(slot, reason, retry, now)
    }
}
