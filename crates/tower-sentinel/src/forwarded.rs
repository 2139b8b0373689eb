//! What happens around a forwarded request: before the inner service gets it, and at its response.

use std::sync::Arc;

use http::{HeaderMap, Response, Uri};
use http_body::Body;
use tower_sentinel_core::{Entrance, Entry, Refusal};

use crate::hooks::{Classifier, Hooks};
use crate::request::HttpCall;
use crate::response::{grpc, ratelimit};

/// A body this short is as good as sent. Unless a rule waits for its end, its call ends at the head.
const SHORT_BODY: u64 = 16 << 10;

/// What only some entries carry.
pub(crate) struct Attachment {
    classifier: Option<Arc<dyn Classifier>>,
    entrance: Option<Arc<Entrance>>,
    /// A gRPC method that has no name yet.
    unnamed: Option<Uri>,
}

/// Attaches to each entry what its response will need.
pub(crate) struct Forwarder {
    /// Made once, for the entries that need nothing but the custom classifier.
    usual: Option<Arc<Attachment>>,
    has_hooks: bool,
}

impl Forwarder {
    pub(crate) fn new(hooks: &Hooks) -> Self {
        let usual = hooks.classifier.clone().map(|own| {
            Arc::new(Attachment { classifier: Some(own), entrance: None, unnamed: None })
        });
        Self { has_hooks: usual.is_some() || !hooks.checks.is_empty(), usual }
    }

    #[inline(always)]
    pub(crate) fn is_needed(&self, entry: &Entry) -> bool {
        self.has_hooks || entry.is_entrance() || entry.is_unnamed()
    }

    /// Tells the custom checks, and attaches what the response will need.
    pub(crate) fn prepare<B>(&self, entry: &mut Entry, call: &HttpCall<'_, B>) {
        if call.view().is_inbound() && !entry.is_excluded() {
            call.hooks.checks.iter().for_each(|check| check.admitted(call.view()));
        }
        if entry.is_entrance() || entry.is_unnamed() {
            entry.attach(Arc::new(Attachment {
                entrance: entry.is_entrance().then(|| Arc::new(call.as_entrance())),
                unnamed: entry.is_unnamed().then(|| call.view().uri().clone()),
                classifier: call.hooks.classifier.clone(),
            }));
        } else if let Some(usual) = &self.usual {
            entry.attach(Arc::clone(usual) as _);
        }
    }
}

#[inline(always)]
pub(crate) fn entrance(entry: &Entry) -> Option<&Arc<Entrance>> {
    entry.attachment::<Attachment>()?.entrance.as_ref()
}

#[inline(always)]
fn classifier(entry: &Entry) -> Option<&dyn Classifier> {
    entry.attachment::<Attachment>()?.classifier.as_deref()
}

/// Ends the entry with the response's head, or returns it for the body to carry.
#[inline(always)]
pub(crate) fn watch<B: Body>(response: &mut Response<B>, entry: Entry) -> Entry {
    let length = response.body().size_hint().exact();
    if entry.is_plain()
        && response.extensions().is_empty()
        && length.is_some_and(|length| length <= SHORT_BODY)
    {
        entry.finish(response.status().is_server_error());
        return Entry::default();
    }
    if entry.is_excluded() { entry } else { answered(response, entry, length.is_some()) }
}

#[inline(never)]
fn answered<B: Body>(response: &mut Response<B>, mut entry: Entry, has_length: bool) -> Entry {
    let (status, headers) = (response.status(), response.headers());
    let failed = match classifier(&entry) {
        None => status.is_server_error() || (entry.is_grpc() && grpc::is_server_fault(headers)),
        Some(classifier) => classifier.head_failed(status, headers),
    };
    if let Some(uri) =
        entry.attachment::<Attachment>().and_then(|attachment| attachment.unnamed.as_ref())
        && grpc::shows_method_exists(status, headers)
    {
        entry.learn_name(uri.path());
    }
    if !entry.quotas().is_empty() {
        ratelimit::add_headers(entry.quotas(), response.headers_mut());
    }
    // A refusal by one of our own layers or entries says nothing about the service.
    if response.extensions().get::<Refusal>().is_some() {
        entry.disregard();
        return Entry::default();
    }
    entry.answered(failed, !has_length && !response.body().is_end_stream());
    entry
}

pub(crate) fn trailers_failed(entry: &Entry, trailers: &HeaderMap) -> bool {
    classifier(entry).map_or_else(
        || grpc::is_server_fault(trailers),
        |classifier| classifier.trailers_failed(trailers),
    )
}
