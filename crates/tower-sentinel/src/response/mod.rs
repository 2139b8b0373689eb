//! What refused callers get.

pub(crate) mod grpc;
pub(crate) mod ratelimit;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, Response, StatusCode};
use tower_sentinel_core::Refusal;

use self::ratelimit::whole_seconds;
use crate::hooks::Hooks;
use crate::view::RequestView;

pub(crate) fn refuse(refusal: Refusal, request: RequestView<'_>, hooks: &Hooks) -> Response<Bytes> {
    let grpc_type =
        grpc::content_type(request.headers()).filter(|_| request.method() == Method::POST);
    let mut response = grpc_type
        .map_or_else(|| plain(&refusal), |content_type| grpc::refuse(&refusal, content_type));
    if let Some(quota) = refusal.quota() {
        ratelimit::add_headers(std::slice::from_ref(quota), response.headers_mut());
    }
    if let (Some(rewrite), None) = (&hooks.responder, grpc_type) {
        rewrite(&refusal, request, &mut response);
    }
    response.extensions_mut().insert(refusal);
    response
}

fn plain(refusal: &Refusal) -> Response<Bytes> {
    let is_default = refusal.message() == refusal.default_message();
    let text = if is_default {
        Bytes::from_static(refusal.default_message().as_bytes())
    } else {
        refusal.message().to_owned().into()
    };
    let mut response = Response::new(text);
    *response.status_mut() =
        StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain; charset=utf-8") });
    if let Some(time) = refusal.retry_after() {
        headers.insert(RETRY_AFTER, whole_seconds(time).max(1).into());
    }
    response
}
