//! The response body, which carries the entry to the end of the response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entry, Outcome};

use crate::forwarded;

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
        Watched { #[pin] body: B, entry: Entry },
        Refusal { text: Bytes },
    }
}

impl<B> ResponseBody<B> {
    #[inline(always)]
    pub(crate) fn watched(body: B, entry: Entry) -> Self {
        Self { kind: Kind::Watched { body, entry } }
    }

    pub(crate) fn refusal(text: Bytes) -> Self {
        Self { kind: Kind::Refusal { text } }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline(always)]
    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().kind.project() {
            KindProjection::Watched { body, entry } if entry.is_excluded() => {
                body.poll_frame(context)
            }
            KindProjection::Watched { body, entry } => poll_watched(body, entry, context),
            KindProjection::Refusal { text } => {
                Poll::Ready((!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))))
            }
        }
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

/// Ends the entry with the body's last frame.
#[inline(never)]
fn poll_watched<B: Body<Data = Bytes>>(
    mut body: Pin<&mut B>,
    entry: &mut Entry,
    context: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
    // Stays if the poll panics.
    let if_dropped = entry.set_outcome(Outcome::Failure);
    let polled = body.as_mut().poll_frame(context);
    let ended_badly = match &polled {
        Poll::Pending => None,
        Poll::Ready(None) => Some(false),
        Poll::Ready(Some(Err(_))) => Some(true),
        Poll::Ready(Some(Ok(frame))) => match frame.trailers_ref() {
            Some(trailers) => Some(forwarded::trailers_failed(entry, trailers)),
            None => body.is_end_stream().then_some(false),
        },
    };
    entry.set_outcome(match ended_badly {
        None => if_dropped,
        Some(false) if if_dropped != Outcome::Failure => Outcome::Success,
        Some(_) => Outcome::Failure,
    });
    if ended_badly.is_some() {
        *entry = Entry::default();
    }
    polled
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
