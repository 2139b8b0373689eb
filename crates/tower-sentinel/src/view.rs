//! A request's head, as extractors see it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Extensions, HeaderMap, Method, Request, Uri, Version};

/// A request without its body.
#[derive(Clone, Copy, Debug)]
pub struct RequestView<'a> {
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    version: Version,
    is_inbound: bool,
}

impl<'a> RequestView<'a> {
    #[inline]
    pub(crate) fn new<B>(request: &'a Request<B>, is_inbound: bool) -> Self {
        Self {
            method: request.method(),
            uri: request.uri(),
            headers: request.headers(),
            extensions: request.extensions(),
            version: request.version(),
            is_inbound,
        }
    }

    /// The method.
    #[inline]
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The URI as the client sent it, even under axum's `nest`.
    #[inline]
    pub fn uri(&self) -> &'a Uri {
        #[cfg(feature = "axum")]
        if let Some(original) = self.routed::<axum::extract::OriginalUri>() {
            return &original.0;
        }
        self.uri
    }

    /// The whole path, undecoded.
    #[inline]
    pub fn path(&self) -> &'a str {
        self.uri().path()
    }

    /// The headers.
    #[inline]
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// The first value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The extensions, where outer layers leave such things as the signed-in user.
    #[inline]
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }

    /// Whether this service serves it. Otherwise it is a call through a client's layer.
    #[inline]
    pub fn is_inbound(&self) -> bool {
        self.is_inbound
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn declares_body(&self) -> bool {
        self.headers.contains_key(TRANSFER_ENCODING)
            || self.headers.get(CONTENT_LENGTH).is_some_and(|length| length != "0")
    }

    /// The whole path as the router saw it, if a layer has rewritten it. `nest` alone has not.
    /// `sent` is [`path`](Self::path).
    pub(crate) fn routed_path(&self, sent: &'a str) -> Option<String> {
        let own = self.uri.path();
        if sent == own {
            return None;
        }
        #[cfg(feature = "axum")]
        let nest = self.routed::<axum::extract::NestedPath>().map_or("", |nest| nest.as_str());
        #[cfg(not(feature = "axum"))]
        let nest = "";
        let nest = nest.trim_end_matches('/');
        let own = if own == "/" && !nest.is_empty() { "" } else { own };
        let depth = |path: &str| path.bytes().filter(|byte| *byte == b'/').count();
        if sent.strip_suffix(own).is_some_and(|prefix| depth(prefix) == depth(nest)) {
            return None;
        }
        let mut values = sent.split('/');
        let fill =
            |segment: &'a str| values.next().filter(|_| segment.contains('{')).unwrap_or(segment);
        Some(nest.split('/').map(fill).collect::<Vec<_>>().join("/") + own)
    }

    /// The route that axum matched.
    #[inline]
    pub(crate) fn template(&self) -> Option<&'a str> {
        #[cfg(feature = "axum")]
        if let Some(matched) = self.routed::<axum::extract::MatchedPath>() {
            return Some(matched.as_str());
        }
        None
    }

    /// A proxy's outbound request still carries what the router left on the inbound one.
    #[cfg(feature = "axum")]
    #[inline]
    fn routed<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        if self.is_inbound { self.extensions.get() } else { None }
    }
}

/// A request extension: when the caller gives up. A queue refuses at once a request that it could
/// not forward by then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(pub Instant);

pub(crate) type Extractor = Arc<dyn Fn(RequestView<'_>) -> Option<Cow<'_, str>> + Send + Sync>;
