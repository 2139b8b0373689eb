//! Rates such as `5/min`, and the lengths of time in them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::text::{BadValue, as_text, bad, schema};
use crate::time::{DAY, MILLISECOND, Nanos, SECOND, nanos, seconds};

const LONGEST: Nanos = 366 * DAY;
const FASTEST_PER_SECOND: f64 = 1e9;

/// A length of time in a rule, written `100ms`, `2s` or `1.5 min`. Builders take a [`Duration`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub(crate) Nanos);

impl Period {
    /// The same length as a [`Duration`].
    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    pub(crate) fn check(self, may_be_zero: bool) -> Result<(), BadValue> {
        match self.0 {
            0 if !may_be_zero => Err(bad!("must be longer than zero")),
            length if length > LONGEST => Err(bad!("{self} is longer than the limit of 366 days")),
            _ => Ok(()),
        }
    }

    /// The largest unit that divides it evenly, and how many of that unit.
    fn in_units(self) -> (u64, &'static str) {
        let long = [(DAY, "day"), (3600 * SECOND, "h"), (60 * SECOND, "min")];
        let units = long.into_iter().chain([(SECOND, "s"), (MILLISECOND, "ms"), (1000, "us")]);
        if self.0 == 0 {
            return (0, "s");
        }
        let (length, name) =
            units.into_iter().find(|unit| self.0.is_multiple_of(unit.0)).unwrap_or((1, "ns"));
        (self.0 / length, name)
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self(nanos(duration))
    }
}

impl FromStr for Period {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let plain = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        humantime::parse_duration(&plain).map(Self::from).map_err(|_| {
            bad!("{text:?} is not a length of time; write it like \"100ms\", \"2s\" or \"5min\"")
        })
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.in_units();
        write!(f, "{count}{unit}")
    }
}

as_text!(Period, "2s");
schema!(Period, { "type": "string", "examples": ["100ms", "2s", "5min"] });

/// So many calls in so much time, written `100/s`, `5/min` or `4/2s`.
///
/// ```
/// # use tower_sentinel_core::rule::Rate;
/// assert_eq!("5 / Minute".parse(), Ok(Rate::per_minute(5)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub(crate) count: f64,
    pub(crate) period: Period,
    /// The period is a month of the calendar, which only a quota can count.
    pub(crate) is_monthly: bool,
}

impl Rate {
    /// `count` calls in each `period`.
    pub fn new(count: f64, period: Duration) -> Self {
        Self { count, period: period.into(), is_monthly: false }
    }

    /// `count` calls a second.
    pub fn per_second(count: u32) -> Self {
        Self::new(count.into(), Duration::from_secs(1))
    }

    /// `count` calls a minute.
    pub fn per_minute(count: u32) -> Self {
        Self::new(count.into(), Duration::from_secs(60))
    }

    /// `count` calls an hour.
    pub fn per_hour(count: u32) -> Self {
        Self::new(count.into(), Duration::from_secs(3600))
    }

    /// `count` calls a day.
    pub fn per_day(count: u32) -> Self {
        Self::new(count.into(), Duration::from_nanos(DAY))
    }

    /// `count` calls a week.
    pub fn per_week(count: u32) -> Self {
        Self::new(count.into(), Duration::from_nanos(7 * DAY))
    }

    /// `count` calls in each month of the calendar, for a quota.
    pub fn per_month(count: u64) -> Self {
        Self { count: count as f64, period: Period(31 * DAY), is_monthly: true }
    }

    /// How many calls each period holds.
    pub fn count(self) -> f64 {
        self.count
    }

    /// The period. A month's is 31 days.
    pub fn period(self) -> Duration {
        self.period.duration()
    }

    pub(crate) fn each_second(self) -> f64 {
        self.count / seconds(self.period.0)
    }

    /// The same rate with a whole count: below one call, the period stretches instead.
    pub(crate) fn whole(self) -> (u64, Nanos) {
        if self.count > 0.0 && self.count < 1.0 {
            (1, (self.period.0 as f64 / self.count).round() as Nanos)
        } else {
            (self.count as u64, self.period.0)
        }
    }

    /// For all but a quota.
    pub(crate) fn check(self) -> Result<(), BadValue> {
        if self.is_monthly {
            let count = self.count;
            return Err(bad!(
                "months differ in length: to start again on the 1st write quota = {{ rate = \"{self}\" }}, \
                 or for a fixed length \"{count}/30day\""
            ));
        }
        self.check_amount()
    }

    pub(crate) fn check_amount(self) -> Result<(), BadValue> {
        self.period.check(false).map_err(|problem| bad!("the rate's period: {problem}"))?;
        if self.count.is_nan() || self.count < 0.0 {
            Err(bad!("a rate cannot be negative; \"0/s\" refuses everything"))
        } else if self.each_second() > FASTEST_PER_SECOND {
            Err(bad!("{self} is above the limit of 1000000000/s"))
        } else if self.whole().1 > LONGEST {
            Err(bad!("{self} is less than one call in 366 days"))
        } else {
            Ok(())
        }
    }
}

impl FromStr for Rate {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let malformed =
            || bad!("{text:?} is not a rate; write it like \"100/s\", \"5/min\" or \"4/2s\"");
        let lower = text.to_lowercase();
        let (count, period) =
            lower.split_once('/').or(lower.split_once(" per ")).ok_or_else(malformed)?;
        if count.contains(',') {
            return Err(bad!(
                "the comma in {text:?} could mean thousands or a fraction; write 1000 or 1.5"
            ));
        }
        let count = count.trim().replace('_', "");
        if !count.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return Err(malformed());
        }
        let (count, period): (f64, _) = (count.parse().map_err(|_| malformed())?, period.trim());
        let one = if period.starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
        let period = format!("{one}{period}");
        let has_unit = |text: &str, units: &[&str]| {
            text.split(|it: char| !it.is_alphabetic()).any(|word| units.contains(&word))
        };
        let rate = if matches!(&*period.replace(' ', ""), "1month" | "1months" | "1mo") {
            Self { count, ..Self::per_month(0) }
        } else if has_unit(text, &["M"]) {
            return Err(bad!("the M in {text:?} could mean minutes or months; write min or month"));
        } else if has_unit(&period, &["month", "months", "y", "yr", "yrs", "year", "years"]) {
            return Err(bad!(
                "months and years differ in length: write {text:?} in days, as in \"{count}/365day\", \
                 or use a quota, which can start again each month"
            ));
        } else {
            Self { count, period: period.parse().map_err(|_| malformed())?, is_monthly: false }
        };
        rate.check_amount().map(|()| rate)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.in_units() {
            _ if self.is_monthly => write!(f, "{}/month", self.count),
            (1, unit) => write!(f, "{}/{unit}", self.count),
            _ => write!(f, "{}/{}", self.count, self.period),
        }
    }
}

as_text!(Rate, "100/s");
schema!(Rate, { "type": "string", "examples": ["100/s", "5/min", "4/2s"] });
