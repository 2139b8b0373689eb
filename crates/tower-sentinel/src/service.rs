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
use crate::future::{Delay, Delayed, ResponseFuture};

/// A service that a [`SentinelLayer`](crate::SentinelLayer) protects.
#[derive(Clone, Debug)]
pub struct SentinelService<S> {
    pub(crate) inner: S,
    pub(crate) checkpoint: Checkpoint,
}

impl<S> SentinelService<S> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, to change.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service, with no protection.
    pub fn into_inner(self) -> S {
        self.inner
    }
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
        let delay = match self.checkpoint.decide(&request) {
            Decision::Pass(entry) => {
                match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(readiness) => {
                        let Self { checkpoint, inner } = self;
                        return ResponseFuture::forward(
                            checkpoint, inner, readiness, request, entry,
                        );
                    }
                    Poll::Pending => Delay::InnerService(entry),
                }
            }
            Decision::Wait(waiting) => Delay::Rules(Admission::new(waiting)),
            Decision::Refuse(refusal) => {
                return ResponseFuture::done(Ok(self.checkpoint.refuse(&request, refusal)));
            }
        };
        // The one that was polled may hold a place in the inner service's own queue.
        let fresh = self.inner.clone();
        let inner = std::mem::replace(&mut self.inner, fresh);
        ResponseFuture::delayed(Delayed {
            checkpoint: self.checkpoint.clone(),
            inner,
            request,
            delay,
        })
    }
}
