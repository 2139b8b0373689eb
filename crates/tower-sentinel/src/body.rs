//! The response body, which carries the entry to the end of the response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entry, Outcome};

use crate::hooks::CustomClassifier;
use crate::response::grpc;

pin_project! {
    /// The inner service's body, or a refusal's.
    pub struct ResponseBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<B> {
        Watched { #[pin] body: B, entry: Entry, classifier: CustomClassifier, if_complete: Outcome },
        Refusal { text: Bytes },
    }
}

impl<B> ResponseBody<B> {
    /// Servers drop a body of known length without polling it to its end, so only a stream that is
    /// dropped early counts as cancelled.
    #[inline]
    pub(crate) fn watched(
        body: B,
        mut entry: Entry,
        classifier: CustomClassifier,
        is_streaming: bool,
    ) -> Self {
        let if_complete = entry.outcome();
        if is_streaming && if_complete == Outcome::Success {
            entry.set_outcome(Outcome::Cancelled);
        }
        Self { kind: Kind::Watched { body, entry, classifier, if_complete } }
    }

    pub(crate) fn refusal(text: Bytes) -> Self {
        Self { kind: Kind::Refusal { text } }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (mut body, entry, classifier, if_complete) = match self.project().kind.project() {
            KindProjection::Watched { body, entry, classifier, if_complete } => {
                (body, entry, classifier, *if_complete)
            }
            KindProjection::Refusal { text } => {
                return Poll::Ready(
                    (!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))),
                );
            }
        };
        let if_dropped = entry.outcome();
        // Stays if the poll panics.
        entry.set_outcome(Outcome::Failure);
        let polled = body.as_mut().poll_frame(context);
        let ending = match &polled {
            Poll::Pending => None,
            Poll::Ready(None) => Some(if_complete),
            Poll::Ready(Some(Err(_))) => Some(Outcome::Failure),
            Poll::Ready(Some(Ok(frame))) => match frame.trailers_ref() {
                Some(trailers) => {
                    let failed = classifier.as_ref().map_or_else(
                        || grpc::is_server_fault(trailers),
                        |own| own.trailers_failed(trailers),
                    );
                    Some(if failed { Outcome::Failure } else { if_complete })
                }
                None => body.is_end_stream().then_some(if_complete),
            },
        };
        entry.set_outcome(ending.unwrap_or(if_dropped));
        if ending.is_some() {
            *entry = Entry::excluded();
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Watched { body, .. } => body.is_end_stream(),
            Kind::Refusal { text } => text.is_empty(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Watched { body, .. } => body.size_hint(),
            Kind::Refusal { text } => SizeHint::with_exact(text.len() as u64),
        }
    }
}

/// An empty body, which outer layers such as a timeout need for their own replies.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::refusal(Bytes::new())
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
