//! A refusal as gRPC's trailers-only reply.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_sentinel_core::{Reason, Refusal};

use crate::grpc::{INTERNAL, PERMISSION_DENIED, PUSHBACK, RESOURCE_EXHAUSTED, STATUS, UNAVAILABLE};

static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

pub(super) fn refuse(refusal: &Refusal, content_type: &HeaderValue) -> Response<Bytes> {
    let code = match refusal.reason() {
        Reason::Access => PERMISSION_DENIED,
        Reason::Breaker | Reason::Overload | Reason::Outage => UNAVAILABLE,
        reason if reason.is_setup_error() => INTERNAL,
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
    refusal.add_ratelimit_headers(headers);
    response
}
