//! What is remembered about an admitted call.
//!
//! It lives behind a pointer, because futures and bodies are moved many times and each byte in
//! them shows in a profile. The boxes are reused, so passing allocates nothing.

use std::any::Any;
use std::cell::Cell;
use std::mem::ManuallyDrop;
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

/// Aligned, so that the records of two threads never share a cache line.
#[repr(align(64))]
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
    pub(super) has_yielded: bool,
    pub(super) holds: Vec<Hold>,
    pub(super) quotas: Vec<Quota>,
    pub(super) attachment: Option<Arc<dyn Any + Send + Sync>>,
    /// `None` unless it is spare.
    next: ManuallyDrop<Option<Box<Self>>>,
}

/// The owner of a call that was admitted after a wait, on whichever thread woke it.
pub(super) const NO_OWNER: u64 = u64::MAX;

/// Has no destructor of its own, so that reaching it takes no check.
struct Local {
    /// 0 until the thread first needs it.
    number: Cell<u64>,
    /// Blank records, which belong to no engine and keep nothing alive.
    spares: ManuallyDrop<Cell<Option<Box<Record>>>>,
    room: Cell<u32>,
}

/// Frees a thread's spares when it ends.
struct Sweeper;

impl Drop for Sweeper {
    fn drop(&mut self) {
        while Record::pop().is_some() {}
        LOCAL.with(|local| local.room.set(0));
    }
}

thread_local! {
    static LOCAL: Local = const {
        Local { number: Cell::new(0), spares: ManuallyDrop::new(Cell::new(None)), room: Cell::new(0) }
    };
    static SWEEPER: Sweeper = const { Sweeper };
}

/// A number that no other thread has had or will have.
#[inline(always)]
pub(super) fn this_thread() -> u64 {
    #[cold]
    fn begin() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        LOCAL.with(|local| {
            local.room.set(SWEEPER.try_with(|_| MOST_SPARES).unwrap_or(0));
            local.number.set(NEXT.fetch_add(1, Relaxed));
            local.number.get()
        })
    }
    match LOCAL.with(|local| local.number.get()) {
        0 => begin(),
        known => known,
    }
}

impl Record {
    #[inline(always)]
    pub(super) fn spare() -> Box<Self> {
        Self::pop().unwrap_or_else(Self::allocate)
    }

    #[inline(always)]
    fn pop() -> Option<Box<Self>> {
        LOCAL.with(|local| {
            let mut first = local.spares.take()?;
            local.spares.set(first.next.take());
            local.room.set(local.room.get() + 1);
            Some(first)
        })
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
            has_yielded: false,
            holds: Vec::new(),
            quotas: Vec::new(),
            attachment: None,
            next: ManuallyDrop::new(None),
        })
    }

    /// Its holds, quotas and attachment must be gone, and this thread must be its owner.
    #[inline(always)]
    pub(super) fn recycle(mut self: Box<Self>) {
        self.binding = None;
        LOCAL.with(|local| {
            if let Some(room) = local.room.get().checked_sub(1) {
                local.room.set(room);
                self.next = ManuallyDrop::new(local.spares.take());
                local.spares.set(Some(self));
            }
        });
    }
}
