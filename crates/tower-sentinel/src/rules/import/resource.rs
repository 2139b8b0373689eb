//! Java's resource names as our patterns.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_sentinel_core::rule::{Method, Pattern, Resource};

use super::record::Record;
use crate::rules::error::RulesError;

/// Ordinary characters in Java's names that mean something in our patterns.
const SPECIAL: &AsciiSet = &CONTROLS.add(b'*').add(b'?').add(b'#').add(b'%').add(b'{').add(b'}');
/// What the Spring adapter calls all requests together.
const ALL_REQUESTS: &str = "spring-mvc-total-url-request";

fn split_method(name: &str) -> (Option<&str>, &str) {
    match name.split_once([':', ' ']) {
        Some((method, path)) if path.starts_with('/') && method.parse::<Method>().is_ok() => {
            (Some(method), path)
        }
        _ => (None, name),
    }
}

/// `pkg.Service/Method`.
fn is_grpc(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    name.split_once('/').is_some_and(|(service, method)| {
        let is_service = service
            .rsplit_once('.')
            .is_some_and(|(_, last)| last.starts_with(|first: char| first.is_ascii_uppercase()));
        is_service && service.split('.').all(is_word) && is_word(method)
    })
}

/// The method and path that a Java name such as `GET:/a` or `pkg.Service/Method` stands for.
pub fn java_request(name: &str) -> Option<(Option<&str>, std::borrow::Cow<'_, str>)> {
    match split_method(name) {
        (method, path) if path.starts_with('/') => Some((method, path.into())),
        _ => is_grpc(name).then(|| (None, format!("/{name}").into())),
    }
}

/// A rule's `resource`, with its `regex` flag.
pub(super) fn of(record: &Record<'_>) -> Result<Resource, RulesError> {
    let name = record.word("resource")?.ok_or_else(|| record.missing("resource"))?;
    if record.flag("regex")? {
        let (method, regex) = split_method(
            name.strip_prefix('^').filter(|rest| split_method(rest).0.is_some()).unwrap_or(&name),
        );
        let names_method = ["GET", "POST", "PUT", "DELETE", "PATCH"].iter().any(|method| {
            regex.contains(&format!("{method}:/")) || regex.contains(&format!("{method}):"))
        });
        record.require(
            !names_method,
            "resource",
            "can name a method only at its start, as in GET:/a.*; write a rule for each method",
        )?;
        record.require(
            !regex.contains(r"\{"),
            "resource",
            "is matched against paths here, not templates; write [^/]+ in place of \\{name\\}",
        )?;
        // A gRPC method's path has a slash before Java's name for it.
        let may_be_grpc = regex.contains('/')
            && regex.trim_start_matches(['^', '(']).starts_with(char::is_alphabetic);
        return Ok(Resource::regex(
            if may_be_grpc {
                format!("/?(?:{})", regex.trim_start_matches('^'))
            } else {
                regex.to_owned()
            },
            method,
        ));
    }
    Ok(named(&name, record))
}

pub(super) fn named(name: &str, record: &Record<'_>) -> Resource {
    if name.contains('*') {
        record.note("`*` is an ordinary character here, as in Java; for a wildcard, edit the imported pattern");
    }
    match java_request(name) {
        Some((method, path)) => path_pattern(method, &path, record),
        None if name == ALL_REQUESTS => "*".into(),
        None => plain(name),
    }
}

pub(super) fn plain(name: &str) -> Resource {
    Some(Resource::from(name))
        .filter(|text| matches!(Pattern::parse(text), Ok(Pattern::Name(_))))
        .unwrap_or_else(|| Resource::name(name))
}

/// Spring's templates are ours, but for `{id:regex}` and parameters within a segment.
fn path_pattern(method: Option<&str>, path: &str, record: &Record<'_>) -> Resource {
    let segments: Vec<&str> = path.split('/').collect();
    let is_whole = |segment: &str| {
        segment.starts_with('{') && segment.ends_with('}') && segment.matches('{').count() == 1
    };
    if method.is_some_and(|method| method.eq_ignore_ascii_case("HEAD")) {
        record.note("HEAD counts as GET, so the rule covers both");
    }
    if path.contains('{') {
        record.note(
            "the template covers every path that fits it, so /users/{id} covers /users/me too",
        );
    }
    if segments
        .iter()
        .any(|segment| segment.contains('{') && (!is_whole(segment) || segment.contains(':')))
    {
        return Resource::regex(ant_to_regex(path, false), method);
    }
    let encode = |segment: &&str| match segment.strip_prefix(':') {
        _ if is_whole(segment) => (*segment).to_owned(),
        Some(rest) => format!("%3A{}", utf8_percent_encode(rest, SPECIAL)),
        None if segment.contains(['*', '?', '#', '%', '}']) => {
            utf8_percent_encode(segment, SPECIAL).to_string()
        }
        None => (*segment).to_owned(),
    };
    let path = segments.iter().map(encode).collect::<Vec<_>>().join("/");
    method
        .map_or_else(|| path.clone(), |method| format!("{} {path}", method.to_ascii_uppercase()))
        .into()
}

/// An Ant pattern, or with `wildcards` off a Spring template, as a regular expression.
pub(super) fn ant_to_regex(mut pattern: &str, wildcards: bool) -> String {
    let mut regex = String::new();
    while let Some(first) = pattern.chars().next() {
        let length = match (first, closing_brace(pattern)) {
            ('/', _) if wildcards && (pattern == "/**" || pattern.starts_with("/**/")) => {
                regex.push_str("(?:/.*)?");
                3
            }
            ('*' | '?', _) if wildcards => {
                regex.push_str(if first == '*' { "[^/]*" } else { "[^/]" });
                1
            }
            (_, Some(end)) => {
                regex.push_str(
                    &pattern[1..end]
                        .split_once(':')
                        .map_or("[^/]+".to_owned(), |(_, own)| format!("(?:{own})")),
                );
                end + 1
            }
            _ => {
                regex.push_str(&regex_syntax::escape(&pattern[..first.len_utf8()]));
                first.len_utf8()
            }
        };
        pattern = &pattern[length..];
    }
    regex
}

/// Where the brace that starts `text` closes, if it does so within a parameter's length.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.starts_with('{').then_some(())?;
    text.bytes().take(256).position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}
