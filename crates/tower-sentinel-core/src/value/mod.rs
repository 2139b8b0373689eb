//! The values that rules are made of, how they are read from text, and their common checks.

mod rate;
pub(crate) mod text;

pub use rate::{Period, Rate};
pub use text::{BadValue, Invalid, closest, hint};

use self::text::require;

const MAX_BUCKETS: u32 = 1000;

/// Names the field in which a value is bad.
pub(crate) fn at<T>(field: &str, checked: Result<T, BadValue>) -> Result<T, Invalid> {
    checked.map_err(|problem| Invalid::new(field, problem))
}

pub(crate) fn check_period(field: &str, period: Option<Period>) -> Result<(), Invalid> {
    at(field, period.map_or(Ok(()), |period| period.check(false)))
}

pub(crate) fn check_buckets(field: &str, buckets: Option<u32>) -> Result<(), Invalid> {
    let in_range = buckets.is_none_or(|count| (1..=MAX_BUCKETS).contains(&count));
    require!(in_range => field, "must be from 1 to {MAX_BUCKETS}");
    Ok(())
}

pub(crate) fn check_ratio(field: &str, ratio: Option<f64>) -> Result<(), Invalid> {
    let in_range = ratio.is_none_or(|ratio| (0.0..=1.0).contains(&ratio));
    require!(in_range => field, "must be from 0 to 1; for 50% write 0.5");
    Ok(())
}
