//! Which runtimes serve requests. Every two seconds, each thread's next request names its own. So
//! the other requests only read one word, and a runtime that has stopped drops out.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::runtime::Handle;

use crate::request::runtime;

/// The roll calls of all layers are numbered together. None has the number 0.
static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The last few that this thread has answered, since it may serve several layers.
    static ANSWERED: Cell<[u64; 8]> = const { Cell::new([0; 8]) };
}

#[derive(Default)]
pub(super) struct RollCall {
    number: AtomicU64,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    /// Even from a thread with no runtime.
    any: bool,
    /// With whether each has answered the present call.
    runtimes: Vec<(u64, Handle, bool)>,
}

impl RollCall {
    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn ask(&self) {
        self.number.store(LAST_NUMBER.fetch_add(1, Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub(super) fn is_unanswered_here(&self) -> bool {
        let number = self.number.load(Relaxed);
        number != 0 && !ANSWERED.get().contains(&number)
    }

    pub(super) fn answer(&self) {
        let (mut answered, mut answers) = (ANSWERED.get(), self.answers());
        answered.rotate_right(1);
        answered[0] = self.number.load(Relaxed);
        ANSWERED.set(answered);
        answers.any = true;
        let Some((id, handle)) = runtime::current() else { return };
        match answers.runtimes.iter_mut().find(|known| known.0 == id) {
            Some(known) => known.2 = true,
            None => answers.runtimes.push((id, handle, true)),
        }
    }

    pub(super) fn has_answer(&self) -> bool {
        self.answers().any
    }

    pub(super) fn present(&self) -> Vec<(u64, Handle)> {
        self.answers().runtimes.iter().map(|(id, handle, _)| (*id, handle.clone())).collect()
    }

    /// Drops the runtimes that have not answered. Returns whether anyone has.
    pub(super) fn close_and_ask_again(&self) -> bool {
        let mut answers = self.answers();
        answers.runtimes.retain_mut(|known| std::mem::take(&mut known.2));
        self.ask();
        std::mem::take(&mut answers.any)
    }
}
