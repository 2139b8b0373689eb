//! Sees a call through its waits, for requests and hand-made entries alike.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep, sleep_until};
use tower_sentinel_core::{Decision, Entry, Refusal, Waiting};

#[derive(Debug)]
pub(crate) struct Admission {
    /// `None` once the call has its answer.
    waiting: Option<Box<Waiting>>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Admission {
    pub(crate) fn new(waiting: Box<Waiting>) -> Self {
        Self { waiting: Some(waiting), timer: None }
    }

    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        resume: impl Fn(Box<Waiting>) -> Decision,
    ) -> Poll<Result<Entry, Refusal>> {
        while let Some(waiting) = &self.waiting {
            ready!(waiting.poll(context.waker()).unwrap_or_else(|| {
                let due = Instant::now() + waiting.remaining();
                let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
                if due < timer.deadline() {
                    timer.as_mut().reset(due);
                }
                timer.as_mut().poll(context)
            }));
            match self.waiting.take().map(&resume) {
                Some(Decision::Pass(entry)) => return Poll::Ready(Ok(entry)),
                Some(Decision::Refuse(refusal)) => return Poll::Ready(Err(refusal)),
                Some(Decision::Wait(again)) => *self = Self::new(again),
                None => {}
            }
        }
        Poll::Pending
    }
}
