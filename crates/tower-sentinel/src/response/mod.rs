//! What refused callers get.

mod grpc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH};
use http::{HeaderValue, Method, Response, StatusCode, Version};
use tower_sentinel_core::Refusal;

use crate::hooks::Hooks;
use crate::view::RequestView;

pub(crate) fn refuse(refusal: Refusal, request: RequestView<'_>, hooks: &Hooks) -> Response<Bytes> {
    let grpc_type = crate::grpc::content_type(request);
    let mut response = grpc_type
        .map_or_else(|| refusal.to_response(), |content_type| grpc::refuse(&refusal, content_type));
    // A page of the user's would hide the fix for an error in the set-up.
    if let (Some(rewrite), None, false) =
        (&hooks.responder, grpc_type, refusal.reason().is_setup_error())
    {
        rewrite(&refusal, request, &mut response);
    }
    fit_to_protocol(&mut response, request);
    response.extensions_mut().insert(refusal);
    response
}

/// Does what a router or a handler would have done, had the request reached them.
fn fit_to_protocol(response: &mut Response<Bytes>, request: RequestView<'_>) {
    if matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        response.body_mut().clear();
    } else if request.method() == Method::HEAD {
        let length = std::mem::take(response.body_mut()).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    // The server closes a connection with an unread body on it, and the client must know.
    if request.is_inbound() && request.version() < Version::HTTP_2 && request.declares_body() {
        response.headers_mut().insert(CONNECTION, const { HeaderValue::from_static("close") });
    }
}
