//! Serde's messages in the rule file's terms.

use tower_sentinel_core::rule::closest;

/// For fields that are put directly in a rule, and belong elsewhere.
fn misplaced(field: &str) -> Option<&'static str> {
    Some(match field {
        "id" => "did you mean `name`?",
        "max_wait" | "max_queued" => "it goes inside `concurrency` or `queue`",
        "time_zone" | "timezone" => "`time_zone` goes inside `quota`",
        "burst" => "it goes inside `bucket`",
        _ => return None,
    })
}

pub(super) fn reword(message: &str) -> String {
    if message.starts_with("unknown field") {
        let mut names = message.split('`').skip(1).step_by(2);
        let (unknown, known) = (names.next().unwrap_or_default(), names.collect::<Vec<_>>());
        if let Some(fix) = misplaced(unknown).filter(|_| known.contains(&"resource")) {
            return format!("unknown field; {fix}");
        }
        // What Sentinel and other limiters call our fields.
        let synonyms =
            ["threshold", "count", "qps", "limit", "max", "capacity", "path", "route", "url"];
        let meant = closest(unknown, synonyms).and_then(|synonym| {
            let ours: &[&str] = match synonym {
                "path" | "route" | "url" => &["resource"],
                "capacity" => &["burst"],
                _ => &["rate", "limit", "max_error_ratio", "window"],
            };
            ours.iter().copied().find(|name| known.contains(name))
        });
        let exact = synonyms.contains(&unknown).then_some(meant).flatten();
        return match exact.or_else(|| closest(unknown, known.iter().copied())).or(meant) {
            Some(likely) => format!("unknown field; did you mean `{likely}`?"),
            None => format!("unknown field; the fields here are {}", known.join(", ")),
        };
    }
    let plain = [
        ("u16", "a whole number"),
        ("u32", "a whole number up to 4294967295"),
        ("u64", "a whole number"),
        ("f64", "a number"),
        ("a sequence", "a list in [brackets]"),
        ("a map", "a table"),
    ];
    let reworded = plain.iter().find_map(|(name, words)| {
        Some(format!("{}expected {words}", message.strip_suffix(name)?.strip_suffix("expected ")?))
    });
    reworded.unwrap_or_else(|| message.to_owned())
}
