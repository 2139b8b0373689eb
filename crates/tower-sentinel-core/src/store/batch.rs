//! A batch of a window's budget, which one thread spends without a lock.
//!
//! Invariant: tokens leave only by an exchange of the word, so each is spent or taken back, never
//! both. The other fields change only while the word is empty, and its serial number then fails
//! the exchange of any thread that read them before.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sync::AtomicU64;
use crate::time::{MILLISECOND, Nanos, Timestamp};

pub(super) const LARGEST_BATCH: u64 = 256;
pub(super) const LONGEST_LIFE: Nanos = MILLISECOND;

/// From the top: 32 bits of serial number, 12 of tokens left, and 20 of the time from the newest
/// admission to the end of the batch's life.
const TOKEN: u64 = 1 << 20;
const SERIAL: u64 = 1 << 32;
const _: () = assert!(LONGEST_LIFE < TOKEN && LARGEST_BATCH < SERIAL / TOKEN);

#[derive(Default)]
pub(super) struct Batch {
    word: AtomicU64,
    until: AtomicU64,
    /// The limit that the batch was set aside under, which a reload may lower.
    limit: AtomicU64,
    size: AtomicU64,
}

/// What became of a batch.
pub(super) struct Used {
    pub(super) size: u64,
    pub(super) spent: u64,
    pub(super) newest: Timestamp,
}

impl Batch {
    /// The word after this call, and the call's ticket.
    #[inline]
    fn after(&self, word: u64, limit: u64, now: Timestamp, cost: u32) -> Option<(u64, Timestamp)> {
        let (until, price) = (Timestamp(self.until.load(Relaxed)), u64::from(cost) * TOKEN);
        let lead = (word % TOKEN).min(until - now);
        // A call that costs nothing must not become the newest admission.
        ((1..=word % SERIAL).contains(&price) && lead > 0 && self.limit.load(Relaxed) == limit)
            .then(|| (word - price - word % TOKEN + lead, until.back(lead)))
    }

    pub(super) fn covers(&self, limit: u64, now: Timestamp, cost: u32) -> bool {
        self.after(self.word.load(Acquire), limit, now, cost).is_some()
    }

    /// Returns the ticket. Losing a race is like finding the batch empty.
    #[inline]
    pub(super) fn spend(&self, limit: u64, now: Timestamp, cost: u32) -> Option<Timestamp> {
        let word = self.word.load(Acquire);
        let (next, ticket) = self.after(word, limit, now, cost)?;
        self.word.compare_exchange(word, next, AcqRel, Relaxed).ok().map(|_| ticket)
    }

    /// Needs the window's lock.
    pub(super) fn empty(&self) -> Option<Used> {
        let size = Some(self.size.load(Relaxed)).filter(|size| *size > 0)?;
        self.size.store(0, Relaxed);
        let word = self.word.fetch_and(!(SERIAL - 1), AcqRel);
        let newest = Timestamp(self.until.load(Relaxed)).back(word % TOKEN);
        Some(Used { size, spent: size - word % SERIAL / TOKEN, newest })
    }

    /// Needs the window's lock, and an empty batch.
    pub(super) fn fill(&self, size: u64, limit: u64, now: Timestamp, life: Nanos) {
        self.size.store(size, Relaxed);
        self.limit.store(limit, Relaxed);
        self.until.store((now + life).0, Relaxed);
        let serial = self.word.load(Relaxed).wrapping_add(SERIAL);
        self.word.store(serial + size * TOKEN + life, Release);
    }
}
