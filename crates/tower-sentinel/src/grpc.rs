//! The little of gRPC's wire format that the layer needs.

use std::time::Duration;

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};

use crate::view::RequestView;

pub(crate) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const OK: u16 = 0;
const UNKNOWN: u16 = 2;
const DEADLINE_EXCEEDED: u16 = 4;
pub(crate) const PERMISSION_DENIED: u16 = 7;
pub(crate) const RESOURCE_EXHAUSTED: u16 = 8;
pub(crate) const INTERNAL: u16 = 13;
pub(crate) const UNAVAILABLE: u16 = 14;
const DATA_LOSS: u16 = 15;

/// The request's content type, if it is a gRPC call. A gRPC refusal has the status 200, which others
/// read as success, so the caller's word is not enough.
#[inline]
pub(crate) fn content_type(request: RequestView<'_>) -> Option<&HeaderValue> {
    let value =
        (request.method() == Method::POST).then(|| request.headers().get(CONTENT_TYPE))??;
    let variant = value.as_bytes().strip_prefix(b"application/grpc")?;
    (!request.is_inbound() || is_served_as_grpc(request, variant)).then_some(value)
}

fn is_served_as_grpc(request: RequestView<'_>, variant: &[u8]) -> bool {
    let has_transport = match variant {
        [b'-', b'w', b'e', b'b', ..] => true,
        // Over HTTP/1 it has come through a gRPC-Web layer, which asks for trailers.
        [] | [b'+' | b';', ..] => {
            request.version() >= Version::HTTP_2
                || (request.headers().contains_key(TE) && names_a_method(request.path()))
        }
        _ => false,
    };
    // A service is mounted under a wildcard, or method by method.
    let is_plain_route = |template: &str| {
        !names_a_method(if template.contains("{*") { request.path() } else { template })
    };
    has_transport && !request.template().is_some_and(is_plain_route)
}

/// Whether a path ends like `/package.Service/Method`, with at least one of the capitals.
fn names_a_method(path: &str) -> bool {
    let mut names = path.rsplit('/');
    let (method, service) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    let is_capital = |name: &str| name.starts_with(|first: char| first.is_ascii_uppercase());
    service.rsplit('.').next().is_some_and(is_capital)
        || (service.contains('.') && is_capital(method))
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

/// The HTTP status that means what the gRPC status in these fields does, if there is one.
pub(crate) fn as_http_status(fields: &HeaderMap) -> Option<u16> {
    const BY_CODE: [u16; 17] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    Some(BY_CODE.get(usize::from(status(fields)?)).copied().unwrap_or(500))
}

pub(crate) fn pushback(fields: &HeaderMap) -> Option<Duration> {
    status(fields).filter(|code| matches!(*code, RESOURCE_EXHAUSTED | UNAVAILABLE))?;
    fields.get(&PUSHBACK)?.to_str().ok()?.parse().ok().map(Duration::from_millis)
}

pub(crate) fn is_ok(fields: &HeaderMap) -> bool {
    status(fields) == Some(OK)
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
