//! The service: one decision for each request.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_sentinel_core::Decision;
use tower_service::Service;

use crate::admission::Admission;
use crate::body::ResponseBody;
use crate::checkpoint::Checkpoint;
use crate::future::{Aside, ResponseFuture, Stage};

/// A service that a [`SentinelLayer`](crate::SentinelLayer) protects.
#[derive(Clone, Debug)]
pub struct SentinelService<S> {
    pub(crate) inner: S,
    pub(crate) checkpoint: Checkpoint,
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
        let aside = match self.checkpoint.decide(&request) {
            Decision::Pass(mut entry) => {
                match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(Ok(())) => {
                        let _scope = self.checkpoint.forward(&request, &mut entry);
                        return ResponseFuture::forwarded(self.inner.call(request), entry);
                    }
                    Poll::Ready(Err(error)) => Aside::broken(error, entry),
                    Poll::Pending => self.delay(request, Stage::Readying(entry)),
                }
            }
            Decision::Refuse(refusal) => Aside::refused(&self.checkpoint, &request, refusal),
            delayed => self.delay(request, Stage::Admitting(Admission::new(delayed))),
        };
        ResponseFuture::aside(aside)
    }
}

impl<S: Clone> SentinelService<S> {
    #[cold]
    fn delay<B, E>(&mut self, request: Request<B>, stage: Stage) -> Box<Aside<S, B, E>> {
        // The one that was polled may hold a place in the inner service's own queue.
        let fresh = self.inner.clone();
        let inner = std::mem::replace(&mut self.inner, fresh);
        Box::new(Aside::Delayed { checkpoint: self.checkpoint.clone(), inner, request, stage })
    }
}
