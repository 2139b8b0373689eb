//! One call's wait for the store.

use std::task::{Poll, Waker};

use crate::sync::Mutex;
use crate::time::{Nanos, Timestamp};

/// What the store said to one call. Nobody else can take it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    /// Its tokens are paid for, if it spends them before this.
    Tokens(Timestamp),
    /// Its slot in the queue is at this time.
    Slot(Timestamp),
    /// It has no tokens, and may retry after this long.
    Spent(Nanos),
    /// It has no slot; the queue's next is at this time.
    Busy(Timestamp),
    Failed,
}

/// Invariant: the answer and the waker change under one lock, so no wake-up is lost.
#[derive(Default)]
pub(crate) struct Ticket(Mutex<(Option<Answer>, Option<Waker>)>);

impl Ticket {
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
