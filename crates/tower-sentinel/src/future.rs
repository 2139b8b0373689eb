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
use crate::request::within_entrance;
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
        let future = match forwarded::entrance(&entry) {
            None => inner.call(request),
            Some(entrance) => within_entrance(entrance, || inner.call(request)),
        };
        Self::forwarded(entry, future)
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
    #[inline(never)]
    fn poll_slowly(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<<Self as Future>::Output> {
        ready!(self.as_mut().poll_aside(context)).map_or_else(|| self.poll(context), Poll::Ready)
    }

    /// Ends with the output, or with `None` once the state has moved on.
    fn poll_aside(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<<Self as Future>::Output>> {
        let StateProjection::Aside { aside } = self.as_mut().project().state.project() else {
            return Poll::Ready(None);
        };
        let mut readiness = Ok(());
        if let Some(Aside::Delayed { layer, inner, request, stage }) = aside.as_deref_mut() {
            if let Stage::Admitting(admission) = stage {
                let decide_again = |fetched: &_| {
                    layer.with_call(request, |call| {
                        layer.sentinel.0.engine.decide_again(call, fetched)
                    })
                };
                match ready!(admission.poll(context, decide_again)) {
                    Ok(entry) => *stage = Stage::Readying(entry),
                    Err(refusal) => {
                        let next = Self::refused(layer, refusal, request);
                        self.set(next);
                        return Poll::Ready(None);
                    }
                }
            }
            readiness = ready!(inner.poll_ready(context));
        }
        match aside.take().map(|aside| *aside) {
            Some(Aside::Refused(response)) => {
                Poll::Ready(Some(Ok(response.map(ResponseBody::refusal))))
            }
            Some(Aside::Broken(error)) => Poll::Ready(Some(Err(error))),
            Some(Aside::Delayed { layer, mut inner, request, stage: Stage::Readying(entry) }) => {
                self.set(Self::forward(&layer, &mut inner, readiness, request, entry));
                Poll::Ready(None)
            }
            // It was polled after it had ended.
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
        let StateProjection::Forwarded { future, entry } = self.as_mut().project().state.project()
        else {
            return self.poll_slowly(context);
        };
        // Stays if the poll panics, even where the panic is caught before we are dropped.
        entry.set_outcome(Outcome::Failure);
        let mut polled = match forwarded::entrance(entry) {
            None => future.poll(context),
            Some(entrance) => within_entrance(entrance, || future.poll(context)),
        };
        match &mut polled {
            Poll::Ready(Ok(response)) => forwarded::answered(entry, response),
            Poll::Ready(Err(_)) => *entry = Entry::default(),
            Poll::Pending => _ = entry.set_outcome(Outcome::Cancelled),
        }
        polled.map_ok(|response| {
            response.map(|body| ResponseBody::watched(body, std::mem::take(entry)))
        })
    }
}
