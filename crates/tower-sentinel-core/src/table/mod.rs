//! A bounded table of per-key state that cleans itself.
//!
//! Keys are secret-keyed 64-bit fingerprints, so a key's length costs nothing and callers cannot
//! aim at a shard or at another key. Each shard grows, sweeps and evicts alone, so no call pays
//! for more than one shard. Slots are dense, behind a small index, because a hash table of
//! whole slots would stand half empty.

mod chunks;
mod index;

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use self::chunks::Chunks;
use self::index::Index;
use crate::sync::{AtomicUsize, Mutex};
use crate::time::{SECOND, Timestamp};

const SHARDS: usize = if cfg!(sentinel_loom) { 2 } else { 256 };
/// A key's low byte picks its shard, which frees that byte in the slot.
const LOW_BYTE: u64 = 0xFF;
const SEEN: u64 = 1;
/// In a smaller shard, a key that keeps calling might be the only one there to evict.
const EVICT_LOCALLY_FROM: usize = 32;
const TIDY_SLOTS: usize = 1024;

/// What the table needs to know about the state it holds.
pub(crate) trait Retention<T> {
    fn max_keys(&self) -> usize;
    /// Whether forgetting it would change no decision.
    fn is_idle(&self, key: u64, state: &T, now: Timestamp) -> bool;
    /// Whether calls in flight still depend on it.
    fn is_pinned(&self, state: &T) -> bool;
}

pub(crate) struct Table<T> {
    shards: Box<[Mutex<Shard<T>>; SHARDS]>,
    len: CachePadded<AtomicUsize>,
    next_shard: CachePadded<AtomicUsize>,
}

struct Slot<T> {
    /// The key's upper bytes, and `SEEN` if it called again since the hand last passed.
    word: u64,
    state: T,
}

/// Not in its lock's cache line, so that a core can fetch a slot while it still waits for that.
#[derive(Default)]
#[repr(C, align(64))]
struct Shard<T> {
    index: Index,
    slots: Chunks<Slot<T>>,
    evict_hand: usize,
    sweep_hand: usize,
}

impl<T: Default> Default for Table<T> {
    fn default() -> Self {
        Self {
            shards: Box::new(std::array::from_fn(|_| Mutex::default())),
            len: CachePadded::default(),
            next_shard: CachePadded::default(),
        }
    }
}

impl<T: Default> Table<T> {
    /// Runs `use_state` under the key's lock. A new key is kept only if that left something to keep.
    #[inline(always)]
    pub(crate) fn with<R>(
        &self,
        key: u64,
        now: Timestamp,
        policy: &impl Retention<T>,
        use_state: impl FnOnce(&mut T) -> R,
    ) -> R {
        let mut guard = self.shards[key as usize % SHARDS].lock();
        let Shard { index, slots, .. } = &mut *guard;
        let is_key = |slot: &Slot<T>| (slot.word ^ key) & !LOW_BYTE == 0;
        let found = match index.likely_place(key).and_then(|at| slots.get_mut(at)) {
            Some(likely) if is_key(likely) => Some(likely),
            _ => index
                .find(key, |at| slots.get(at).is_some_and(is_key))
                .and_then(|at| slots.get_mut(at)),
        };
        match found {
            Some(slot) => {
                slot.word |= SEEN;
                use_state(&mut slot.state)
            }
            None => {
                let mut state = T::default();
                let result = use_state(&mut state);
                self.keep(&mut guard, key, state, now, policy);
                result
            }
        }
    }

    #[inline(never)]
    fn keep(
        &self,
        shard: &mut Shard<T>,
        key: u64,
        state: T,
        now: Timestamp,
        policy: &impl Retention<T>,
    ) {
        if policy.is_idle(key, &state, now) {
            return;
        }
        self.forget(shard.sweep(key as usize % SHARDS, 2, now, policy));
        // Twice, so that a table above a lowered bound shrinks to it.
        for _ in 0..2 {
            if self.len() >= policy.max_keys() {
                self.evict(shard, policy);
            }
        }
        if shard.push(Slot { word: key & !LOW_BYTE, state }) {
            self.len.fetch_add(1, Relaxed);
        }
    }

    /// Second-chance eviction. Other shards are only tried, never awaited, so none can deadlock.
    fn evict(&self, own: &mut Shard<T>, policy: &impl Retention<T>) {
        let evicted = if own.slots.len() >= EVICT_LOCALLY_FROM {
            (0..2 * own.slots.len()).any(|_| own.advance_hand(policy))
        } else {
            (0..4 * SHARDS).any(|_| {
                let other = &self.shards[self.next_shard.fetch_add(1, Relaxed) % SHARDS];
                other.try_lock().is_some_and(|mut shard| shard.advance_hand(policy))
            }) || own.advance_hand(policy)
        };
        self.forget(usize::from(evicted));
    }

    fn forget(&self, count: usize) {
        if count > 0 {
            self.len.fetch_sub(count, Relaxed);
        }
    }

    /// Reclaims the idle keys among the next thousand or so.
    pub(crate) fn tidy(&self, now: Timestamp, policy: &impl Retention<T>) {
        let mut budget = TIDY_SLOTS.min(self.len());
        for _ in 0..SHARDS {
            if budget == 0 {
                break;
            }
            let number = self.next_shard.fetch_add(1, Relaxed) % SHARDS;
            let Some(mut shard) = self.shards[number].try_lock() else { continue };
            let steps = budget.min(shard.slots.len());
            budget -= steps;
            self.forget(shard.sweep(number, steps, now, policy));
            let keys = shard.slots.len();
            shard.index.release_spare_memory(keys);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&T)) {
        for shard in self.shards.iter() {
            shard.lock().slots.iter().for_each(|slot| visit(&slot.state));
        }
    }
}

impl<T> Shard<T> {
    fn push(&mut self, slot: Slot<T>) -> bool {
        let has_room = self.slots.len() < Index::MOST_KEYS;
        if has_room {
            self.index.push(slot.word, self.slots.len());
            self.slots.push(slot);
        }
        has_room
    }

    fn remove(&mut self, at: usize) {
        let Some(removed) = self.slots.swap_remove(at) else { return };
        self.index.remove(removed.word, at);
        if let Some(moved) = self.slots.get(at) {
            self.index.relocate(moved.word, self.slots.len(), at);
        }
    }

    /// Evicts the key under the hand, unless it has called lately.
    fn advance_hand(&mut self, policy: &impl Retention<T>) -> bool {
        let at = if self.evict_hand < self.slots.len() { self.evict_hand } else { 0 };
        let Some(slot) = self.slots.get_mut(at) else { return false };
        self.evict_hand = at + 1;
        let spared = slot.word & SEEN != 0 || policy.is_pinned(&slot.state);
        slot.word &= !SEEN;
        if !spared {
            self.remove(at);
        }
        !spared
    }

    /// Returns how many keys went. A key must have been idle for a second, or busy keys with
    /// generous limits would be dropped and made again all the time.
    fn sweep(
        &mut self,
        number: usize,
        steps: usize,
        now: Timestamp,
        policy: &impl Retention<T>,
    ) -> usize {
        let before = self.slots.len();
        for _ in 0..steps {
            let at = if self.sweep_hand < self.slots.len() { self.sweep_hand } else { 0 };
            let Some(slot) = self.slots.get(at) else { break };
            let is_idle = policy.is_idle(
                slot.word & !LOW_BYTE | number as u64,
                &slot.state,
                now.back(SECOND),
            );
            self.sweep_hand = at + usize::from(!is_idle);
            if is_idle {
                self.remove(at);
            }
        }
        before - self.slots.len()
    }
}
