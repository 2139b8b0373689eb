//! A count that starts again with each hour, day, week or month of the calendar.

mod calendar;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use self::calendar::{Calendar, QUARTER, Quarter, Unit};
use super::claim::{Algorithm, Change, Claim, Commit, Denial, MOST_OWED};
use super::definition::{Definition, Override, Profile, never_fits};
use crate::refusal::{Balance, Reason, Retry};
use crate::time::{Nanos, Timestamp};
use crate::value::text::{require, section};
use crate::value::{Invalid, Rate, at, hint};
use crate::wall_clock::WallClock;

section! {
    /// A count that starts again with each hour, day, week (on Monday) or month of the calendar.
    Quota {
        required {
            /// The limit, such as "1000000/month".
            rate: Rate,
        }
        optional {
            /// Whose calendar, such as "Europe/Berlin": UTC by default.
            time_zone: String,
        }
    }
}

impl Quota {
    fn zone(&self) -> Result<TimeZone, Invalid> {
        let Some(name) = self.time_zone.as_deref().map(str::trim) else { return Ok(TimeZone::UTC) };
        TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            let known: Vec<String> = jiff::tz::db().available().map(|it| it.to_string()).collect();
            let hint = hint(name, known.iter().map(String::as_str));
            let problem = format!("{name:?} is not a time zone such as \"Europe/Berlin\"{hint}");
            Invalid::new("time_zone", problem)
        })
    }

    fn unit(&self) -> Unit {
        Unit::of(self.rate).unwrap_or(Unit::Day)
    }
}

impl Definition for Quota {
    fn validate(&self) -> Result<(), Invalid> {
        at("rate", self.rate.check_amount())?;
        require! {
            Unit::of(self.rate).is_some() => "rate",
                "a quota is by the hour, day, week or month; for any other length use a window";
            self.rate.count.fract() == 0.0 => "rate", "a quota counts whole calls";
        }
        self.zone().map(drop)
    }

    fn describe(&self) -> String {
        let zone = self.time_zone.as_deref().unwrap_or("UTC");
        format!("at most {} in each calendar {} ({zone})", self.rate.count, self.unit().name())
    }

    fn profile(&self) -> Profile {
        Profile {
            calendar_unit: Some(self.unit().name()),
            settles: true,
            takes_cluster: true,
            ..Profile::budget()
        }
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.rate = fields.rate.take().unwrap_or(self.rate);
    }

    fn warning(&self, cost: u32) -> Option<String> {
        never_fits(cost, self.rate.count)
    }
}

/// A count is kept for so many quarters into the next period, in case the wall clock steps back.
const KEPT_FOR: Quarter = 2;
const QUARTER_BITS: u32 = 24;

#[derive(Clone)]
pub(crate) struct CalendarQuota {
    limit: i64,
    calendar: Arc<Calendar>,
    wall: Arc<WallClock>,
}

/// Packed into two words, since a keyed quota holds millions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// Below zero after a grant.
    used: i64,
    /// The debt, above the quarter of the last change.
    packed: u64,
}

/// A [`Usage`], as of now.
struct Account {
    used: i64,
    debt: i64,
    at: Quarter,
    period: Range<Quarter>,
}

impl Account {
    /// Moves debt into whatever room there is.
    fn pay(&mut self, limit: i64) {
        let paid = self.debt.min(limit - self.used).max(0);
        (self.used, self.debt) = (self.used + paid, self.debt - paid);
    }

    fn pack(&self) -> Usage {
        let debt = (self.debt as u64).min(MOST_OWED);
        Usage { used: self.used, packed: debt << QUARTER_BITS | u64::from(self.at) }
    }
}

impl CalendarQuota {
    pub(crate) fn new(quota: &Quota, wall: &Arc<WallClock>) -> Self {
        let calendar = Calendar::new(quota.unit(), quota.zone().unwrap_or(TimeZone::UTC));
        Self { limit: quota.rate.count as i64, calendar: calendar.into(), wall: Arc::clone(wall) }
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit as u64
    }

    pub(crate) fn with_limit(&self, limit: u64) -> Self {
        Self { limit: limit.min(MOST_OWED << 12) as i64, ..self.clone() }
    }

    /// A period's mean length, and the bounds of those before, at and after `now`.
    pub(crate) fn periods_around(&self, now: Timestamp) -> (Duration, [Duration; 4]) {
        let Range { start, end } = self.open(&Usage::default(), now).period;
        let (before, after) =
            (self.calendar.period(start.saturating_sub(1)), self.calendar.period(end));
        let bounds = [before.start, start, end, after.end];
        let mean = Duration::from_nanos(self.calendar.unit.mean());
        (mean, bounds.map(|it| Duration::from_nanos(u64::from(it) * QUARTER)))
    }

    /// The time until a call of this cost fits after such a debt.
    pub(crate) fn time_to_pay(&self, debt: u64, cost: u32, now: Timestamp) -> Duration {
        let account =
            Account { debt: debt.min(MOST_OWED) as i64, ..self.open(&Usage::default(), now) };
        Duration::from_nanos(self.time_until(&account, cost.into(), now))
    }

    #[inline]
    fn open(&self, usage: &Usage, now: Timestamp) -> Account {
        let at = ((self.wall.at(now) / QUARTER) as Quarter).min((1 << QUARTER_BITS) - 1);
        let last = (usage.packed % (1 << QUARTER_BITS)) as Quarter;
        let debt = (usage.packed >> QUARTER_BITS) as i64;
        let mut account = Account { used: usage.used, debt, at, period: self.calendar.present(at) };
        if last < account.period.start {
            // The key's plan may have been unknown when it was charged.
            account.pay(self.limit);
            account.used = 0;
            if account.debt > 0 {
                let between = self.calendar.periods_since(last, account.period.start).max(1) - 1;
                account.debt = (account.debt - self.limit.saturating_mul(between as i64)).max(0);
            }
        } else if last >= account.period.end {
            // The wall clock has stepped back, and the count stays. A step of more than a period
            // is the end of a wrong date, which nobody should have to wait for.
            let later = self.calendar.period(last);
            if later.start <= account.period.end {
                (account.at, account.period) = (last, later);
            }
        }
        account.pay(self.limit);
        account
    }

    /// The time until a call of this cost fits, once the present period is over.
    #[cold]
    fn time_until(&self, account: &Account, cost: i64, now: Timestamp) -> Nanos {
        let spare = self.limit - cost;
        let periods = ((account.debt - spare).max(0) as u64).div_ceil(self.limit.max(1) as u64);
        self.calendar.start_after(account.period.end, periods).saturating_sub(self.wall.at(now))
    }
}

impl Algorithm for CalendarQuota {
    type State = Usage;

    const COMMIT: Commit = Commit::OnArrival;

    #[inline]
    fn check(&self, usage: &mut Usage, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let (account, cost) = (self.open(usage, claim.now), i64::from(claim.cost));
        *usage = account.pack();
        let room = self.limit - account.used;
        if account.debt == 0 && cost <= room && (self.limit > 0 || room > 0) {
            return Ok(0);
        }
        let retry = if cost > self.limit || self.limit == 0 {
            Retry::Never
        } else {
            Retry::After(self.time_until(&account, cost, claim.now))
        };
        Err(Denial::Refuse(Reason::Rate, retry))
    }

    #[inline]
    fn commit(&self, usage: &mut Usage, claim: &Claim<'_>) -> Timestamp {
        let mut account = self.open(usage, claim.now);
        account.used += i64::from(claim.cost);
        *usage = account.pack();
        Timestamp(account.at.into())
    }

    fn undo(&self, usage: &mut Usage, claim: &Claim<'_>, ticket: Timestamp) {
        self.change(usage, claim, Change::Refund { ticket, amount: claim.cost });
    }

    fn change(&self, usage: &mut Usage, claim: &Claim<'_>, change: Change) {
        let mut account = self.open(usage, claim.now);
        match change {
            Change::Refund { ticket, amount } if ticket.0 >= account.period.start.into() => {
                account.used -= i64::from(amount);
            }
            Change::Charge(amount) => account.debt += amount.min(MOST_OWED) as i64,
            Change::Grant(amount) => account.used -= amount.min(MOST_OWED) as i64,
            Change::Reset => (account.used, account.debt) = (0, 0),
            Change::Refund { .. } | Change::Pause(_) => {}
        }
        account.pay(self.limit);
        *usage = account.pack();
    }

    fn size(&self) -> Option<u64> {
        Some(self.limit as u64)
    }

    fn is_idle(&self, usage: &Usage, now: Timestamp) -> bool {
        let Account { used, debt, at, period } = self.open(usage, now);
        used == 0 && debt == 0 && (usage.used == 0 || at >= period.start + KEPT_FOR)
    }

    /// What was granted is not lost to a flood of other keys.
    fn is_pinned(usage: &Usage) -> bool {
        usage.used < 0
    }

    fn balance(&self, usage: &Usage, claim: &Claim<'_>) -> Option<Balance> {
        let account = self.open(usage, claim.now);
        let [start, end] =
            [account.period.start, account.period.end].map(|it| u64::from(it) * QUARTER);
        let reset = match account.debt {
            0 => end.saturating_sub(self.wall.at(claim.now)),
            _ => self.time_until(&account, 1, claim.now),
        };
        Some(Balance {
            limit: self.limit as u64,
            period: Some(Duration::from_nanos(end - start)),
            remaining: (self.limit - account.used).max(0) as u64,
            reset: Duration::from_nanos(reset),
            debt: account.debt as u64,
        })
    }
}
