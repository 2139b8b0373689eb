//! The response future.

use std::pin::Pin;

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entry, Outcome, Refusal};
use tower_service::Service;

use crate::admission::Admission;
use crate::body::ResponseBody;
use crate::checkpoint::Checkpoint;
use crate::forwarded;
use crate::request::EntranceScope;

pin_project! {
    /// The future of a [`SentinelService`](crate::SentinelService).
    pub struct ResponseFuture<S, RequestBody> where S: Service<Request<RequestBody>> {
        // Fields and not an enum, whose overlapping variants make each move of it stall.
        #[pin]
        forwarded: Option<S::Future>,
        entry: Entry,
        aside: Option<Box<Aside<S, RequestBody, S::Error>>>,
    }
}

/// Everything but a plain pass. It is boxed, so that the usual future stays small.
pub(crate) enum Aside<S, RequestBody, E> {
    Refused(Response<Bytes>),
    Broken(E),
    Delayed { checkpoint: Checkpoint, inner: S, request: Request<RequestBody>, stage: Stage },
}

pub(crate) enum Stage {
    Admitting(Admission),
    Readying(Entry),
}

impl<S, RequestBody, E> Aside<S, RequestBody, E> {
    #[cold]
    pub(crate) fn refused(
        checkpoint: &Checkpoint,
        request: &Request<RequestBody>,
        refusal: Refusal,
    ) -> Box<Self> {
        Box::new(Self::Refused(checkpoint.refuse(request, refusal)))
    }

    /// The inner service failed while it was being readied.
    #[cold]
    pub(crate) fn broken(error: E, mut entry: Entry) -> Box<Self> {
        entry.set_outcome(Outcome::Failure);
        Box::new(Self::Broken(error))
    }
}

impl<S: Service<Request<RequestBody>>, RequestBody> ResponseFuture<S, RequestBody> {
    #[inline(always)]
    pub(crate) fn forwarded(future: S::Future, entry: Entry) -> Self {
        Self { forwarded: Some(future), entry, aside: None }
    }

    #[inline(always)]
    pub(crate) fn aside(aside: Box<Aside<S, RequestBody, S::Error>>) -> Self {
        Self { forwarded: None, entry: Entry::default(), aside: Some(aside) }
    }

    /// Drives a delayed request until it has been forwarded, or has its output.
    #[inline(never)]
    fn poll_delayed(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let aside = self.as_mut().project().aside;
        let Some(Aside::Delayed { checkpoint, inner, request, stage }) = aside.as_deref_mut()
        else {
            return Poll::Ready(());
        };
        if let Stage::Admitting(admission) = stage {
            match ready!(
                admission.poll(context, |fetched| checkpoint.decide_again(request, fetched))
            ) {
                Ok(entry) => *stage = Stage::Readying(entry),
                Err(refusal) => {
                    *aside = Some(Aside::refused(checkpoint, request, refusal));
                    return Poll::Ready(());
                }
            }
        }
        let readiness = ready!(inner.poll_ready(context));
        if let Some(Aside::Delayed {
            checkpoint,
            mut inner,
            request,
            stage: Stage::Readying(mut entry),
        }) = aside.take().map(|aside| *aside)
        {
            self.set(match readiness {
                Ok(()) => {
                    let _scope = checkpoint.forward(&request, &mut entry);
                    Self::forwarded(inner.call(request), entry)
                }
                Err(error) => Self::aside(Aside::broken(error, entry)),
            });
        }
        Poll::Ready(())
    }
}

impl<S, RequestBody, B> Future for ResponseFuture<S, RequestBody>
where
    S: Service<Request<RequestBody>, Response = Response<B>>,
    B: Body<Data = Bytes>,
{
    type Output = Result<Response<ResponseBody<B>>, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.aside.is_some() {
            ready!(self.as_mut().poll_delayed(context));
        }
        let this = self.project();
        let Some(future) = this.forwarded.as_pin_mut() else {
            return match this.aside.take().map(|aside| *aside) {
                Some(Aside::Refused(response)) => {
                    Poll::Ready(Ok(response.map(ResponseBody::refusal)))
                }
                Some(Aside::Broken(error)) => Poll::Ready(Err(error)),
                // It was polled after it had ended.
                _ => Poll::Pending,
            };
        };
        // Stays if the poll panics, even where the panic is caught before we are dropped.
        this.entry.set_outcome(Outcome::Failure);
        let _scope = forwarded::entrance(this.entry).map(EntranceScope::enter);
        match future.poll(context) {
            Poll::Ready(Ok(mut response)) => {
                let entry = forwarded::watch(&mut response, std::mem::take(this.entry));
                let (head, body) = response.into_parts();
                Poll::Ready(Ok(Response::from_parts(head, ResponseBody::watched(body, entry))))
            }
            Poll::Ready(Err(error)) => {
                *this.entry = Entry::default();
                Poll::Ready(Err(error))
            }
            Poll::Pending => {
                this.entry.yielded();
                Poll::Pending
            }
        }
    }
}
