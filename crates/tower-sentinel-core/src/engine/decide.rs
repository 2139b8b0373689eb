//! From a call to a decision.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::attempt::{Attempt, Round};
use super::charge::{self, Charge, Charges, Verdict};
use super::entry::{Entry, Taken};
use super::route::Route;
use super::waiting::{Earlier, Fetch, Waiting};
use crate::call::Call;
use crate::event::Event;
use crate::matching::Spellings;
use crate::refusal::{Reason, Refusal, Retry};
use crate::stats::Counter;
use crate::time::{SECOND, Timestamp};

/// Tokens can lapse before a stalled task spends them, but it must not ask for ever.
const MOST_FETCHES: u8 = 4;

/// What to do with a call.
#[derive(Debug)]
#[must_use]
pub enum Decision {
    /// Forward it, and drop the entry when it ends.
    Pass(Entry),
    /// Wait for its turn or for Redis, and then [resume](crate::Engine::resume) it.
    Wait(Box<Waiting>),
    /// Refuse it.
    Refuse(Refusal),
}

/// The one decision.
#[inline]
pub(super) fn decide(
    route: Arc<Route>,
    call: &impl Call,
    paths: &Spellings<'_>,
    earlier: Earlier,
    now: Timestamp,
) -> Decision {
    let (round, fetch, mut taken) = match earlier {
        Earlier::Nothing => (Round::Arrival, None, Taken::default()),
        Earlier::Fetch(fetch) => (Round::Fetched, Some(fetch), Taken::default()),
        Earlier::Turn(taken) => (Round::Start, None, taken),
    };
    let veto = if round == Round::Arrival { call.veto() } else { None };
    let attempt = Attempt::new(&route, call, paths, round, now);
    let mut charges = Charges::new();
    attempt.gather(&mut charges);
    if let Some(fetch) = &fetch {
        charges.iter_mut().for_each(|charge| charge.claim.answer = fetch.answer(charge));
    }

    let mut verdict =
        if veto.is_some() { charge::check_all(&mut charges) } else { charge::charge(&mut charges) };
    if let (Verdict::Fetch, Some(Fetch { rounds: MOST_FETCHES.., .. })) = (&verdict, &fetch)
        && let Some(place) = charges.iter().position(|it| it.needs_fetch() && it.is_enforced())
    {
        verdict = Verdict::Refuse(place, Reason::Rate, Retry::Unknown);
    }
    if veto.is_some() || !matches!(verdict, Verdict::Fetch) {
        report_shadows(&attempt, &charges);
    }

    let stop = match (verdict, veto) {
        (Verdict::Refuse(place, reason, retry), veto)
            if veto.as_ref().is_none_or(|veto| retry > veto.retry()) =>
        {
            Some(Decision::Refuse(refuse(&attempt, &charges[place], reason, retry)))
        }
        (_, Some(veto)) => {
            announce(&route, &veto, false, now);
            Some(Decision::Refuse(veto))
        }
        (Verdict::Fetch, None) => {
            let fetch = Fetch::new(&attempt, &charges, fetch);
            Some(Decision::Wait(Waiting::for_redis(Arc::clone(&route), fetch)))
        }
        (Verdict::Wait(wait), None) => {
            taken.add(&route, &charges);
            let taken = std::mem::take(&mut taken);
            Some(Decision::Wait(Waiting::for_turn(Arc::clone(&route), &charges, taken, now, wait)))
        }
        (Verdict::Pass | Verdict::Refuse(..), None) => {
            taken.add(&route, &charges);
            None
        }
    };
    drop(charges);
    drop(attempt);
    stop.unwrap_or_else(|| Decision::Pass(Entry::start(route, taken, now)))
}

#[inline]
fn report_shadows(attempt: &Attempt<'_, impl Call>, charges: &[Charge<'_>]) {
    for shadow in charges.iter().filter(|charge| charge.rule.is_shadow) {
        if let Some((reason, retry)) = shadow.refusal() {
            refuse(attempt, shadow, reason, retry);
        }
    }
}

/// Counts and announces one rule's refusal.
#[cold]
fn refuse(
    attempt: &Attempt<'_, impl Call>,
    charge: &Charge<'_>,
    reason: Reason,
    retry: Retry,
) -> Refusal {
    let (route, rule, now) = (attempt.route, charge.rule, attempt.now);
    let (state, label) = (&rule.active.state, &rule.active.label);
    if rule.is_shadow { &state.shadow_refused } else { &state.refused }.fetch_add(1, Relaxed);
    if let Some(spec) = rule.spec().filter(|spec| spec.key.is_some() && !reason.is_setup_error()) {
        let key = charge.claim.key;
        let mask = (!route.common.is_replay.load(Relaxed)).then_some((key >> 24) as u16);
        state.top_keys.count(key, || attempt.key_reader(spec).describe(mask));
    }
    let is_gate = rule.spec().is_none();
    if is_gate && state.shedding_until.swap((now + SECOND).0, Relaxed) == 0 {
        route.common.events.emit(&Event::Overload { rule: &label.id, shedding: true }, now);
    }
    let refusal =
        Refusal::new(Arc::clone(label), if is_gate { Reason::Overload } else { reason }, retry)
            .with_balance(charge.balance(&route.http));
    announce(route, &refusal, rule.is_shadow, now);
    refusal
}

fn announce(route: &Route, refusal: &Refusal, shadow: bool, now: Timestamp) {
    if !shadow {
        route.recorder.at(now).count(Counter::Refused);
    }
    route.common.events.emit(&Event::Refused { resource: route.name(), refusal, shadow }, now);
}
