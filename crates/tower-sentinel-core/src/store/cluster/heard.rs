//! What Redis last said of one key, and for how long that is trusted.

use std::time::Duration;

use super::order::{Ask, Demand, Reply};
use super::rule::Edition;
use crate::refusal::Balance;
use crate::strategy::Refused;
use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp, nanos};

/// A refund or a change by hand can end a refusal at any time. So it is trusted for a quarter of
/// the time that refusals have lasted, within these bounds.
const TRUST: (Nanos, Nanos) = (MILLISECOND, 500 * MILLISECOND);
/// For a refusal whose end nobody knows, such as for want of a permit.
const SHORT_TRUST: Nanos = 50 * MILLISECOND;
/// After so many refusals in a row, a dearer call is told a cheaper one's retry time.
const FLOOD: u32 = 4;

/// A call on another thread may have read the clock before `now`, so what lasts no time must not
/// end then.
pub(super) fn end_of(length: Nanos, now: Timestamp) -> Timestamp {
    if length == 0 { Timestamp::default() } else { now + length }
}

#[derive(Default)]
pub(super) struct Heard {
    edition: Edition,
    at: Timestamp,
    remaining: u64,
    reset: Timestamp,
    debt: u64,
    banned_until: Timestamp,
    /// The cost that did not fit, and when it will, if that is known.
    short: Option<(u64, Option<Timestamp>)>,
    trusted_until: Timestamp,
    /// When the refusals in a row began, and how many there are.
    streak: (Timestamp, u32),
}

impl Heard {
    /// `is_short` if the demand's `least` is to be refused from now on.
    pub(super) fn note(
        &mut self,
        edition: Edition,
        demand: &Demand,
        reply: &Reply,
        is_short: bool,
        now: Timestamp,
    ) {
        let (wait, is_banned) = (nanos(reply.wait), !reply.ban.is_zero());
        let short = match demand.ask {
            Ask::Nothing => {
                self.short.filter(|it| edition == self.edition && reply.remaining < it.0)
            }
            _ => is_short.then(|| (demand.least, (wait > 0).then_some(now + wait))),
        };
        let is_in_a_row =
            reply.granted.is_none() && self.streak.1 > 0 && now - self.trusted_until < SECOND;
        let streak = if is_in_a_row { self.streak } else { (now, 0) };
        let longest = if wait > 0 || is_banned { TRUST.1 } else { SHORT_TRUST };
        let is_refusal = is_short || is_banned;
        let trust = if is_refusal { ((now - streak.0) / 4).clamp(TRUST.0, longest) } else { 0 };
        *self = Self {
            edition,
            at: now,
            remaining: reply.remaining,
            reset: now + nanos(reply.reset),
            debt: reply.debt,
            banned_until: end_of(nanos(reply.ban), now),
            short,
            trusted_until: end_of(trust, now),
            streak: (streak.0, streak.1.saturating_add(is_refusal.into())),
        };
    }

    /// This node has changed the budget since.
    pub(super) fn distrust(&mut self) {
        self.trusted_until = Timestamp::default();
    }

    #[inline]
    pub(super) fn trusted_until(&self) -> Timestamp {
        self.trusted_until
    }

    pub(super) fn ban(&self, now: Timestamp) -> Nanos {
        self.banned_until - now
    }

    /// Whether there was room for this cost, ban or not.
    pub(super) fn covers(&self, cost: u32) -> bool {
        self.remaining >= cost.max(1).into()
    }

    /// Whether the key is known to have had no ban a moment ago.
    pub(super) fn is_unbanned(&self, now: Timestamp) -> bool {
        self.edition != Edition::default() && self.ban(now) == 0 && now - self.at < TRUST.1
    }

    /// What Redis would say to this cost, unless somebody has changed the budget.
    pub(super) fn refusal(&self, edition: Edition, cost: u32, now: Timestamp) -> Option<Refused> {
        let (cost, ban) = (u64::from(cost), self.ban(now));
        let applies = |(least, until): &(u64, Option<Timestamp>)| {
            let fits = cost == *least || (cost > *least && self.streak.1 >= FLOOD);
            fits && edition == self.edition && now < until.unwrap_or(self.trusted_until)
        };
        let short = self.short.filter(applies);
        let wait = short.and_then(|it| it.1).map_or(0, |until| until - now);
        (short.is_some() || (ban > 0 && (self.short.is_none() || self.streak.1 >= FLOOD)))
            .then_some(Refused { wait, ban, begins_ban: false })
    }

    /// For an outage: what is known to be spent, whatever the call's exact cost.
    pub(super) fn last_refusal(
        &self,
        edition: Edition,
        cost: u32,
        now: Timestamp,
    ) -> Option<Refused> {
        let short = self.short.filter(|it| edition == self.edition && u64::from(cost) >= it.0);
        let (wait, ban) = (short.and_then(|it| it.1).map_or(0, |until| until - now), self.ban(now));
        (wait > 0 || ban > 0).then_some(Refused { wait, ban, begins_ban: false })
    }

    /// `whole` is the balance of an unused budget, and `spare` what the node holds of this one.
    pub(super) fn balance(
        &self,
        edition: Edition,
        whole: Balance,
        spare: u64,
        now: Timestamp,
    ) -> Option<Balance> {
        let (remaining, reset) = (self.remaining + spare, self.reset.since(now));
        let own = Balance { remaining, reset, debt: self.debt, ..whole };
        (edition == self.edition).then(|| own.under_ban(Duration::from_nanos(self.ban(now))))
    }

    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        let spent_until = self.short.and_then(|it| it.1).unwrap_or_default();
        now >= spent_until.max(self.banned_until).max(self.trusted_until)
    }
}
