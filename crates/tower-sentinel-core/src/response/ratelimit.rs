//! The headers that tell a caller what is left: the IETF's draft 10, and `X-RateLimit-*`.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::refusal::Balance;
use crate::style::RateLimitHeaders;

static POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
static STATE: HeaderName = HeaderName::from_static("ratelimit");
static LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
static REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
static RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
/// A structured field's string is printable ASCII between quotes.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

/// `balances` have the rules' public names, and the one with the least left comes first. A response
/// with no room for another header goes out without it.
pub(crate) fn add_headers(
    kind: RateLimitHeaders,
    balances: &[(impl AsRef<str>, Balance)],
    headers: &mut HeaderMap,
) {
    use RateLimitHeaders::{Both, Ietf, XRateLimit};
    let Some((_, least)) = balances.first() else { return };
    if matches!(kind, Ietf | Both) {
        add_ietf(balances, headers);
    }
    // Another layer, or the partner, may have less left still.
    let told = || headers.get(&REMAINING)?.to_str().ok()?.parse::<u64>().ok();
    if matches!(kind, XRateLimit | Both) && told().is_none_or(|told| least.remaining < told) {
        let _ = headers.try_insert(&LIMIT, least.limit.into());
        let _ = headers.try_insert(&REMAINING, least.remaining.into());
        let _ = match least.period {
            Some(_) => headers.try_insert(&RESET, whole_seconds(least.reset).into()).ok().flatten(),
            None => headers.remove(&RESET),
        };
    }
}

fn add_ietf(balances: &[(impl AsRef<str>, Balance)], headers: &mut HeaderMap) {
    let (mut policies, mut states) = (Vec::new(), Vec::new());
    for (rule, Balance { limit, period, remaining, reset, .. }) in balances {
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
            let _ = headers.try_append(name, value);
        }
    }
}

/// Rounded up, so that a caller who waits this long passes.
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}
