//! Loads take turns, so that several at once need no more memory than one. The turns are for the
//! whole process, as its memory is.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, SendError, Sender};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

/// Texts longer than this are large.
pub(super) const LARGE_BYTES: usize = 256 << 10;

type Job = Box<dyn FnOnce() + Send>;

/// A lock would not do for large loads: allocators keep what a thread has freed for that thread,
/// so each caller would be left with hundreds of megabytes. The first large load starts it.
static WORKER: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    let run = || jobs.into_iter().for_each(|job| job());
    // If it cannot start, `jobs` is dropped and sending fails.
    drop(thread::Builder::new().name("sentinel-load".into()).spawn(run));
    sender
});

/// Runs `work` after the large loads before it, and waits for it. `None` if it panicked.
pub(super) fn large<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = mpsc::channel();
    let job = move || drop(sender.send(panic::catch_unwind(AssertUnwindSafe(work)).ok()));
    if let Err(SendError(job)) = WORKER.send(Box::new(job)) {
        job();
    }
    result.recv().ok().flatten()
}

/// Regular expressions can make a small text costly too, but it never waits for a large one.
/// `work` must do no I/O.
pub(super) fn small<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}
