//! A window's admissions, in slices that each count until their *newest* admission is a period
//! old. Counting late is what keeps every span within the limit.

use std::ops::Range;

use smallvec::SmallVec;

use crate::time::{Nanos, Timestamp};

const INLINE: usize = 5;
const HOLDS_OWED: u64 = 1 << 63;

/// Packed into twelve bytes, since a keyed window holds millions.
#[derive(Clone, Copy, Debug)]
struct Slice {
    newest: [u32; 2],
    count: u32,
}

impl Slice {
    fn new(newest: Timestamp, count: u32) -> Self {
        Self { newest: [newest.0 as u32, (newest.0 >> 32) as u32], count }
    }

    #[inline]
    fn newest(self) -> Timestamp {
        Timestamp(u64::from(self.newest[0]) | u64::from(self.newest[1]) << 32)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// Oldest first.
    slices: SmallVec<[Slice; INLINE]>,
    /// The slices' sum. With `HOLDS_OWED` it is what is owed instead: few keys owe anything, and
    /// another word for each would show in a million.
    tally: u64,
}

impl Ledger {
    pub(crate) fn len(&self) -> usize {
        self.slices.len()
    }

    #[inline]
    pub(super) fn total(&self) -> u64 {
        let sum = || self.slices.iter().map(|slice| u64::from(slice.count)).sum();
        if self.tally & HOLDS_OWED == 0 { self.tally } else { sum() }
    }

    #[inline]
    fn change_total(&mut self, by: i64) {
        if self.tally & HOLDS_OWED == 0 {
            self.tally = self.tally.wrapping_add_signed(by);
        }
    }

    /// A debt, or below zero what is left of a grant.
    #[inline]
    pub(super) fn owed(&self) -> i64 {
        if self.tally & HOLDS_OWED == 0 { 0 } else { (self.tally << 1) as i64 >> 1 }
    }

    /// What is left of a grant.
    #[inline]
    pub(super) fn credit(&self) -> u64 {
        self.owed().min(0).unsigned_abs()
    }

    pub(super) fn set_owed(&mut self, owed: i64) {
        self.tally = if owed == 0 { self.total() } else { owed as u64 | HOLDS_OWED };
    }

    pub(super) fn first_expiry(&self, period: Nanos) -> Option<Timestamp> {
        self.expiries(period).next().map(|(expiry, _)| expiry)
    }

    pub(super) fn postpone(&mut self, by: Nanos) {
        self.slices.iter_mut().for_each(|it| *it = Slice::new(it.newest() + by, it.count));
    }

    #[inline]
    pub(crate) fn newest(&self) -> Option<Timestamp> {
        self.slices.last().map(|slice| slice.newest())
    }

    /// Each slice's expiry and count, oldest first.
    #[inline]
    fn expiries(&self, period: Nanos) -> impl Iterator<Item = (Timestamp, u64)> {
        self.slices.iter().map(move |slice| (slice.newest() + period, slice.count.into()))
    }

    #[inline]
    pub(in crate::strategy) fn used(&self, now: Timestamp, period: Nanos) -> u64 {
        let expired = self.expiries(period).take_while(|(expiry, _)| *expiry <= now);
        self.total() - expired.map(|(_, count)| count).sum::<u64>()
    }

    /// When no more than `level` will be in use.
    pub(super) fn falls_to(&self, level: u64, period: Nanos) -> Timestamp {
        let mut left = self.total();
        let still_above = |(_, count): &(Timestamp, u64)| {
            let above = left > level;
            left -= count;
            above
        };
        self.expiries(period).take_while(still_above).last().unwrap_or_default().0
    }

    #[inline]
    pub(super) fn drop_expired(&mut self, now: Timestamp, period: Nanos) {
        let expired = self.expiries(period).take_while(|(expiry, _)| *expiry <= now).count();
        if expired > 0 {
            let gone: i64 = self.slices.drain(..expired).map(|slice| i64::from(slice.count)).sum();
            self.change_total(-gone);
        }
    }

    /// Adds to the slice of `width` that holds `at`, which need not be the newest.
    #[inline]
    pub(super) fn add(&mut self, at: Timestamp, count: u32, width: Nanos) {
        self.change_total(count.into());
        let start = at.floor(width);
        let end = start + width.max(1);
        let place = self.slices.iter().rposition(|it| it.newest() < end).map_or(0, |it| it + 1);
        if let Some(slice) = place.checked_sub(1).and_then(|before| self.slices.get_mut(before))
            && slice.newest() >= start
            && let Some(sum) = slice.count.checked_add(count)
        {
            *slice = Slice::new(slice.newest().max(at), sum);
        } else {
            let at = place.checked_sub(1).map_or(at, |before| at.max(self.slices[before].newest()));
            if self.slices.len() == self.slices.capacity() {
                // Doubling would waste a third of a full key's memory.
                self.slices.reserve_exact(INLINE);
            }
            self.slices.insert(place, Slice::new(at, count));
        }
    }

    /// Takes back what was added at the start of `within`, from the slices that end in it.
    pub(super) fn remove(&mut self, within: Range<Timestamp>, count: u32) {
        let mut left = count;
        let first = self.slices.partition_point(|slice| slice.newest() < within.start);
        for slice in self.slices[first..].iter_mut().take_while(|it| it.newest() < within.end) {
            let taken = left.min(slice.count);
            (slice.count, left) = (slice.count - taken, left - taken);
        }
        self.change_total(-i64::from(count - left));
    }

    /// Calls that were refunded must not use up the slices of those that count.
    pub(super) fn drop_empty(&mut self) {
        if self.slices.iter().any(|slice| slice.count == 0) {
            self.slices.retain(|slice| slice.count > 0);
        }
    }
}
