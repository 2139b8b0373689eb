//! Who may use the API, and keeping the rules from locking them out.

use std::sync::{Arc, Once};

use axum::extract::{NestedPath, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{StatusCode, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use tower_sentinel::{RulesError, Sentinel};

use crate::api::PATHS;
use crate::problem::Problem;

pub(crate) type Authorizer = Box<dyn Fn(&Parts) -> bool + Send + Sync>;

pub(crate) fn bearer(token: &str) -> Option<Authorizer> {
    // A secret read from a file usually ends in a line break.
    let token = token.trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return None;
    }
    Some(Box::new(move |request| {
        let given = request
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
        })
    }))
}

/// Only the dashboard's own paths, so that the prefix is no way around the rules into a fallback.
pub(crate) fn reserve(sentinel: &Sentinel, prefix: &str) -> Result<(), RulesError> {
    let prefix = prefix.trim_end_matches('/');
    let page = std::iter::once(if prefix.is_empty() { "/" } else { prefix }.to_owned());
    sentinel.reserve_paths(
        &page.chain(PATHS.iter().map(|path| format!("{prefix}{path}"))).collect::<Vec<_>>(),
    )
}

pub(crate) struct Access {
    sentinel: Sentinel,
    authorizer: Authorizer,
    reserved: Once,
}

impl Access {
    pub(crate) fn new(sentinel: Sentinel, authorizer: Authorizer) -> Self {
        Self { sentinel, authorizer, reserved: Once::new() }
    }
}

pub(crate) async fn guard(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    if !(access.authorizer)(&parts) {
        return (
            [(WWW_AUTHENTICATE, "Bearer")],
            Problem::new(StatusCode::UNAUTHORIZED, "not authorised"),
        )
            .into_response();
    }
    if let Some(prefix) = parts.extensions.get::<NestedPath>() {
        // A prefix that axum takes and our patterns do not stays under the rules.
        access.reserved.call_once(|| _ = reserve(&access.sentinel, prefix.as_str()));
    }
    let response = next.run(Request::from_parts(parts, body)).await;
    ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], response).into_response()
}
