//! What stands in front of the service. Each is shared by all its routes.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::StatusCode;
use little_loadshedder::{LoadShed, LoadShedResponse};
use tower::{Service, ServiceExt, service_fn};
use tower_acc::{ConcurrencyLimit, Gradient2};
use tower_sentinel_tests::{layer, ms};

pub const NONE: &str = "no protection";
pub const GRADIENT2: &str = "Gradient2";
pub const LITTLE: &str = "little-loadshedder";

/// Clients are named in `X-Forwarded-For`. `settings` are more lines for `[overload]`.
pub fn adaptive(settings: &str) -> String {
    format!("http = {{ trusted_proxies = ['127.0.0.1'] }}\n[overload]\nadaptive = true\n{settings}")
}

pub fn fixed(limit: u32) -> String {
    format!("rule = [{{ resource = '*', concurrency = {{ limit = {limit} }} }}]")
}

/// A peer's `answer` is `None` where it refuses.
fn behind<S>(peer: S, answer: fn(S::Response) -> Option<Response>) -> Router
where
    S: Service<Request, Future: Send> + Clone + Send + Sync + 'static,
{
    Router::new().fallback_service(service_fn(move |request| {
        peer.clone().oneshot(request).map(move |result| {
            let refusal = || StatusCode::SERVICE_UNAVAILABLE.into_response();
            Ok::<_, Infallible>(result.ok().and_then(answer).unwrap_or_else(refusal))
        })
    }))
}

/// `guard` is one of the names above, or our rules.
pub fn around(app: Router, guard: &str) -> Router {
    match guard {
        NONE => app,
        GRADIENT2 => {
            let limited = ConcurrencyLimit::new(app, Gradient2::default());
            behind(tower::load_shed::LoadShed::new(limited), Some)
        }
        // It must be told what latency to aim for: a third of the callers' patience.
        LITTLE => behind(LoadShed::new(app, 0.01, ms(100)), |answer| match answer {
            LoadShedResponse::Inner(response) => Some(response),
            LoadShedResponse::Overload => None,
        }),
        rules => app.layer(layer(rules)),
    }
}
