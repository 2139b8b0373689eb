//! `sentinelctl upgrade`: a rule file of an earlier release, with the same meaning today.
//!
//! Those read a rate by the month or year as a fixed mean length, and `M` as minutes.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use tower_sentinel_core::rule::{Period, Rate};

const RATE_FIELDS: [&str; 3] = ["rate", "from", "max_rate"];

/// Only those rates change, so comments and layout stay.
pub(crate) fn upgraded(text: &str) -> anyhow::Result<String> {
    let (mut changes, mut text) = (Vec::new(), text.trim_start_matches('\u{feff}').to_owned());
    let document = DeTable::parse(&text).map_err(|error| anyhow::anyhow!("{}", error.message()))?;
    collect(document.get_ref(), &mut changes);
    changes.sort_by_key(|(span, _)| span.start);
    for (span, rate) in changes.into_iter().rev() {
        text.replace_range(span, &format!("\"{rate}\""));
    }
    Ok(text)
}

fn collect(table: &DeTable<'_>, changes: &mut Vec<(Range<usize>, String)>) {
    // A quota is new, and its months are the calendar's.
    for (field, value) in table.iter().filter(|_| !table.contains_key("quota")) {
        let items: &[Spanned<DeValue<'_>>] = match value.get_ref() {
            DeValue::Array(items) => items,
            _ => std::slice::from_ref(value),
        };
        items.iter().filter_map(|it| it.get_ref().as_table()).for_each(|it| collect(it, changes));
        let rate = value.get_ref().as_str().filter(|_| RATE_FIELDS.contains(&&**field.get_ref()));
        changes.extend(rate.and_then(in_fixed_units).map(|rate| (value.span(), rate)));
    }
}

/// `None` if it needs no change, or was no rate before either.
fn in_fixed_units(rate: &str) -> Option<String> {
    let lower = rate.to_lowercase();
    let (count, period) = lower.split_once('/').or(lower.split_once(" per "))?;
    let one =
        if period.trim().starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
    let fixed = format!("{}/{}", count.trim(), format!("{one}{period}").parse::<Period>().ok()?);
    (rate.parse::<Rate>().ok() != Some(fixed.parse().ok()?)).then_some(fixed)
}
