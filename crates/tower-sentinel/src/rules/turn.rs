//! Loads take turns, so that several at once need no more memory than one.

use std::sync::{Mutex, MutexGuard, PoisonError};

const LARGE_BYTES: usize = 256 << 10;

// These are for the whole process, as its memory is. Small texts take turns too, since regular
// expressions can make them costly, but they never wait for a large one.
static LARGE: Mutex<()> = Mutex::new(());
static SMALL: Mutex<()> = Mutex::new(());

/// Held while rules are parsed and validated, and never across I/O or the application's code.
pub(super) struct Turn {
    _guard: MutexGuard<'static, ()>,
}

impl Turn {
    /// Blocks until no other load of this size is under way.
    pub(super) fn wait(text_bytes: usize) -> Self {
        let lock = if text_bytes > LARGE_BYTES { &LARGE } else { &SMALL };
        Self { _guard: lock.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}
