//! Telling a rule's kind from its fields, since Sentinel's files do not say.

use std::collections::HashSet;
use std::str::FromStr;

use super::record::Record;
use crate::rules::error::RulesError;

/// The kinds of rule in Java Sentinel's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SentinelKind {
    /// `FlowRule`.
    Flow,
    /// `DegradeRule`: a circuit breaker.
    Degrade,
    /// `ParamFlowRule`.
    Param,
    /// `AuthorityRule`.
    Authority,
    /// `SystemRule`.
    System,
    /// `GatewayFlowRule`.
    Gateway,
    /// The gateway's `ApiDefinition`.
    Api,
}

use SentinelKind::{Api, Authority, Degrade, Flow, Gateway, Param, System};

/// Each kind's name, and the fields that no other kind has.
const KINDS: [(SentinelKind, &str, &[&str]); 7] = [
    (Api, "api", &["apiName", "predicateItems"]),
    (System, "system", &["qps", "maxThread", "avgRt", "highestSystemLoad", "highestCpuUsage"]),
    (Param, "param", &["paramIdx", "paramFlowItemList", "durationInSec", "burstCount"]),
    (
        Gateway,
        "gateway",
        &[
            "resourceMode",
            "intervalSec",
            "intervalUnit",
            "paramItem",
            "burst",
            "maxQueueingTimeoutMs",
        ],
    ),
    (
        Degrade,
        "degrade",
        &["timeWindow", "minRequestAmount", "statIntervalMs", "slowRatioThreshold"],
    ),
    (Flow, "flow", &[]),
    (Authority, "authority", &[]),
];
const CHOOSE: &str = "say which with sentinelctl's --kind, or `Loader::sentinel_kind`";

impl FromStr for SentinelKind {
    type Err = RulesError;

    fn from_str(text: &str) -> Result<Self, RulesError> {
        let found = KINDS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(kind, ..)| *kind).ok_or_else(|| {
            RulesError::new(format_args!(
                "the kinds are {}",
                KINDS.map(|(_, name, _)| name).join(", ")
            ))
        })
    }
}

/// Taken for a white list, a flow rule that lacks its `count` would refuse everybody.
fn looks_like_flow(record: &Record<'_>) -> Result<bool, RulesError> {
    let is_for_all = matches!(record.word("limitApp")?.as_deref(), Some("default" | "other"));
    Ok(record.has_any(&["grade", "controlBehavior"])
        || record.misspelling_of("count").is_some()
        || (is_for_all && !record.has_any(&["strategy"])))
}

/// `None` for a rule with only a resource and a count, which several kinds can be.
fn by_fields(record: &Record<'_>) -> Result<Option<(SentinelKind, &'static str)>, RulesError> {
    let has_count = record.has_any(&["count"]);
    let mut fitting = KINDS
        .iter()
        .filter(|(kind, _, own)| record.has_any(own) && !(*kind == System && has_count));
    match (fitting.next(), fitting.next()) {
        (Some((_, first, _)), Some((_, second, _))) => Err(record.error(
            "",
            format_args!("has fields of both a {first} rule and a {second} rule; {CHOOSE}"),
        )),
        (Some((Gateway, ..)), None) if record.has_any(&["strategy", "refResource"]) => Err(record
            .error(
                "",
                format_args!("has fields of both a gateway rule and a flow rule; {CHOOSE}"),
            )),
        (Some((kind, name, _)), None) => Ok(Some((*kind, name))),
        (None, _) if !has_count && record.has_any(&["limitApp"]) && !looks_like_flow(record)? => {
            Ok(Some((Authority, "authority")))
        }
        (None, _) => Ok(record
            .has_any(&["strategy", "refResource", "warmUpPeriodSec"])
            .then_some((Flow, "flow"))),
    }
}

/// A Java file holds one kind, so a rule whose own fields do not tell is judged by its neighbours.
pub(super) fn tell(
    records: &[Record<'_>],
    given: Option<SentinelKind>,
    api_names: &HashSet<String>,
) -> Result<Vec<SentinelKind>, RulesError> {
    let is_go = |record: &&Record<'_>| {
        record.has_any(&["threshold", "triggerCount"]) && !record.has_any(&["count"])
    };
    if let Some(record) = records.iter().find(is_go) {
        let message = "this is sentinel-golang's dialect, whose numbers mean other things than Java's (its \
                       `controlBehavior` 1 is a queue); write the rule in Java's form, with `count`, or in TOML";
        return Err(record.error("threshold", message));
    }
    if let Some(kind) = given {
        return Ok(records
            .iter()
            .map(|record| if record.has_any(&["apiName"]) { Api } else { kind })
            .collect());
    }
    let told: Vec<_> = records.iter().map(by_fields).collect::<Result<_, _>>()?;
    let neighbour =
        told.iter().flatten().find(|(kind, _)| matches!(kind, Param | Gateway | Degrade));
    let has_flow = told.iter().flatten().any(|(kind, _)| *kind == Flow);
    let settle = |(record, told): (&Record<'_>, &Option<(SentinelKind, &str)>)| {
        match (told, neighbour) {
        (Some((kind, _)), _) => Ok(*kind),
        (None, _) if record.word("resource")?.is_some_and(|name| api_names.contains(&name)) => Ok(Gateway),
(None, Some((Gateway, _))) if !has_flow => Ok(Gateway),
        (None, Some((kind, name))) if !has_flow && (*kind != Degrade || !record.has_any(&["controlBehavior"])) => {
            Err(record.error("", format_args!("could be a flow rule, or a {name} rule like its neighbours but incomplete; {CHOOSE}")))
        }
        (None, _) => Ok(Flow),
    }
    };
    records.iter().zip(&told).map(settle).collect()
}
