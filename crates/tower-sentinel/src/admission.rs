//! Sees a decision through its waits, for requests and hand-made entries alike.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::Sleep;
use tower_sentinel_core::{Decision, Entry, Fetch, Refusal};

pub(crate) struct Admission {
    /// `None` only while it changes, and once it has been handed out.
    decision: Option<Decision>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Admission {
    pub(crate) fn new(decision: Decision) -> Self {
        Self { decision: Some(decision), timer: None }
    }

    pub(crate) fn poll(
        &mut self,
        context: &mut Context<'_>,
        decide_again: impl Fn(&Fetch) -> Decision,
    ) -> Poll<Result<Entry, Refusal>> {
        loop {
            match &mut self.decision {
                Some(Decision::Fetch(fetch)) => ready!(Pin::new(&mut **fetch).poll(context)),
                Some(Decision::Wait(waiting)) => {
                    ready!(waiting.poll_clock(context).unwrap_or_else(|| {
                        self.timer
                            .get_or_insert_with(|| {
                                Box::pin(tokio::time::sleep(waiting.remaining()))
                            })
                            .as_mut()
                            .poll(context)
                    }))
                }
                _ => {}
            }
            match self.decision.take() {
                Some(Decision::Pass(entry)) => return Poll::Ready(Ok(entry)),
                Some(Decision::Refuse(refusal)) => return Poll::Ready(Err(refusal)),
                Some(Decision::Wait(waiting)) => return Poll::Ready(waiting.resume()),
                Some(Decision::Fetch(fetch)) => self.decision = Some(decide_again(&fetch)),
                None => return Poll::Pending,
            }
        }
    }
}
