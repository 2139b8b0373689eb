//! The response future.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_sentinel_core::{Entrance, Entry, Outcome, Refusal};
use tower_service::Service;

use crate::admission::Admission;
use crate::body::ResponseBody;
use crate::hooks::CustomClassifier;
use crate::layer::SentinelLayer;
use crate::request::within_entrance;
use crate::response::{self, grpc, ratelimit};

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
        Forwarded { #[pin] future: F, watch: Watch },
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

/// What follows a forwarded request to its response.
struct Watch {
    entry: Entry,
    classifier: CustomClassifier,
    context: Option<Box<RareContext>>,
    is_grpc: bool,
}

struct RareContext {
    entrance: Option<Arc<Entrance>>,
    /// A gRPC method that has no name yet.
    unnamed: Option<Uri>,
}

impl<S: Service<Request<RequestBody>>, RequestBody> ResponseFuture<S, RequestBody> {
    #[inline]
    pub(crate) fn forward(
        layer: &SentinelLayer,
        inner: &mut S,
        request: Request<RequestBody>,
        entry: Entry,
        is_grpc: bool,
    ) -> Self {
        let hooks = &layer.sentinel.0.hooks;
        let mut watch =
            Watch { entry, classifier: hooks.classifier.clone(), context: None, is_grpc };
        if watch.entry.needs_context() || !hooks.checks.is_empty() {
            watch.prepare(layer, &layer.call(&request));
        }
        let future = match watch.entrance() {
            None => inner.call(request),
            Some(entrance) => within_entrance(entrance, || inner.call(request)),
        };
        Self { state: State::Forwarded { future, watch } }
    }

    #[cold]
    pub(crate) fn refused(
        layer: &SentinelLayer,
        refusal: Refusal,
        request: &Request<RequestBody>,
    ) -> Self {
        Self::aside(Aside::Refused(response::refuse(refusal, &layer.call(request))))
    }

    #[cold]
    pub(crate) fn broken(mut entry: Entry, error: S::Error) -> Self {
        entry.set_outcome(Outcome::Failure);
        Self::aside(Aside::Broken(error))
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
    /// Ends with the output, or with `None` once the state has moved on.
    #[inline(never)]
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
                    layer.sentinel.0.engine.decide_again(&layer.call(request), fetched)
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
                let is_grpc = layer.call(&request).is_grpc();
                self.set(match readiness {
                    Ok(()) => Self::forward(&layer, &mut inner, request, entry, is_grpc),
                    Err(error) => Self::broken(entry, error),
                });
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
        loop {
            if let StateProjection::Forwarded { future, watch } =
                self.as_mut().project().state.project()
            {
                // Stays if the poll panics, even where the panic is caught before we are dropped.
                watch.entry.set_outcome(Outcome::Failure);
                let polled = match watch.entrance() {
                    None => future.poll(context),
                    Some(entrance) => within_entrance(entrance, || future.poll(context)),
                };
                return match polled {
                    Poll::Ready(Ok(response)) => Poll::Ready(Ok(watch.answered(response))),
                    Poll::Ready(Err(error)) => {
                        watch.entry = Entry::excluded();
                        Poll::Ready(Err(error))
                    }
                    Poll::Pending => {
                        watch.entry.set_outcome(Outcome::Cancelled);
                        Poll::Pending
                    }
                };
            }
            if let Some(output) = ready!(self.as_mut().poll_aside(context)) {
                return Poll::Ready(output);
            }
        }
    }
}

impl Watch {
    #[inline(never)]
    fn prepare(&mut self, layer: &SentinelLayer, call: &crate::request::HttpCall<'_>) {
        if layer.side.is_server() && !self.entry.is_excluded() {
            layer.sentinel.0.hooks.checks.iter().for_each(|check| check.admitted(call.request));
        }
        if self.entry.needs_context() {
            let entrance = self.entry.is_entrance().then(|| Arc::new(call.as_entrance()));
            self.context = Some(Box::new(RareContext {
                entrance,
                unnamed: self.entry.is_unnamed().then(|| call.request.uri().clone()),
            }));
        }
    }

    #[inline]
    fn entrance(&self) -> Option<&Arc<Entrance>> {
        self.context.as_ref()?.entrance.as_ref()
    }

    #[inline]
    fn answered<B: Body>(&mut self, mut response: Response<B>) -> Response<ResponseBody<B>> {
        let mut entry = std::mem::replace(&mut self.entry, Entry::excluded());
        let failed = match &self.classifier {
            None => {
                response.status().is_server_error()
                    || (self.is_grpc && grpc::is_server_fault(response.headers()))
            }
            Some(classifier) => classifier.head_failed(response.status(), response.headers()),
        };
        let is_streaming =
            response.body().size_hint().exact().is_none() && !response.body().is_end_stream();
        // A refusal by one of our own layers or entries says nothing about the service.
        if !response.extensions().is_empty() && response.extensions().get::<Refusal>().is_some() {
            entry.disregard();
        } else {
            entry.answered(failed, is_streaming);
        }
        if let Some(uri) = self.context.as_ref().and_then(|context| context.unnamed.as_ref())
            && grpc::shows_method_exists(response.status(), response.headers())
        {
            entry.learn_name(uri.path());
        }
        if !entry.quotas().is_empty() {
            ratelimit::add_headers(entry.quotas(), response.headers_mut());
        }
        let classifier = self.classifier.take();
        response.map(|body| ResponseBody::watched(body, entry, classifier, is_streaming))
    }
}
