//! What is remembered about an admitted call.
//!
//! It lives behind a pointer, because futures and bodies are moved many times and each byte in
//! them shows in a profile. The boxes are reused, so passing allocates nothing.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::binding::{Binding, Hold};
use crate::call::Outcome;
use crate::refusal::Quota;
use crate::time::Timestamp;

const MOST_SPARES: u32 = 1024;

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
    /// The thread that may write to the binding's shard, if the call is still on it. A spare
    /// has its thread's number ready.
    pub(super) owner: u64,
    pub(super) outcome: Outcome,
    pub(super) phase: Phase,
    /// It has no holds, quotas or attachment, and its binding is plain.
    pub(super) is_plain: bool,
    pub(super) holds: Vec<Hold>,
    pub(super) quotas: Vec<Quota>,
    pub(super) attachment: Option<Arc<dyn Any + Send + Sync>>,
    /// While it is spare: the next spare, and how many there are from here on.
    next: Option<Box<Self>>,
    spares: u32,
}

/// The owner of a call that was admitted after a wait, on whichever thread woke it.
pub(super) const NO_OWNER: u64 = u64::MAX;

struct Spares(Cell<Option<Box<Record>>>);

impl Drop for Spares {
    /// One by one, since a thread's stack may be too small for a recursion.
    fn drop(&mut self) {
        while let Some(mut first) = self.0.take() {
            self.0.set(first.next.take());
        }
    }
}

thread_local! {
    /// Blank records, which belong to no engine and keep nothing alive.
    static SPARES: Spares = const { Spares(Cell::new(None)) };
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
        let pop = |spares: &Spares| {
            let mut first = spares.0.take()?;
            spares.0.set(first.next.take());
            Some(first)
        };
        SPARES.try_with(pop).ok().flatten().unwrap_or_else(Self::allocate)
    }

    #[cold]
    fn allocate() -> Box<Self> {
        Box::new(Self {
            binding: None,
            at: Timestamp::NEVER,
            owner: this_thread(),
            outcome: Outcome::Cancelled,
            phase: Phase::Unanswered,
            is_plain: false,
            holds: Vec::new(),
            quotas: Vec::new(),
            attachment: None,
            next: None,
            spares: 0,
        })
    }

    /// Its holds, quotas and attachment must be gone, and this thread must be its owner.
    #[inline(always)]
    pub(super) fn recycle(mut self: Box<Self>) {
        self.binding = None;
        // A thread that is ending has no use for it.
        let _ = SPARES.try_with(
            #[inline(always)]
            |spares| {
                let others = spares.0.take();
                self.spares = others.as_ref().map_or(1, |next| next.spares + 1);
                if self.spares > MOST_SPARES {
                    return spares.0.set(others);
                }
                self.next = others;
                spares.0.set(Some(self));
            },
        );
    }
}
