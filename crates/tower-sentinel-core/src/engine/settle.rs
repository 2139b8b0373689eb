//! The all-or-nothing decision over a call's claims.
//!
//! Invariant: no rule is charged until every rule has been checked, and if one then loses a race,
//! the others are undone. A race may admit too few, never too many.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::active::Stage;
use super::binding::{Binding, Role, Slot};
use super::claim::Claim;
use crate::event::Event;
use crate::refusal::{Quota, Reason, Refusal, Retry};

use crate::strategy::{Balance, Denial};
use crate::time::{Nanos, SECOND, Timestamp};

/// Why a call does not go on yet.
pub(super) enum Stop {
    /// By the claim at this place.
    Refused(usize, Reason, Retry),
    /// The claims marked dry need a fetch.
    Dry,
}

/// Told of each refusal by a shadow rule.
pub(super) type OnShadow<'a> = &'a dyn Fn(&Claim, Reason, Retry);

/// Access is the refusal to report, if there is one; otherwise the one that lasts longest.
fn worse(known: Option<Stop>, place: usize, reason: Reason, retry: Retry) -> Option<Stop> {
    let rank = |reason: Reason, retry: Retry| (reason == Reason::Access, retry);
    match known {
        Some(Stop::Refused(_, old_reason, old_retry))
            if rank(old_reason, old_retry) >= rank(reason, retry) =>
        {
            known
        }
        _ => Some(Stop::Refused(place, reason, retry)),
    }
}

impl Binding {
    #[inline]
    fn is_enforced(&self, claim: &Claim) -> bool {
        claim.hold.role != Role::Count && !self.slot(&claim.hold).shadow
    }

    /// Checks all claims without writing, and returns the longest wait.
    pub(super) fn check(&self, claims: &mut [Claim], now: Timestamp) -> Result<Nanos, Stop> {
        let (mut wait, mut may_wait, mut refusal, mut no_permit) = (0, false, None, None);
        for (place, claim) in claims.iter_mut().enumerate() {
            let slot = self.slot(&claim.hold);
            // A shadow in Redis needs its answer too, but gets one try and holds nobody up again.
            let is_enforced = self.is_enforced(claim);
            let needs_answer = slot.is_cluster && claim.circumstances.answer.is_none();
            if !is_enforced && !needs_answer {
                continue;
            }
            match slot.limiter.check(&self.ask(claim, now)) {
                Err(Denial::Dry(known_wait)) => {
                    claim.is_dry = true;
                    may_wait |= is_enforced && known_wait > 0;
                }
                _ if !is_enforced => {}
                Ok(own) => wait = wait.max(own),
                Err(Denial::Refuse(reason, Retry::Unknown)) if slot.stage == Stage::Permit => {
                    no_permit = worse(no_permit, place, reason, Retry::Unknown);
                }
                Err(Denial::Refuse(reason, retry)) => {
                    refusal = worse(refusal, place, reason, retry)
                }
            }
        }
        // A permit may be free by the time that a wait ends.
        let no_permit = no_permit.filter(|_| wait == 0 && !may_wait);
        let dry = claims.iter().any(|claim| claim.is_dry).then_some(Stop::Dry);
        refusal.or(no_permit).or(dry).map_or(Ok(wait), Err)
    }

    /// Charges every claim or none. Returns the wait, if permits are left for its end.
    pub(super) fn settle(
        &self,
        claims: &mut [Claim],
        now: Timestamp,
        on_shadow: OnShadow<'_>,
    ) -> Result<Option<Nanos>, Stop> {
        let charged = match claims {
            [only] if only.hold.role == Role::Limit && !self.slot(&only.hold).is_cluster => Ok(0),
            _ => self.check(claims, now),
        }
        .and_then(|foreseen| self.charge(claims, now, foreseen > 0));
        match charged {
            Ok(wait) => self.charge_bystanders(claims, now, wait.is_some(), on_shadow),
            Err(Stop::Refused(..)) => self.ask_shadows(claims, now, on_shadow),
            Err(Stop::Dry) => {}
        }
        charged
    }

    fn charge(
        &self,
        claims: &mut [Claim],
        now: Timestamp,
        will_wait: bool,
    ) -> Result<Option<Nanos>, Stop> {
        let mut wait = 0;
        for place in 0..claims.len() {
            let claim = &mut claims[place];
            let slot = self.slot(&claim.hold);
            if claim.hold.role != Role::Limit || slot.shadow || (will_wait && slot.stage.is_held())
            {
                continue;
            }
            match slot.limiter.take(&self.ask(claim, now)) {
                Ok(grant) => {
                    (claim.hold.ticket, claim.is_taken, claim.is_queued) =
                        (grant.ticket, true, grant.wait > 0);
                    wait = wait.max(grant.wait);
                }
                Err(denial) => {
                    claim.is_dry = matches!(denial, Denial::Dry(_));
                    self.undo(claims, now, |_| true);
                    return Err(match denial {
                        Denial::Refuse(reason, retry) => Stop::Refused(place, reason, retry),
                        Denial::Dry(_) => Stop::Dry,
                    });
                }
            }
        }
        if wait > 0 && !will_wait {
            self.undo(claims, now, Stage::is_held);
        }
        Ok((wait > 0 || will_wait).then_some(wait))
    }

    fn undo(&self, claims: &mut [Claim], now: Timestamp, which: fn(Stage) -> bool) {
        for claim in claims.iter_mut().filter(|claim| claim.is_taken) {
            let slot = self.slot(&claim.hold);
            if which(slot.stage) {
                slot.limiter.undo(&self.ask(claim, now), claim.hold.ticket);
                claim.is_taken = false;
            }
        }
    }

    /// Charges the rules that only count or watch, now that the call is sure to go on.
    fn charge_bystanders(
        &self,
        claims: &mut [Claim],
        now: Timestamp,
        will_wait: bool,
        on_shadow: OnShadow<'_>,
    ) {
        for claim in claims.iter_mut().filter(|claim| !self.is_enforced(claim)) {
            let (slot, ask) = (self.slot(&claim.hold), self.ask(claim, now));
            let ticket = match claim.hold.role {
                _ if will_wait && slot.stage.is_held() => continue,
                Role::Count => Ok(Some(slot.limiter.tally(&ask))),
                Role::Check => slot.limiter.check(&ask).map(|_| None),
                Role::Limit => slot.limiter.take(&ask).map(|grant| Some(grant.ticket)),
            };
            match ticket {
                Ok(Some(ticket)) => (claim.hold.ticket, claim.is_taken) = (ticket, true),
                Err(Denial::Refuse(reason, retry)) => on_shadow(claim, reason, retry),
                Ok(None) | Err(Denial::Dry(_)) => {}
            }
        }
    }

    /// Counts what shadows would have said to a call that another rule refuses.
    pub(super) fn ask_shadows(&self, claims: &[Claim], now: Timestamp, on_shadow: OnShadow<'_>) {
        for claim in
            claims.iter().filter(|claim| claim.hold.role != Role::Count && !self.is_enforced(claim))
        {
            if let Err(Denial::Refuse(reason, retry)) =
                self.slot(&claim.hold).limiter.check(&self.ask(claim, now))
            {
                on_shadow(claim, reason, retry);
            }
        }
    }

    /// What is left of a claim's budget, if the `RateLimit` headers are on.
    pub(super) fn quota(&self, claim: &Claim, now: Timestamp) -> Option<Quota> {
        let slot = self.slot(&claim.hold);
        if self.http().ratelimit_headers != Some(true)
            || !self.is_enforced(claim)
            || slot.rule.spec.is_none()
        {
            return None;
        }
        let Balance { limit, period, remaining, reset } =
            slot.limiter.balance(&self.ask(claim, now))?;
        let duration = std::time::Duration::from_nanos;
        Some(Quota {
            rule: Arc::clone(&slot.rule.label.id),
            limit,
            period: period.map(duration),
            remaining,
            reset: duration(reset),
        })
    }

    /// Counts and announces one rule's refusal.
    pub(super) fn refuse(
        &self,
        slot: &Slot,
        reason: Reason,
        retry: Retry,
        now: Timestamp,
    ) -> Refusal {
        let (rule, is_gate) = (&*slot.rule, slot.rule.spec.is_none());
        let reason = if is_gate { Reason::Overload } else { reason };
        let refusal = Refusal::new(
            Arc::clone(slot.label.get_or_init(|| Arc::new(rule.label.clone()))),
            reason,
            retry,
        );
        if rule.shadow { &rule.state.shadow_refused } else { &rule.state.refused }
            .raise(self.thread);
        if is_gate && rule.state.shedding_until.swap((now + SECOND).0, Relaxed) == 0 {
            self.common.events.emit(&Event::Overload { rule: &rule.label.id, shedding: true }, now);
        }
        self.announce(&refusal, rule.shadow, now);
        refusal
    }

    pub(super) fn announce(&self, refusal: &Refusal, shadow: bool, now: Timestamp) {
        self.common
            .events
            .emit(&Event::Refused { resource: &self.resource.name, refusal, shadow }, now);
    }
}
