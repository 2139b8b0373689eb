//! What is remembered about an admitted call.
//!
//! It lives behind a pointer, because futures and bodies are moved many times and each byte in
//! them shows in a profile. The boxes are reused, so passing allocates nothing.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::binding::{Binding, Hold};
use crate::call::Outcome;
use crate::refusal::Quota;
use crate::time::Timestamp;

const MOST_SPARES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Unanswered,
    /// The end follows the head so closely that the clock need not be read again.
    Answered,
    Streaming,
    Disregarded,
}

pub(super) struct Record {
    /// `None` only while the record is spare.
    pub(super) binding: Option<Arc<Binding>>,
    /// When the call passed, and then when it was answered.
    pub(super) at: Timestamp,
    /// The thread that may write to the binding's shard, if the call is still on it.
    pub(super) owner: u64,
    pub(super) outcome: Outcome,
    pub(super) phase: Phase,
    /// It has no holds, quotas or attachment, and its binding is plain.
    pub(super) is_plain: bool,
    pub(super) holds: Vec<Hold>,
    pub(super) quotas: Vec<Quota>,
    pub(super) attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// The owner of a call that was admitted after a wait, on whichever thread woke it.
pub(super) const NO_OWNER: u64 = u64::MAX;

thread_local! {
    /// Blank records, which belong to no engine and keep nothing alive.
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARES: RefCell<Vec<Box<Record>>> = const { RefCell::new(Vec::new()) };
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

/// A number that no other thread has had or will have.
#[inline(always)]
pub(super) fn this_thread() -> u64 {
    #[cold]
    fn number() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        THREAD.set(NEXT.fetch_add(1, Relaxed));
        THREAD.get()
    }
    match THREAD.get() {
        0 => number(),
        known => known,
    }
}

impl Record {
    #[inline(always)]
    pub(super) fn spare() -> Box<Self> {
        SPARES
            .try_with(|spares| spares.borrow_mut().pop())
            .ok()
            .flatten()
            .unwrap_or_else(Self::allocate)
    }

    #[cold]
    fn allocate() -> Box<Self> {
        Box::new(Self {
            binding: None,
            at: Timestamp::NEVER,
            owner: NO_OWNER,
            outcome: Outcome::Cancelled,
            phase: Phase::Unanswered,
            is_plain: false,
            holds: Vec::new(),
            quotas: Vec::new(),
            attachment: None,
        })
    }

    /// Its holds, quotas and attachment must be gone.
    #[inline(always)]
    pub(super) fn recycle(mut self: Box<Self>) {
        self.binding = None;
        // A thread that is ending has no use for it.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MOST_SPARES {
                spares.push(self);
            }
        });
    }
}
