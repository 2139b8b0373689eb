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
        #[pin]
        state: State<S::Future, Delayed<S, RequestBody>, S::Error>,
    }
}

pin_project! {
    /// All but the usual state are boxed, so that the future stays small.
    #[project = StateProjection]
    enum State<F, D, E> {
        Forwarded { #[pin] future: F, exchange: Exchange },
        Delayed { delayed: Option<Box<D>> },
        Done { output: Option<Box<Result<Response<Bytes>, E>>> },
    }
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
    InnerService(Box<Entry>),
}

impl<S: Service<Request<RequestBody>>, RequestBody> ResponseFuture<S, RequestBody> {
    /// Calls the inner service, whose `poll_ready` has given `readiness`.
    #[inline]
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
        Self { state: State::Forwarded { future: inner.call(request), exchange } }
    }

    pub(crate) fn delayed(delayed: Delayed<S, RequestBody>) -> Self {
        Self { state: State::Delayed { delayed: Some(Box::new(delayed)) } }
    }

    pub(crate) fn done(output: Result<Response<Bytes>, S::Error>) -> Self {
        Self { state: State::Done { output: Some(Box::new(output)) } }
    }

    /// Gives the future that follows the delay.
    #[cold]
    fn poll_delayed(
        delayed: &mut Option<Box<Delayed<S, RequestBody>>>,
        context: &mut Context<'_>,
    ) -> Poll<Self> {
        let Some(Delayed { checkpoint, inner, request, delay }) = delayed.as_deref_mut() else {
            return Poll::Pending;
        };
        if let Delay::Rules(admission) = delay {
            match ready!(admission.poll(context, |waiting| checkpoint.resume(request, waiting))) {
                Ok(entry) => *delay = Delay::InnerService(entry.into()),
                Err(refusal) => {
                    return Poll::Ready(Self::done(Ok(checkpoint.refuse(request, refusal))));
                }
            }
        }
        let readiness = ready!(inner.poll_ready(context));
        match delayed.take().map(|delayed| *delayed) {
            Some(Delayed { checkpoint, mut inner, request, delay: Delay::InnerService(entry) }) => {
                Poll::Ready(Self::forward(&checkpoint, &mut inner, readiness, request, *entry))
            }
            _ => Poll::Pending,
        }
    }
}

impl<S, RequestBody, B> Future for ResponseFuture<S, RequestBody>
where
    S: Service<Request<RequestBody>, Response = Response<B>>,
    B: Body<Data = Bytes>,
{
    type Output = Result<Response<ResponseBody<B>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project().state.project() {
                StateProjection::Forwarded { future, exchange } => {
                    let _scope = exchange.scope();
                    return Poll::Ready(match ready!(exchange.guard(|| future.poll(context))) {
                        Ok(mut response) => {
                            exchange.on_head(&mut response);
                            Ok(response
                                .map(|body| ResponseBody::inner(body, std::mem::take(exchange))))
                        }
                        Err(error) => {
                            exchange.end(Outcome::Failure);
                            Err(error)
                        }
                    });
                }
                StateProjection::Delayed { delayed } => {
                    let next = ready!(Self::poll_delayed(delayed, context));
                    self.set(next);
                }
                StateProjection::Done { output } => {
                    // Without an output, it is being polled after its end.
                    let Some(output) = output.take() else { return Poll::Pending };
                    return Poll::Ready(output.map(|response| response.map(ResponseBody::refusal)));
                }
            }
        }
    }
}

impl<S: Service<Request<RequestBody>>, RequestBody> fmt::Debug for ResponseFuture<S, RequestBody> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
