//! Rules that are valid and probably not what was meant.

use std::collections::HashSet;

use tower_sentinel_core::rule::{
    Cost, Key, Method, PathPattern, Pattern, Rule, RuleSet, ValidRule,
};

pub(crate) fn warnings(set: &RuleSet) -> Vec<String> {
    let parse = |texts: &[String]| {
        texts.iter().filter_map(|text| text.parse().ok()).collect::<Vec<PathPattern>>()
    };
    let (excluded, mut seen, mut warnings) = (parse(&set.http.exclude), HashSet::new(), Vec::new());
    for rule in set.rules.iter().filter(|rule| rule.is_enabled()) {
        let is_repeat = !seen.insert(format!("{:?}", &***rule as &Rule));
        let found = on_pattern(rule, &excluded)
            .into_iter()
            .chain(on_amounts(rule))
            .chain(on_needs(rule, set));
        let found = found.chain(is_repeat.then(|| "repeats an earlier rule".to_owned()));
        warnings.extend(found.map(|warning| format!("`{}` {warning}", rule.id)));
    }
    warnings
}

fn on_pattern(rule: &ValidRule, excluded: &[PathPattern]) -> Option<String> {
    let text = rule.pattern.to_string();
    match &rule.pattern {
        Pattern::Name(name) if name.contains('/') && !name.contains(':') => {
            Some(format!("is a plain name and matches no path; did you mean \"/{name}\"?"))
        }
        Pattern::Path(_) => {
            let (method, path) =
                text.split_once(" /").map_or((Method::OTHER, text.clone()), |(method, rest)| {
                    (Method::new(method), format!("/{rest}"))
                });
            if !path.contains(['{', '*'])
                && excluded.iter().any(|pattern| pattern.matches(method, &path))
            {
                Some("is on an excluded path, and will never apply".to_owned())
            } else {
                (path.len() > 1 && path.ends_with('/')).then(|| {
                    format!(
                        "ends in a slash, and matches only that; for all below it write \"{path}*\""
                    )
                })
            }
        }
        _ => None,
    }
}

fn on_amounts(rule: &ValidRule) -> Option<String> {
    let cost = if let Some(Cost::Fixed(cost)) = rule.cost { cost } else { 1 };
    rule.strategy.warning(cost).filter(|_| rule.overrides.is_none())
}

fn on_needs(rule: &ValidRule, set: &RuleSet) -> Vec<String> {
    let is_inbound = !matches!(rule.pattern, Pattern::Name(_) | Pattern::Host { .. });
    let custom = rule.key_parts().iter().any(|part| matches!(part, Key::Custom(_)))
        || matches!(rule.cost, Some(Cost::Custom(_)));
    let checks = [
        (
            rule.needs_origin() && is_inbound && set.http.origin_header.is_none(),
            "needs origins: set `origin_header` under [http], or give the layer an origin extractor",
        ),
        (custom, "names a custom extractor, which the program must register before loading"),
        (
            rule.is_cluster() && set.redis.is_none(),
            "needs `redis` under [cluster], or $SENTINEL_REDIS_URL where it runs",
        ),
        (
            rule.entrance.is_some() && matches!(rule.pattern, Pattern::Path(_)),
            "has `via` on a path, so it applies only to requests that fit both",
        ),
    ];
    checks
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, warning)| warning.to_owned())
        .collect()
}
