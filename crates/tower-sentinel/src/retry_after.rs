//! Reading the pause that a partner asks for.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

use crate::grpc;

/// From a 429 or 503, or gRPC's pushback.
pub(crate) fn asked(status: StatusCode, fields: &HeaderMap) -> Option<Duration> {
    if !matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        return grpc::pushback(fields);
    }
    let text = fields.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        return (seconds > 0.0)
            .then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    // The partner's own clock gave the date, and ours may differ.
    let sent =
        fields.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    #[allow(clippy::disallowed_methods, reason = "a date can be held only against a wall clock")]
    let now = sent.unwrap_or_else(SystemTime::now);
    httpdate::parse_http_date(text).ok()?.duration_since(now).ok()
}
