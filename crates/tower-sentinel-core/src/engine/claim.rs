//! Which of a binding's rules apply to one call, and what the call asks of each.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::active::{Stage, raise};
use super::binding::{Binding, Hold, KeySource, Role, Slot};
use super::keys::Exempt;
use crate::call::{Call, Direction};
use crate::event::Event;
use crate::rule::{Cost, Pattern, Strategy, ValidRule};
use crate::strategy::{Ask, Circumstances};
use crate::time::{Timestamp, nanos};

const MAX_QUEUED: u32 = 100_000;

pub(super) type Claims = SmallVec<[Claim; 12]>;

#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) hold: Hold,
    pub(super) circumstances: Circumstances,
    pub(super) is_taken: bool,
    /// It took a slot that it must wait for.
    pub(super) is_queued: bool,
    pub(super) is_dry: bool,
}

impl Binding {
    #[inline]
    pub(super) fn slot(&self, hold: &Hold) -> &Slot {
        &self.slots[hold.slot as usize]
    }

    #[inline]
    pub(super) fn claim(&self, hold: Hold) -> Claim {
        let circumstances = Circumstances { priority: self.priority, ..Circumstances::PLAIN };
        Claim { hold, circumstances, is_taken: false, is_queued: false, is_dry: false }
    }

    #[inline]
    pub(super) fn ask<'a>(&self, claim: &'a Claim, now: Timestamp) -> Ask<'a> {
        Ask {
            now,
            key: claim.hold.key,
            cost: claim.hold.cost,
            thread: self.thread,
            terms: &claim.circumstances,
        }
    }

    /// The fingerprint of the call's key, or `None` if that exempts it from the rule.
    #[inline(always)]
    pub(super) fn key(&self, slot: &Slot, call: &impl Call) -> Option<u64> {
        match slot.key {
            KeySource::Known(key) => Some(key),
            KeySource::Address => {
                let Some(address) = call.ip(self.http()) else {
                    self.report_missing_address(slot);
                    return None;
                };
                Some(self.common.fingerprints.of_address(address))
            }
            KeySource::Parts => self.key_from_parts(slot, call),
        }
    }

    #[inline(never)]
    fn key_from_parts(&self, slot: &Slot, call: &impl Call) -> Option<u64> {
        let reader = self.key_reader(slot.rule.spec.as_ref()?, call);
        let read = reader.fingerprint(&self.common.fingerprints);
        if let Err(Exempt::NoAddress) = read {
            self.report_missing_address(slot);
        }
        read.ok()
    }

    #[cold]
    fn report_missing_address(&self, slot: &Slot) {
        if raise(&slot.rule.state.missing_address) {
            self.common.emit(&Event::MissingAddress { rule: &slot.rule.label.id });
        }
    }

    /// `is_new` is false when the call is decided again after a fetch.
    pub(super) fn gather(
        &self,
        call: &impl Call,
        now: Timestamp,
        is_new: bool,
        claims: &mut Claims,
    ) {
        let mut deadline = None;
        for (place, slot) in self.slots.iter().enumerate() {
            let rule = &*slot.rule;
            if slot.is_simple {
                let Some(key) = self.key(slot, call) else { continue };
                if is_new {
                    call.applies(rule.place);
                }
                claims.push(self.claim(Hold::new(place, Role::Limit, key, call.cost(None), now)));
                continue;
            }
            let Some(role) =
                rule.spec.as_ref().map_or(Some(slot.role), |spec| self.role(slot, spec, call))
            else {
                continue;
            };
            let Some(key) = self.key(slot, call) else { continue };
            if role != Role::Count && is_new {
                call.applies(rule.place);
            }
            if self.lets_in(slot, call) {
                continue;
            }
            let cost = match rule.spec.as_ref().map(|spec| &spec.cost) {
                None => 1,
                Some(None) => call.cost(None),
                Some(Some(Cost::Fixed(cost))) => *cost,
                Some(Some(Cost::Custom(name))) => call.cost(Some(name)),
            };
            let mut claim = self.claim(Hold::new(place, role, key, cost, now));
            if let Some(heater) = &rule.heater {
                claim.circumstances.warmth = heater.offer(&mut rule.state.warmth.lock(), now, cost);
            }
            if rule.stage == Stage::Queue
                && let Some(Strategy::Queue(queue)) = rule.spec.as_ref().map(|spec| &spec.strategy)
            {
                let shared = deadline.get_or_insert_with(|| {
                    call.time_left().map_or(Timestamp::NEVER, |left| now + nanos(left))
                });
                claim.circumstances.deadline =
                    queue.timeout.map_or(*shared, |timeout| (now + timeout.0).min(*shared));
                claim.circumstances.crowded = rule.state.waiting.load(Relaxed)
                    >= queue.max_queued.unwrap_or(MAX_QUEUED).into();
                if !rule.shadow {
                    *shared = claim.circumstances.deadline;
                }
            }
            claims.push(claim);
        }
        // The longest wait holds, so every queue must meet the earliest deadline.
        if let Some(earliest) = deadline {
            claims.iter_mut().for_each(|claim| {
                claim.circumstances.deadline = claim.circumstances.deadline.min(earliest)
            });
        }
    }

    /// What the rule does with this call, given who is calling and through what.
    fn role(&self, slot: &Slot, spec: &ValidRule, call: &impl Call) -> Option<Role> {
        let is_subject = slot.role != Role::Count
            && spec
                .origin
                .as_ref()
                .is_none_or(|origins| origins.covers(call.origin(self.http()).as_deref()))
            && spec.entrance.as_deref().is_none_or(|entrance| came_through(entrance, call));
        if is_subject {
            raise(&slot.rule.state.matched);
        }
        match (is_subject, slot.also_counted) {
            (true, true) => Some(Role::Limit),
            (true, false) => Some(slot.role),
            (false, also_counted) => {
                (also_counted || slot.role == Role::Count).then_some(Role::Count)
            }
        }
    }

    /// Whether the rule is an access list that the caller gets past.
    fn lets_in(&self, slot: &Slot, call: &impl Call) -> bool {
        let Some(lists) = &slot.rule.lists else { return false };
        let address = lists.has_ranges().then(|| call.ip(self.http()));
        if address == Some(None) {
            self.report_missing_address(slot);
        }
        lists.admit(call.origin(self.http()).as_deref(), address.flatten().map(Into::into))
    }
}

/// An inbound request is its own entrance.
fn came_through(pattern: &Pattern, call: &impl Call) -> bool {
    match call.target() {
        own if own.direction == Direction::Inbound => {
            pattern.matches(own.method, call.path(), own.name)
        }
        _ => call.entrance().is_some_and(|entrance| {
            pattern.matches(entrance.method, &entrance.path, entrance.name.as_deref())
        }),
    }
}
