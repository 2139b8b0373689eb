//! A refusal as an HTTP response. It is here because only this crate can make one an axum response.

pub(crate) mod ratelimit;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde::Serialize;

use self::ratelimit::whole_seconds;
use crate::refusal::Refusal;
use crate::style::RefusalFormat;

/// RFC 9457's problem details.
#[derive(Serialize)]
struct Problem<'a> {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: &'a str,
    reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl Refusal {
    /// The default response, without the refusal in its extensions.
    #[doc(hidden)]
    pub fn to_response(&self) -> Response<Bytes> {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
        let retry_after = self.retry_after().map(|time| whole_seconds(time).max(1));
        let (content_type, body) = match self.style().format {
            RefusalFormat::Text => ("text/plain; charset=utf-8", self.text()),
            RefusalFormat::Json => {
                let problem = Problem {
                    r#type: "about:blank",
                    title: status.canonical_reason().unwrap_or("Refused"),
                    status: status.as_u16(),
                    detail: self.message(),
                    reason: self.reason().as_str(),
                    retry_after,
                };
                (
                    "application/problem+json",
                    serde_json::to_vec(&problem).unwrap_or_default().into(),
                )
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        self.add_ratelimit_headers(headers);
        response
    }

    fn text(&self) -> Bytes {
        let default = self.reason().default_message();
        if self.message() == default { default.into() } else { self.message().to_owned().into() }
    }

    /// Adds those that `ratelimit_headers` asks for.
    #[doc(hidden)]
    pub fn add_ratelimit_headers(&self, headers: &mut HeaderMap) {
        if let Some(balance) = self.balance() {
            ratelimit::add_headers(self.style().headers, &[(self.public_name(), balance)], headers);
        }
    }
}

/// A handler can return the refusal of a hand-made entry with `?`. The caller gets what the layer
/// would have sent, except that the builder's `refusal` hook does not see it.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Refusal {
    fn into_response(self) -> axum_core::response::Response {
        let mut response = self.to_response().map(Into::into);
        response.extensions_mut().insert(self);
        response
    }
}
