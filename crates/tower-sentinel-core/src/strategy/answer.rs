//! One call's wait for Redis, and what Redis says to it.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::refusal::Balance;
use crate::sync::Mutex;
use crate::time::{Nanos, Timestamp};

/// What Redis said to one call. Nobody else can take it.
#[derive(Clone, Debug, Default)]
pub(crate) enum Answer {
    /// Nothing yet, or nothing that is still of use.
    #[default]
    Pending,
    /// Its tokens or permits are paid for, if it takes them before `until`.
    Paid {
        ticket: Timestamp,
        cost: u32,
        until: Timestamp,
    },
    /// Its turn in the queue is at this time.
    Turn(Timestamp),
    /// Nothing stands in its way, and nothing is set aside for it.
    Room,
    Refused(Refused),
    Read(Box<Reading>),
    /// With Redis's error, if it answered.
    Failed(Option<Arc<str>>),
    /// Redis answers, and too many calls wait for it.
    Backlog,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Refused {
    /// Until it would fit, or 0 if nobody knows.
    pub(crate) wait: Nanos,
    /// What is left of its key's ban.
    pub(crate) ban: Nanos,
    pub(crate) begins_ban: bool,
}

/// One key's budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    /// `None` if the rule has no count.
    pub(crate) balance: Option<Balance>,
    pub(crate) ban: Option<Duration>,
    /// The number of its last call's plan.
    pub(crate) plan: u8,
}

/// Whoever has paid for a call.
pub(crate) trait Payer: Send + Sync {
    fn take_back(self: Arc<Self>, ticket: Timestamp, cost: u32);
}

#[derive(Default)]
struct Wait {
    answer: Answer,
    is_over: bool,
    waker: Option<Waker>,
    payer: Option<Arc<dyn Payer>>,
}

/// What is paid for it and never spent goes back when it is dropped.
///
/// Invariant: the answer and the waker change under one lock, so no wake-up is lost.
#[derive(Default)]
pub(crate) struct Pending(Mutex<Wait>);

impl Pending {
    pub(crate) fn answer(&self) -> Answer {
        self.0.lock().answer.clone()
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        let (waker, mut wait) = (waker.clone(), self.0.lock());
        if wait.is_over {
            return Poll::Ready(());
        }
        let _replaced = wait.waker.replace(waker);
        drop(wait);
        Poll::Pending
    }

    pub(crate) fn resolve(&self, answer: Answer, payer: impl FnOnce() -> Arc<dyn Payer>) {
        if matches!(answer, Answer::Pending) {
            return;
        }
        // It also keeps the key in its table until the call has been decided.
        let over = Wait { answer, is_over: true, waker: None, payer: Some(payer()) };
        let before = std::mem::replace(&mut *self.0.lock(), over);
        before.waker.into_iter().for_each(Waker::wake);
    }

    /// The call has taken what was paid for it.
    pub(crate) fn spend(&self) {
        self.0.lock().answer = Answer::Pending;
    }

    /// The call will not take it.
    pub(crate) fn forgo(&self) {
        let mut wait = self.0.lock();
        let (answer, payer) = (std::mem::take(&mut wait.answer), wait.payer.take());
        drop(wait);
        if let (Answer::Paid { ticket, cost, .. }, Some(payer)) = (answer, payer) {
            payer.take_back(ticket, cost);
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.forgo();
    }
}
