//! `GatewayFlowRule` and `ApiDefinition`.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use tower_sentinel_core::rule::{Key, MissingKey, Resource, Rule};

use super::param::Shape;
use super::record::Record;
use super::resource;
use crate::rules::error::RulesError;

/// Each API's paths as regular expressions, and whether a rule has named it.
pub(super) struct Apis(HashMap<String, (Vec<String>, Cell<bool>)>);

impl Apis {
    pub(super) fn is_used(&self, definition: &Record<'_>) -> Result<bool, RulesError> {
        Ok(definition
            .word("apiName")?
            .and_then(|name| self.0.get(&name))
            .is_some_and(|(_, is_used)| is_used.get()))
    }
}

pub(super) fn apis<'a>(
    definitions: impl Iterator<Item = &'a Record<'a>>,
) -> Result<Apis, RulesError> {
    let mut apis = Apis(HashMap::new());
    for definition in definitions {
        let name = definition.word("apiName")?.ok_or_else(|| definition.missing("apiName"))?;
        let items = definition.children("predicateItems")?;
        definition.require(
            !items.is_empty(),
            "predicateItems",
            "must hold at least one pattern",
        )?;
        for item in items {
            let pattern = item.word("pattern")?.ok_or_else(|| item.missing("pattern"))?;
            apis.0.entry(name.clone()).or_default().0.push(
                match item.whole("matchStrategy")?.unwrap_or(0) {
                    0 => regex_syntax::escape(&pattern),
                    1 => resource::ant_to_regex(&pattern, true),
                    2 => format!("(?:{pattern})"),
                    _ => {
                        return Err(item.error(
                            "matchStrategy",
                            "must be 0 (exact), 1 (Ant pattern) or 2 (regular expression)",
                        ));
                    }
                },
            );
            item.note_unread();
        }
    }
    Ok(apis)
}

pub(super) fn translate(record: &Record<'_>, apis: &Apis) -> Result<Rule, RulesError> {
    let name = record.word("resource")?.ok_or_else(|| record.missing("resource"))?;
    let mode = record.whole("resourceMode")?.unwrap_or(0);
    // Java finds a rule by its name alone, whatever the mode says.
    let resource = if let Some((paths, is_used)) = apis.0.get(&name) {
        is_used.set(true);
        record.count_list("resource", paths.iter().map(String::as_str))?;
        Resource::regex(paths.join("|"), None)
    } else {
        if resource::java_request(&name).is_none() {
            record.note(match mode {
                0 => "a route id is a plain name here; give it to requests with a resource extractor, or write the route's path",
                _ => "these files do not define this API, so it stays a plain name; load the file of API definitions too",
            });
        }
        resource::named(&name, record)
    };

    let unit = match record.whole("intervalUnit")?.unwrap_or(0) {
        0 => 1,
        1 => 60,
        2 => 3600,
        3 => 86_400,
        _ => return Err(record.error("intervalUnit", "must be 0 (s), 1 (min), 2 (h) or 3 (day)")),
    };
    let seconds =
        record.positive("intervalSec", record.positive("interval", 1)?.saturating_mul(unit))?;
    let shape =
        Shape::read(record, Duration::from_secs(seconds), "burst", ("maxQueueingTimeoutMs", 500))?;
    let rule = shape.apply(record, Rule::new(resource))?;
    record.children("paramItem")?.pop().map_or(Ok(rule.clone()), |item| keyed(&item, rule))
}

fn keyed(item: &Record<'_>, rule: Rule) -> Result<Rule, RulesError> {
    let field = item.word("fieldName")?;
    let field = || field.clone().ok_or_else(|| item.missing("fieldName"));
    let key = match item.whole("parseStrategy")?.unwrap_or(0) {
        0 => Key::Ip,
        1 => Key::Header("host".to_owned()),
        2 => Key::Header(field()?.to_ascii_lowercase()),
        3 => Key::Query(field()?),
        4 => Key::Cookie(field()?),
        _ => {
            return Err(item.error(
                "parseStrategy",
                "must be 0 (address), 1 (host), 2 (header), 3 (query) or 4 (cookie)",
            ));
        }
    };
    let mut rule = rule.key(key).missing_key(MissingKey::Skip);
    let strategy = item.whole("matchStrategy")?.unwrap_or(0);
    if let Some(pattern) = item.text("pattern")?.filter(|pattern| !pattern.is_empty()) {
        rule.only_keys = match strategy {
            0 => Some(regex_syntax::escape(&pattern)),
            2 => Some(pattern.into_owned()),
            3 => Some(format!(".*{}.*", regex_syntax::escape(&pattern))),
            _ => {
                item.note(format_args!(
                    "`pattern` is ignored: in Java, `matchStrategy` {strategy} matches every value"
                ));
                None
            }
        };
    }
    item.note_unread();
    Ok(rule)
}
