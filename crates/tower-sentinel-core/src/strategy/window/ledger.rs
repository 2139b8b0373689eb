//! A window's admissions, in slices that each count until their *newest* admission is a period
//! old. Counting late is what keeps every span within the limit.

use smallvec::SmallVec;

use crate::time::{Nanos, Timestamp};

const INLINE: usize = 5;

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

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// Oldest first.
    slices: SmallVec<[Slice; INLINE]>,
    total: u64,
}

impl Ledger {
    pub(crate) fn len(&self) -> usize {
        self.slices.len()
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
    pub(super) fn used(&self, now: Timestamp, period: Nanos) -> u64 {
        let expired = self.expiries(period).take_while(|(expiry, _)| *expiry <= now);
        self.total - expired.map(|(_, count)| count).sum::<u64>()
    }

    /// When no more than `level` will be in use.
    pub(super) fn falls_to(&self, level: u64, period: Nanos) -> Timestamp {
        let mut left = self.total;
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
            self.total -=
                self.slices.drain(..expired).map(|slice| u64::from(slice.count)).sum::<u64>();
        }
    }

    /// Adds to the slice of `width` that holds `at`, which need not be the newest.
    #[inline]
    pub(super) fn add(&mut self, at: Timestamp, count: u32, width: Nanos) {
        self.total += u64::from(count);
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

    /// Takes back what was added at `at`.
    pub(super) fn remove(&mut self, at: Timestamp, mut count: u32) {
        for slice in self.slices.iter_mut().filter(|slice| slice.newest() >= at) {
            let taken = count.min(slice.count);
            slice.count -= taken;
            count -= taken;
            self.total -= u64::from(taken);
        }
    }
}
