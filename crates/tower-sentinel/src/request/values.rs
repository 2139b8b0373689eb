//! Keys from headers, queries and cookies, read as a service would read them, so that another
//! spelling of one value is not another key.

use std::borrow::Cow;

use http::header::COOKIE;
use percent_encoding::percent_decode;
use tower_sentinel_core::KeyValue;

use crate::view::RequestView;

/// Frameworks disagree on which of several values counts, so a caller could show us one and the
/// service another.
fn only<'a>(mut values: impl Iterator<Item = Cow<'a, [u8]>>) -> KeyValue<'a> {
    match values.next() {
        None => KeyValue::Missing,
        Some(first) if values.all(|other| other == first) => KeyValue::Present(first),
        Some(_) => KeyValue::Ambiguous,
    }
}

pub(super) fn header<'a>(request: RequestView<'a>, name: &str) -> KeyValue<'a> {
    match only(
        request
            .headers()
            .get_all(name)
            .into_iter()
            .map(|value| value.as_bytes().trim_ascii().into()),
    ) {
        // HTTP/2 has the host in the URI.
        KeyValue::Missing if name == "host" => {
            request.uri().authority().map(|host| Cow::Borrowed(host.as_str())).into()
        }
        value => value,
    }
}

pub(super) fn query<'a>(request: RequestView<'a>, name: &str) -> KeyValue<'a> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    only(pairs.filter(|(own, _)| own == name).map(|(_, value)| match value {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }))
}

pub(super) fn cookie<'a>(request: RequestView<'a>, name: &str) -> KeyValue<'a> {
    let pairs = request
        .headers()
        .get_all(COOKIE)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    only(pairs.filter_map(|pair| {
        let (own, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        let value = value[1..].trim_ascii();
        let unquoted =
            value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(value);
        percent_decode(own.trim_ascii()).eq(name.bytes()).then(|| percent_decode(unquoted).into())
    }))
}
