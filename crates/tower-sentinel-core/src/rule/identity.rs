//! A rule's identity, which ties it to its state, metrics and Redis keys. Never its position.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use super::validate::ValidRule;
use crate::value::text::Invalid;

/// The rule's `name`, or else a text such as `POST /login window/1min by ip`.
pub(super) fn describe(rule: &ValidRule) -> Arc<str> {
    if let Some(name) = &rule.name {
        return name.trim().into();
    }
    let mut text = format!("{} {}", rule.pattern, rule.strategy.name());
    let mut append = |label: &str, part: Option<&dyn std::fmt::Display>| {
        if let Some(part) = part {
            // Writing to a `String` cannot fail.
            let _ = write!(text, "{label}{part}");
        }
    };
    append("/", rule.profile.period.as_ref().map(|part| part as _));
    append("/", rule.profile.calendar_unit.as_ref().map(|part| part as _));
    append(" by ", rule.key.as_ref().map(|part| part as _));
    append(" matching ", rule.only_keys.as_ref().map(|part| part as _));
    append(" from ", rule.origin.as_ref().map(|part| part as _));
    append(" counting ", rule.counted.as_ref().map(|part| part as _));
    append(" via ", rule.entrance.as_ref().map(|part| part as _));
    // Their values may be secrets, and an identity is shown in logs and metrics.
    for (label, conditions) in [(" when ", &rule.when), (" unless ", &rule.unless)] {
        conditions.iter().flat_map(|it| it.keys()).for_each(|key| append(label, Some(key)));
    }
    text.into()
}

/// Numbers the unnamed rules that share a description. An enforced rule keeps the plain one, so
/// that adding a shadow beside it changes nothing for it.
pub(super) fn tell_apart(rules: &mut [ValidRule]) -> Result<(), Invalid> {
    let mut families: HashMap<Arc<str>, Vec<usize>> = HashMap::with_capacity(rules.len());
    for (place, rule) in rules.iter().enumerate() {
        let family = families.entry(Arc::clone(&rule.family)).or_default();
        if family.first().is_some_and(|&first| rule.name.is_some() || rules[first].name.is_some()) {
            let message =
                format!("another rule is also called {:?}; give each its own name", rule.family);
            return Err(Invalid { rule: Some(place), ..Invalid::new("name", message) });
        }
        family.push(place);
    }
    for mut family in families.into_values().filter(|family| family.len() > 1) {
        family.sort_by_cached_key(|&place| {
            let rule = &rules[place];
            let text = format!("{:?}", rule.written);
            (!rule.is_enabled(), rule.is_shadow(), !rule.is_cluster(), text)
        });
        for (rank, &place) in family.iter().enumerate().skip(1) {
            rules[place].id = format!("{} #{}", rules[place].family, rank + 1).into();
        }
    }
    Ok(())
}
