//! The `RateLimit` and `RateLimit-Policy` headers, as in draft 10 of the IETF's text.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_sentinel_core::Balance;

static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static STATE: HeaderName = HeaderName::from_static("ratelimit");
/// A structured field's string is printable ASCII between quotes.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

pub(crate) fn add_headers(balances: &[(impl AsRef<str>, Balance)], headers: &mut HeaderMap) {
    let (mut policies, mut states) = (Vec::new(), Vec::new());
    for (rule, Balance { limit, period, remaining, reset }) in balances {
        let name = utf8_percent_encode(rule.as_ref(), ESCAPED);
        if let Some(period) = period {
            policies.push(format!("\"{name}\";q={limit};w={}", whole_seconds(*period).max(1)));
            states.push(format!("\"{name}\";r={remaining};t={}", whole_seconds(*reset)));
        } else {
            policies.push(format!("\"{name}\";q={limit};qu=\"concurrent-requests\""));
            states.push(format!("\"{name}\";r={remaining}"));
        }
    }
    for (name, items) in [(&POLICY, policies), (&STATE, states)] {
        if let Ok(value) = items.join(", ").try_into() {
            // A response with no room for another header goes out without this one.
            let _ = headers.try_append(name, value);
        }
    }
}

/// Rounded up, so that a caller who waits this long passes.
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}
