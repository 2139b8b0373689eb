//! What happens around a forwarded request: before the inner service gets it, and at its response.

use std::sync::Arc;

use http::response::Parts;
use http::{HeaderMap, Response, Uri};
use http_body::Body;
use tower_sentinel_core::{Entrance, Entry, Refusal};

use crate::body::ResponseBody;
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
        self.has_hooks || (!entry.is_plain() && (entry.is_entrance() || entry.is_unnamed()))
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

/// Ends the entry with the response's head, or hands it on to the body.
#[inline(always)]
pub(crate) fn watch<B: Body>(response: Response<B>, mut entry: Entry) -> Response<ResponseBody<B>> {
    let length = response.body().size_hint().exact();
    if entry.is_plain()
        && response.extensions().is_empty()
        && length.is_some_and(|length| length <= SHORT_BODY)
    {
        entry.finish(response.status().is_server_error());
        return response.map(|body| ResponseBody::watched(body, Entry::default()));
    }
    let (mut head, body) = response.into_parts();
    answered(&mut entry, &mut head, length.is_none() && !body.is_end_stream());
    Response::from_parts(head, ResponseBody::watched(body, entry))
}

fn answered(entry: &mut Entry, head: &mut Parts, is_streaming: bool) {
    let (status, headers) = (head.status, &head.headers);
    let failed = match classifier(entry) {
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
        ratelimit::add_headers(entry.quotas(), &mut head.headers);
    }
    // A refusal by one of our own layers or entries says nothing about the service.
    if head.extensions.get::<Refusal>().is_some() {
        std::mem::take(entry).disregard();
    }
    entry.answered(failed, is_streaming);
}

pub(crate) fn trailers_failed(entry: &Entry, trailers: &HeaderMap) -> bool {
    classifier(entry).map_or_else(
        || grpc::is_server_fault(trailers),
        |classifier| classifier.trailers_failed(trailers),
    )
}
