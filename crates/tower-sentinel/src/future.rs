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
use crate::forwarded;
use crate::layer::SentinelLayer;
use crate::request::EntranceScope;
use crate::response;
use crate::view::RequestView;

pin_project! {
    /// The future of a [`SentinelService`](crate::SentinelService).
    pub struct ResponseFuture<S, RequestBody> where S: Service<Request<RequestBody>> {
        #[pin]
        state: State<S::Future, Box<Aside<S, RequestBody, S::Error>>>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, A> {
        Forwarded { #[pin] future: F, entry: Entry },
        Aside { aside: Option<A> },
    }
}

/// Everything but a plain pass. It is boxed, so that the usual future stays small.
enum Aside<S, RequestBody, E> {
    Refused(Response<Bytes>),
    Broken(E),
    Delayed { layer: SentinelLayer, inner: S, request: Request<RequestBody>, stage: Stage },
}

pub(crate) enum Stage {
    Admitting(Admission),
    Readying(Entry),
}

impl<S: Service<Request<RequestBody>>, RequestBody> ResponseFuture<S, RequestBody> {
    #[inline(always)]
    pub(crate) fn forwarded(entry: Entry, future: S::Future) -> Self {
        Self { state: State::Forwarded { future, entry } }
    }

    /// Calls an inner service that has been polled until it was ready, or broke.
    #[inline(never)]
    pub(crate) fn forward(
        layer: &SentinelLayer,
        inner: &mut S,
        readiness: Result<(), S::Error>,
        request: Request<RequestBody>,
        mut entry: Entry,
    ) -> Self {
        if let Err(error) = readiness {
            entry.set_outcome(Outcome::Failure);
            return Self::aside(Aside::Broken(error));
        }
        layer.with_call(&request, |call| layer.sentinel.0.forwarder.prepare(&mut entry, call));
        let _scope = forwarded::entrance(&entry).map(EntranceScope::enter);
        Self::forwarded(entry, inner.call(request))
    }

    #[cold]
    pub(crate) fn refused(
        layer: &SentinelLayer,
        refusal: Refusal,
        request: &Request<RequestBody>,
    ) -> Self {
        Self::aside(Aside::Refused(response::refuse(
            refusal,
            RequestView::new(request, layer.side.is_server()),
            &layer.sentinel.0.hooks,
        )))
    }

    #[cold]
    pub(crate) fn delayed(
        layer: SentinelLayer,
        inner: S,
        request: Request<RequestBody>,
        stage: Stage,
    ) -> Self {
        Self::aside(Aside::Delayed { layer, inner, request, stage })
    }

    fn aside(aside: Aside<S, RequestBody, S::Error>) -> Self {
        Self { state: State::Aside { aside: Some(Box::new(aside)) } }
    }
}

impl<S, RequestBody, B> ResponseFuture<S, RequestBody>
where
    S: Service<Request<RequestBody>, Response = Response<B>>,
    B: Body<Data = Bytes>,
{
    /// Drives a delayed request until it has been forwarded, or has its output.
    #[inline(never)]
    fn poll_delayed(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let StateProjection::Aside { aside } = self.as_mut().project().state.project() else {
            return Poll::Ready(());
        };
        let Some(Aside::Delayed { layer, inner, request, stage }) = aside.as_deref_mut() else {
            return Poll::Ready(());
        };
        if let Stage::Admitting(admission) = stage {
            let decide_again = |fetched: &_| {
                layer.with_call(request, |call| layer.sentinel.0.engine.decide_again(call, fetched))
            };
            match ready!(admission.poll(context, decide_again)) {
                Ok(entry) => *stage = Stage::Readying(entry),
                Err(refusal) => {
                    let refused = Self::refused(layer, refusal, request);
                    self.set(refused);
                    return Poll::Ready(());
                }
            }
        }
        let readiness = ready!(inner.poll_ready(context));
        if let Some(Aside::Delayed { layer, mut inner, request, stage: Stage::Readying(entry) }) =
            aside.take().map(|aside| *aside)
        {
            self.set(Self::forward(&layer, &mut inner, readiness, request, entry));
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
        if matches!(self.state, State::Aside { .. }) {
            ready!(self.as_mut().poll_delayed(context));
        }
        match self.project().state.project() {
            StateProjection::Forwarded { future, entry } => {
                // Stays if the poll panics, even where the panic is caught before we are dropped.
                entry.set_outcome(Outcome::Failure);
                let scope = forwarded::entrance(entry).map(EntranceScope::enter);
                let polled = future.poll(context);
                drop(scope);
                let Poll::Ready(result) = polled else {
                    entry.set_outcome(Outcome::Cancelled);
                    return Poll::Pending;
                };
                let entry = std::mem::take(entry);
                Poll::Ready(result.map(
                    #[inline(always)]
                    |response| forwarded::watch(response, entry),
                ))
            }
            StateProjection::Aside { aside } => match aside.take().map(|aside| *aside) {
                Some(Aside::Refused(response)) => {
                    Poll::Ready(Ok(response.map(ResponseBody::refusal)))
                }
                Some(Aside::Broken(error)) => Poll::Ready(Err(error)),
                // It was polled after it had ended.
                _ => Poll::Pending,
            },
        }
    }
}
