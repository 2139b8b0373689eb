//! Keeps Redis's passwords out of the rule text that the API shows, and puts them back on an edit.

use std::ops::Range;

const MARK: &str = "hidden-password-";

/// Where each Redis URL stands, from after its `://`. Comments are searched too.
fn urls(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for (at, _) in text.match_indices(":/") {
        let before = text[..at]
            .trim_end_matches(|letter: char| letter.is_ascii_alphabetic() || letter == '+');
        let scheme = text[before.len()..at].to_ascii_lowercase();
        if found.last().is_some_and(|last| at < last.end)
            || !["redis", "valkey", "unix"].iter().any(|name| scheme.contains(name))
        {
            continue;
        }
        let quote = before
            .trim_end_matches(' ')
            .chars()
            .next_back()
            .filter(|last| matches!(last, '"' | '\''));
        let (start, mut is_escaped) = (at + 2 + usize::from(text[at..].starts_with("://")), false);
        let ends = |letter: char| {
            let is_end = letter == '\n'
                || quote.map_or(letter.is_whitespace(), |quote| letter == quote && !is_escaped);
            is_escaped = quote == Some('"') && letter == '\\' && !is_escaped;
            is_end
        };
        found.push(start..text[start..].find(ends).map_or(text.len(), |length| start + length));
    }
    found
}

/// The URL with `stand_in` for its credentials, if it has any.
fn masked(url: &str, stand_in: &str) -> Option<String> {
    let (before, host) =
        url.rsplit_once('@').map_or((None, url), |(credentials, host)| (Some(credentials), host));
    match (before, url.split_once('?').filter(|(_, query)| query.contains("pass"))) {
        (_, Some((address, _))) => {
            Some(format!("{}?{stand_in}", masked(address, stand_in).as_deref().unwrap_or(address)))
        }
        (Some(_), None) => Some(format!("{stand_in}@{host}")),
        (None, None) => None,
    }
}

fn mark(number: usize) -> String {
    format!("{MARK}{number}")
}

fn replace<E>(
    text: &str,
    mut change: impl FnMut(usize, Range<usize>) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let (mut changed, mut copied) = (String::with_capacity(text.len()), 0);
    for (number, range) in (1..).zip(urls(text)) {
        if let Some(replacement) = change(number, range.clone())? {
            changed.extend([&text[copied..range.start], &replacement]);
            copied = range.end;
        }
    }
    Ok(changed + &text[copied..])
}

pub(crate) fn hide(text: &str) -> String {
    let Ok(hidden) = replace::<std::convert::Infallible>(text, |number, range| {
        Ok(masked(&text[range], &mark(number)))
    });
    hidden
}

/// An edit that hides a password under another address than it came from.
pub(crate) struct MovedPassword {
    pub(crate) line: usize,
}

/// A password goes back only to the address that it came from, or an edit could send it elsewhere.
pub(crate) fn restore(edited: &str, original: &str) -> Result<String, MovedPassword> {
    let known: std::collections::HashMap<String, &str> = (1..)
        .zip(urls(original))
        .filter_map(|(number, range)| {
            Some((masked(&original[range.clone()], &mark(number))?, &original[range]))
        })
        .collect();
    replace(edited, |_, range| match known.get(&edited[range.clone()]) {
        Some(url) => Ok(Some((*url).to_owned())),
        None if edited[range.clone()].contains(MARK) => {
            Err(MovedPassword { line: edited[..range.start].matches('\n').count() + 1 })
        }
        None => Ok(None),
    })
}
