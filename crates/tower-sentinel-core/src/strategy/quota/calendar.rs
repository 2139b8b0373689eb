//! Where hours, days, weeks and months begin in a time zone.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::time::{DAY, Nanos, SECOND};
use crate::value::Rate;

/// Quarters of an hour since the Unix epoch. Every zone's hours begin on one.
pub(super) type Quarter = u32;

pub(super) const QUARTER: Nanos = 900 * SECOND;
const AN_HOUR: Quarter = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Hour,
    Day,
    Week,
    Month,
}

impl Unit {
    pub(super) fn of(rate: Rate) -> Option<Self> {
        let mut fixed = [Self::Hour, Self::Day, Self::Week].into_iter();
        if rate.is_monthly {
            Some(Self::Month)
        } else {
            fixed.find(|it| it.mean() == rate.period.0)
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    pub(super) fn mean(self) -> Nanos {
        match self {
            Self::Hour => DAY / 24,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 2_629_746 * SECOND,
        }
    }
}

pub(super) struct Calendar {
    pub(super) unit: Unit,
    zone: TimeZone,
    /// The start and end of the present period.
    present: AtomicU64,
}

impl Calendar {
    pub(super) fn new(unit: Unit, zone: TimeZone) -> Self {
        Self { unit, zone, present: AtomicU64::new(0) }
    }

    /// Like [`period`](Self::period), and quick for as long as it stays the same.
    #[inline]
    pub(super) fn present(&self, now: Quarter) -> Range<Quarter> {
        let known = self.present.load(Relaxed);
        let known = (known >> 32) as Quarter..known as Quarter;
        if known.contains(&now) {
            return known;
        }
        let period = self.period(now);
        self.present.store(u64::from(period.start) << 32 | u64::from(period.end), Relaxed);
        period
    }

    /// The period that holds `at`.
    pub(super) fn period(&self, at: Quarter) -> Range<Quarter> {
        // Every quarter lies well within the library's years.
        let found = self.look_up(at).unwrap_or(at..at);
        found.start.min(at)..found.end.max(at + 1)
    }

    fn look_up(&self, at: Quarter) -> Result<Range<Quarter>, jiff::Error> {
        let seconds = (QUARTER / SECOND) as i64;
        let local = self.zone.to_datetime(jiff::Timestamp::from_second(i64::from(at) * seconds)?);
        let today = local.date();
        let (first, length) = match self.unit {
            Unit::Hour => {
                let start = at.saturating_sub(local.minute() as Quarter / 15);
                return Ok(start..start + AN_HOUR);
            }
            Unit::Day => (today, 1.day()),
            Unit::Week => {
                let since_monday = today.weekday().to_monday_zero_offset();
                (today.checked_sub(since_monday.days())?, 1.week())
            }
            Unit::Month => (today.first_of_month(), 1.month()),
        };
        let start = |date: Date| -> Result<Quarter, jiff::Error> {
            Ok((self.zone.to_timestamp(date.into())?.as_second().max(0) / seconds) as Quarter)
        };
        Ok(start(first)?..start(first.checked_add(length)?)?)
    }

    /// How many periods later than the one that holds `earlier` is the one that begins at `start`.
    pub(super) fn periods_since(&self, earlier: Quarter, start: Quarter) -> u64 {
        let time = u64::from(start.saturating_sub(self.period(earlier).start)) * QUARTER;
        (time + self.unit.mean() / 2) / self.unit.mean()
    }

    /// The start of the period that is `count` after the one that begins at `start`, in nanoseconds.
    pub(super) fn start_after(&self, start: Quarter, count: u64) -> Nanos {
        let middle = self.unit.mean().saturating_mul(count).saturating_add(self.unit.mean() / 2);
        let middle = middle.saturating_add(u64::from(start) * QUARTER) / QUARTER;
        u64::from(self.period(middle as Quarter).start) * QUARTER
    }
}
