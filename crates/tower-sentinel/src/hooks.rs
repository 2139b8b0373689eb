//! The code that users plug into a layer.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use tower_sentinel_core::rule::{Method, PathPattern};
use tower_sentinel_core::{Refusal, Spellings};

use crate::grpc;
use crate::rules::Loader;
use crate::view::{Extractor, RequestView};

/// A condition of your own, decided together with the rules: a request that it refuses spends
/// nothing from them. A closure that takes a [`RequestView`] is one.
///
/// ```
/// use tower_sentinel::{Refusal, RequestView, SentinelLayer};
///
/// let builder = SentinelLayer::builder().check(|request: RequestView<'_>| match request.header("x-version") {
///     Some("1") => Err(Refusal::by_check("retired-version", None)),
///     _ => Ok(()),
/// });
/// ```
pub trait Check: Send + Sync + 'static {
    /// Judges a request. It should spend nothing, since a rule may yet refuse it.
    fn check(&self, request: RequestView<'_>) -> Result<(), Refusal>;

    /// The request has passed everything and is about to be forwarded: the time to count it.
    fn admitted(&self, request: RequestView<'_>) {
        let _ = request;
    }
}

impl<F: Fn(RequestView<'_>) -> Result<(), Refusal> + Send + Sync + 'static> Check for F {
    fn check(&self, request: RequestView<'_>) -> Result<(), Refusal> {
        self(request)
    }
}

/// Says which responses are failures of the service, for breakers and statistics. A closure that
/// takes the status and headers is one. Errors and panics are always failures.
pub trait Classifier: Send + Sync + 'static {
    /// Judges a response by its head.
    fn head_failed(&self, status: StatusCode, headers: &HeaderMap) -> bool;

    /// Judges a response by its trailers. By default, a gRPC server fault is a failure.
    fn trailers_failed(&self, trailers: &HeaderMap) -> bool {
        grpc::is_server_fault(trailers)
    }
}

impl<F: Fn(StatusCode, &HeaderMap) -> bool + Send + Sync + 'static> Classifier for F {
    fn head_failed(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        self(status, headers)
    }
}

type PeerExtractor = Box<dyn Fn(RequestView<'_>) -> Option<IpAddr> + Send + Sync>;
type Responder = Box<dyn Fn(&Refusal, RequestView<'_>, &mut Response<Bytes>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) resource: Extractors,
    pub(crate) origin: Extractors,
    pub(crate) peer: Option<PeerExtractor>,
    pub(crate) checks: Vec<Box<dyn Check>>,
    pub(crate) classifier: Option<Arc<dyn Classifier>>,
    pub(crate) responder: Option<Responder>,
    /// Has the extractors that rules name.
    pub(crate) loader: ArcSwap<Loader>,
}

impl Hooks {
    /// Adds to the extractors that rules may name, and returns those there were.
    pub(crate) fn add_extractors(&self, newer: &Loader) -> Arc<Loader> {
        self.loader.swap(Arc::new(Loader::clone(&self.loader.load()).merged(newer)))
    }
}

/// Those for a pattern come before those for all routes, and the first answer counts.
#[derive(Default)]
pub(crate) struct Extractors(Vec<(Option<PathPattern>, Extractor)>);

impl Extractors {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, pattern: Option<PathPattern>, extractor: Extractor) {
        self.0.push((pattern, extractor));
        self.0.sort_by_key(|(pattern, _)| pattern.is_none());
    }

    #[inline]
    pub(crate) fn extract<'a>(&self, request: RequestView<'a>) -> Option<Cow<'a, str>> {
        let fits = |pattern: &PathPattern| {
            let (method, sent) = (Method::new(request.method().as_str()), request.path());
            let paths = Spellings::new(sent, request.routed_path(sent), request.template());
            paths.iter().any(|path| pattern.matches(method, path))
        };
        let mut applicable = self.0.iter().filter(|(pattern, _)| pattern.as_ref().is_none_or(fits));
        applicable.find_map(|(_, extractor)| extractor(request).filter(|answer| !answer.is_empty()))
    }
}
