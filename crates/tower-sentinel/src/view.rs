//! A request's head, as extractors see it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use http::{Extensions, HeaderMap, Method, Request, Uri};

/// A request without its body.
#[derive(Clone, Copy, Debug)]
pub struct RequestView<'a> {
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    is_inbound: bool,
}

impl<'a> RequestView<'a> {
    #[inline(always)]
    pub(crate) fn new<B>(request: &'a Request<B>, is_inbound: bool) -> Self {
        Self {
            method: request.method(),
            uri: request.uri(),
            headers: request.headers(),
            extensions: request.extensions(),
            is_inbound,
        }
    }

    /// The method.
    #[inline(always)]
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The URI as the client sent it, even under axum's `nest`.
    #[inline(always)]
    pub fn uri(&self) -> &'a Uri {
        #[cfg(feature = "axum")]
        if let Some(original) = self.routed::<axum::extract::OriginalUri>() {
            return &original.0;
        }
        self.uri
    }

    /// The whole path, undecoded.
    #[inline(always)]
    pub fn path(&self) -> &'a str {
        self.uri().path()
    }

    /// The headers.
    #[inline(always)]
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// The first value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The extensions, where outer layers leave such things as the signed-in user.
    #[inline(always)]
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }

    #[inline(always)]
    pub(crate) fn is_inbound(&self) -> bool {
        self.is_inbound
    }

    /// The route that axum matched.
    #[inline(always)]
    pub(crate) fn template(&self) -> Option<&'a str> {
        #[cfg(feature = "axum")]
        if let Some(matched) = self.routed::<axum::extract::MatchedPath>() {
            return Some(matched.as_str());
        }
        None
    }

    /// A proxy's outbound request still carries what the router left on the inbound one.
    #[cfg(feature = "axum")]
    #[inline(always)]
    fn routed<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        // A router that has matched leaves several, so a lone one is the peer's address.
        if self.is_inbound && self.extensions.len() > 1 { self.extensions.get() } else { None }
    }
}

/// A request extension: when the caller gives up. A queue refuses at once a request that it could
/// not forward by then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(pub Instant);

pub(crate) type Extractor = Arc<dyn Fn(RequestView<'_>) -> Option<Cow<'_, str>> + Send + Sync>;
