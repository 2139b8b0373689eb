//! One call's wait for Redis.

use std::task::{Poll, Waker};

use crate::strategy::Answer;
use crate::sync::Mutex;

/// Invariant: the answer and the waker change under one lock, so no wake-up is lost.
#[derive(Default)]
pub(crate) struct Pending(Mutex<(Option<Answer>, Option<Waker>)>);

impl Pending {
    pub(crate) fn answer(&self) -> Option<Answer> {
        self.0.lock().0
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.0.lock();
        if state.0.is_some() {
            return Poll::Ready(());
        }
        state.1 = Some(waker.clone());
        Poll::Pending
    }

    pub(crate) fn resolve(&self, answer: Answer) {
        let (_, waker) = std::mem::replace(&mut *self.0.lock(), (Some(answer), None));
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
