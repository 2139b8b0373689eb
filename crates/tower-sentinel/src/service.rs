//! The service: one decision for each request.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_sentinel_core::Decision;
use tower_service::Service;

use crate::admission::Admission;
use crate::body::ResponseBody;
use crate::future::{ResponseFuture, Stage};
use crate::layer::SentinelLayer;

/// A service that a [`SentinelLayer`] protects.
#[derive(Clone, Debug)]
pub struct SentinelService<S> {
    pub(crate) inner: S,
    pub(crate) layer: SentinelLayer,
}

impl<S, RequestBody, B> Service<Request<RequestBody>> for SentinelService<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone,
    B: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<B>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, RequestBody>;

    /// Readying the inner service here would hold its capacity through a wait, or for a refusal.
    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let shared = &*self.layer.sentinel.0;
        #[cfg(feature = "overload")]
        shared.probes.note_request();
        let decision = self.layer.with_call(
            &request,
            #[inline(always)]
            |call| shared.engine.decide(call),
        );
        match decision {
            Decision::Pass(entry) => match self
                .inner
                .poll_ready(&mut Context::from_waker(Waker::noop()))
            {
                Poll::Ready(Ok(())) if !shared.forwarder.is_needed(&entry) => {
                    ResponseFuture::forwarded(entry, self.inner.call(request))
                }
                Poll::Ready(readiness) => {
                    ResponseFuture::forward(&self.layer, &mut self.inner, readiness, request, entry)
                }
                Poll::Pending => self.delay(request, Stage::Readying(entry)),
            },
            Decision::Refuse(refusal) => ResponseFuture::refused(&self.layer, refusal, &request),
            delayed => self.delay(request, Stage::Admitting(Admission::new(delayed))),
        }
    }
}

impl<S: Clone> SentinelService<S> {
    #[cold]
    fn delay<B>(&mut self, request: Request<B>, stage: Stage) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        // The one that was polled may hold a place in the inner service's own queue.
        let fresh = self.inner.clone();
        ResponseFuture::delayed(
            self.layer.clone(),
            std::mem::replace(&mut self.inner, fresh),
            request,
            stage,
        )
    }
}
