//! The little of gRPC's wire format that the layer needs.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_sentinel_core::{Reason, Refusal};

static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

const UNKNOWN: u16 = 2;
const DEADLINE_EXCEEDED: u16 = 4;
const PERMISSION_DENIED: u16 = 7;
const RESOURCE_EXHAUSTED: u16 = 8;
const UNIMPLEMENTED: u16 = 12;
const INTERNAL: u16 = 13;
const UNAVAILABLE: u16 = 14;
const DATA_LOSS: u16 = 15;

/// The content type, if it is one of gRPC's.
#[inline]
pub(crate) fn content_type(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(CONTENT_TYPE).filter(|value| value.as_bytes().starts_with(b"application/grpc"))
}

fn status(headers: &HeaderMap) -> Option<u16> {
    // Heads and trailers of gRPC hold so few fields that looking at each beats hashing the name.
    headers.iter().find(|(name, _)| name.as_str() == STATUS.as_str())?.1.to_str().ok()?.parse().ok()
}

/// UNIMPLEMENTED is not one, or any caller could open a breaker by inventing a method.
pub(crate) fn is_server_fault(headers: &HeaderMap) -> bool {
    matches!(
        status(headers),
        Some(UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE | DATA_LOSS)
    )
}

pub(crate) fn shows_method_exists(http_status: StatusCode, headers: &HeaderMap) -> bool {
    http_status == StatusCode::OK
        && content_type(headers).is_some()
        && status(headers) != Some(UNIMPLEMENTED)
}

/// Up to eight digits and a unit.
pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(&TIMEOUT)?.to_str().ok()?;
    let (digits, unit) =
        text.split_at_checked(text.len().checked_sub(1).filter(|length| *length <= 8)?)?;
    let count: u64 = digits.parse().ok()?;
    Some(match unit {
        "H" => Duration::from_secs(count * 3600),
        "M" => Duration::from_secs(count * 60),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

/// A trailers-only reply.
pub(super) fn refuse(refusal: &Refusal, content_type: &HeaderValue) -> Response<Bytes> {
    let code = match refusal.reason() {
        Reason::Access => PERMISSION_DENIED,
        Reason::Breaker | Reason::Overload | Reason::Outage => UNAVAILABLE,
        _ => RESOURCE_EXHAUSTED,
    };
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type.clone());
    headers.insert(&STATUS, code.into());
    if let Ok(message) = utf8_percent_encode(refusal.message(), ESCAPED).to_string().try_into() {
        headers.insert(&MESSAGE, message);
    }
    // A negative pushback tells the client not to retry.
    let milliseconds = refusal
        .retry_after()
        .map(|time| i32::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX));
    if let Some(pushback) = milliseconds.or(refusal.is_final().then_some(-1)) {
        headers.insert(&PUSHBACK, pushback.into());
    }
    response
}
