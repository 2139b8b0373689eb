//! Each rule in a plain line.

use tower_sentinel_core::rule::{Cost, Keys, Overload, Pattern, RuleSet, Scope, ValidRule};

use crate::words::counted;

pub(crate) fn all(set: &RuleSet) -> Vec<String> {
    set.rules.iter().map(|rule| explain(rule)).chain(overload(&set.overload)).collect()
}

fn subject(pattern: &Pattern) -> String {
    match pattern {
        Pattern::Any => "every request".to_owned(),
        Pattern::Host { .. } => format!("calls to {pattern}"),
        Pattern::Name(name) => format!("{name:?}"),
        Pattern::Path(_) | Pattern::Regex { .. } => pattern.to_string(),
    }
}

fn explain(rule: &ValidRule) -> String {
    let cost = rule.cost.as_ref().map(|cost| match cost {
        Cost::Fixed(amount) => format!("each call costs {amount}"),
        Cost::Custom(name) => format!("each call costs what {name:?} says"),
        other => format!("each call costs {other:?}"),
    });
    let clauses = [
        Some(rule.strategy.describe()),
        rule.key.as_ref().map(|key| format!("for each {key}")),
        rule.only_keys.as_ref().map(|regex| format!("if it matches {regex:?}")),
        rule.overrides
            .as_ref()
            .map(|overrides| format!("with {}", counted(overrides.len() as u64, "override"))),
        rule.origin.as_ref().map(|origins| format!("when the origin is {origins}")),
        rule.counted.as_deref().map(|other| format!("counting {} instead", subject(other))),
        rule.entrance.as_deref().map(|entrance| format!("while serving {}", subject(entrance))),
        cost,
        (rule.cluster == Some(Scope::Cluster)).then(|| "across the cluster".to_owned()),
        (rule.cluster == Some(Scope::PerNode))
            .then(|| "times the number of nodes, across the cluster".to_owned()),
        rule.is_shadow().then(|| "only watching".to_owned()),
        (!rule.is_enabled()).then(|| "turned off".to_owned()),
    ];
    let name = rule.name.as_ref().map_or(String::new(), |name| format!("[{name}] "));
    format!(
        "{name}{}: {}",
        subject(&rule.pattern),
        clauses.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}

fn overload(overload: &Overload) -> Option<String> {
    let limits = [
        (overload.adaptive == Some(true)).then(|| match overload.client_key() {
            [] => "shed when a queue builds".to_owned(),
            key => {
                format!("shed when a queue builds, the busiest {} first", Keys::from(key.to_vec()))
            }
        }),
        overload.max_rate.map(|rate| format!("at most {rate}")),
        overload.max_in_flight.map(|count| format!("at most {count} in flight")),
        overload.max_latency.map(|latency| format!("refused above a mean latency of {latency}")),
        overload.max_cpu.map(|share| format!("shed above {share} of the CPU quota")),
        overload.max_load.map(|load| format!("shed above a load of {load}")),
    ];
    let limits: Vec<String> = limits.into_iter().flatten().collect();
    let shadow = if overload.shadow == Some(true) { ", only watching" } else { "" };
    (!limits.is_empty())
        .then(|| format!("all inbound requests together: {}{shadow}", limits.join(", ")))
}
