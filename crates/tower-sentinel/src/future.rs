//! The response future.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entry, Outcome};
use tower_service::Service;

use crate::admission::Admission;
use crate::body::ResponseBody;
use crate::checkpoint::Checkpoint;
use crate::exchange::Exchange;

pin_project! {
    /// The future of a [`SentinelService`](crate::SentinelService).
    pub struct ResponseFuture<S, RequestBody> where S: Service<Request<RequestBody>> {
        // Fields and not an enum, whose overlapping variants make each move of it stall.
        #[pin]
        forwarded: Option<S::Future>,
        exchange: Exchange,
        detour: Option<Box<Detour<S, RequestBody, S::Error>>>,
    }
}

/// Why a request is not forwarded. It is boxed, so that the usual future stays small.
enum Detour<S, RequestBody, E> {
    Delayed(Delayed<S, RequestBody>),
    Done(Result<Response<Bytes>, E>),
}

/// A request that waits to be forwarded.
pub(crate) struct Delayed<S, RequestBody> {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) inner: S,
    pub(crate) request: Request<RequestBody>,
    pub(crate) delay: Delay,
}

pub(crate) enum Delay {
    Rules(Admission),
    InnerService(Entry),
}

impl<S: Service<Request<RequestBody>>, RequestBody> ResponseFuture<S, RequestBody> {
    /// Calls the inner service, whose `poll_ready` has given `readiness`.
    #[inline(always)]
    pub(crate) fn forward(
        checkpoint: &Checkpoint,
        inner: &mut S,
        readiness: Result<(), S::Error>,
        mut request: Request<RequestBody>,
        mut entry: Entry,
    ) -> Self {
        if let Err(error) = readiness {
            entry.set_outcome(Outcome::Failure);
            return Self::done(Err(error));
        }
        let exchange = checkpoint.forward(&mut request, entry);
        let _scope = exchange.scope();
        Self { forwarded: Some(inner.call(request)), exchange, detour: None }
    }

    pub(crate) fn delayed(delayed: Delayed<S, RequestBody>) -> Self {
        Self::detour(Detour::Delayed(delayed))
    }

    pub(crate) fn done(output: Result<Response<Bytes>, S::Error>) -> Self {
        Self::detour(Detour::Done(output))
    }

    #[cold]
    fn detour(detour: Detour<S, RequestBody, S::Error>) -> Self {
        Self { forwarded: None, exchange: Exchange::default(), detour: Some(Box::new(detour)) }
    }

    /// Drives a delayed request until it has been forwarded, or is done.
    #[cold]
    fn poll_delay(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let detour = self.as_mut().project().detour;
        let Some(Detour::Delayed(Delayed { checkpoint, inner, request, delay })) =
            detour.as_deref_mut()
        else {
            return Poll::Ready(());
        };
        if let Delay::Rules(admission) = delay {
            match ready!(admission.poll(context, |waiting| checkpoint.resume(request, waiting))) {
                Ok(entry) => *delay = Delay::InnerService(entry),
                Err(refusal) => {
                    let refused = Self::done(Ok(checkpoint.refuse(request, refusal)));
                    self.set(refused);
                    return Poll::Ready(());
                }
            }
        }
        let readiness = ready!(inner.poll_ready(context));
        if let Some(Detour::Delayed(delayed)) = detour.take().map(|detour| *detour)
            && let Delayed { checkpoint, mut inner, request, delay: Delay::InnerService(entry) } =
                delayed
        {
            self.set(Self::forward(&checkpoint, &mut inner, readiness, request, entry));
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
        if self.detour.is_some() {
            ready!(self.as_mut().poll_delay(context));
        }
        let this = self.project();
        let Some(future) = this.forwarded.as_pin_mut() else {
            // With no output, it is being polled after its end.
            let Some(Detour::Done(output)) = this.detour.take().map(|detour| *detour) else {
                return Poll::Pending;
            };
            return Poll::Ready(output.map(|response| response.map(ResponseBody::refusal)));
        };
        let _scope = this.exchange.scope();
        this.exchange.begin_poll();
        match future.poll(context) {
            Poll::Ready(Ok(mut response)) => {
                let exchange = this.exchange.on_head(&mut response);
                let (head, body) = response.into_parts();
                Poll::Ready(Ok(Response::from_parts(head, ResponseBody::inner(body, exchange))))
            }
            Poll::Ready(Err(error)) => {
                this.exchange.end(Outcome::Failure);
                Poll::Ready(Err(error))
            }
            Poll::Pending => {
                this.exchange.end_poll(Outcome::Cancelled);
                Poll::Pending
            }
        }
    }
}

impl<S: Service<Request<RequestBody>>, RequestBody> fmt::Debug for ResponseFuture<S, RequestBody> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
