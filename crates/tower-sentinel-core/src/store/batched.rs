//! A window with one budget, which busy threads can spend without touching a shared cache line.
//!
//! Far from the limit, a thread sets a batch aside and spends from that.
//!
//! Invariant: the ledger plus `set_aside` covers every admission and every unspent token, and never
//! exceeds the limit. A batch lies within one slice, and all are taken back before anything is
//! refused. So the verdicts are those of a window with no batches.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::batch::{Batch, LARGEST_BATCH, LONGEST_LIFE};
use super::limiter::{AnyState, Limiter, Limits, reuse};
use crate::refusal::Balance;
use crate::strategy::window::{Ledger, SlidingWindow};
use crate::strategy::{Algorithm, Change, Claim, Denial, Grant};
use crate::sync::Mutex;
use crate::time::{MILLISECOND, Nanos, Timestamp};

/// Threads beyond this many share their batches.
const BATCHES: usize = if cfg!(sentinel_loom) { 2 } else { 32 };
const SMALLEST_BATCH: u64 = if cfg!(sentinel_loom) { 1 } else { 8 };
/// Below this pace the lock is never contended, and batches would only take memory.
const BUSY_GAP: Nanos = MILLISECOND / 10;

pub(super) struct Batched {
    limits: Limits<SlidingWindow>,
    budget: Arc<Budget>,
}

#[derive(Default)]
#[repr(align(64))]
struct Budget {
    batches: OnceLock<Box<[CachePadded<Batch>; BATCHES]>>,
    counted: Mutex<Counted>,
}

#[derive(Default)]
struct Counted {
    ledger: Ledger,
    set_aside: u64,
}

impl Counted {
    /// Takes back what a batch has left, and records what it has spent.
    fn take_back(&mut self, window: &SlidingWindow, batch: &Batch) {
        if let Some(used) = batch.empty() {
            self.set_aside -= used.size;
            window.record(&mut self.ledger, used.newest, used.spent as u32);
        }
    }
}

impl Batched {
    pub(super) fn boxed(limits: &Limits<SlidingWindow>, state: &mut AnyState) -> Box<dyn Limiter> {
        Box::new(Self { limits: limits.clone(), budget: reuse(state) })
    }

    fn own_batch(&self, claim: &Claim<'_>) -> Option<&Batch> {
        self.budget.batches.get().map(|batches| &*batches[claim.thread as usize % BATCHES])
    }

    fn take_all_back(&self, window: &SlidingWindow, counted: &mut Counted) {
        if let Some(batches) = self.budget.batches.get().filter(|_| counted.set_aside > 0) {
            batches.iter().for_each(|batch| counted.take_back(window, batch));
        }
    }

    fn check_counted(&self, counted: &mut Counted, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let window = self.limits.for_call(claim);
        if counted.set_aside > 0
            && counted.set_aside + u64::from(claim.cost) > window.room(&counted.ledger, claim)
        {
            self.take_all_back(window, counted);
        }
        window.check(&mut counted.ledger, claim)
    }

    fn set_aside(&self, counted: &mut Counted, claim: &Claim<'_>, now: Timestamp) {
        let window = self.limits.for_call(claim);
        let spare = window.room(&counted.ledger, claim).saturating_sub(counted.set_aside);
        let size = (spare / BATCHES as u64).min(LARGEST_BATCH);
        // A warming limit can fall, and would leave the batch above it.
        let is_steady = window.ramp.is_flat() && self.limits.suits_batches;
        if size < SMALLEST_BATCH || !is_steady || window.is_exact() {
            return;
        }
        let batch = &self.budget.batches.get_or_init(Box::default)[claim.thread as usize % BATCHES];
        counted.take_back(window, batch);
        let life = (now.floor(window.width) + window.width - now).min(LONGEST_LIFE);
        batch.fill(size, window.limit, now, life);
        counted.set_aside += size;
    }

    fn with_ledger<R>(
        &self,
        claim: &Claim<'_>,
        act: impl FnOnce(&SlidingWindow, &mut Ledger) -> R,
    ) -> R {
        let (window, mut counted) = (self.limits.for_call(claim), self.budget.counted.lock());
        self.take_all_back(window, &mut counted);
        act(window, &mut counted.ledger)
    }
}

impl Limiter for Batched {
    fn check(&self, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let limit = self.limits.for_call(claim).limit;
        if self.own_batch(claim).is_some_and(|batch| batch.covers(limit, claim.now, claim.cost)) {
            return Ok(0);
        }
        self.check_counted(&mut self.budget.counted.lock(), claim)
    }

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let window = self.limits.for_call(claim);
        let spend = |batch: &Batch| batch.spend(window.limit, claim.now, claim.cost);
        if let Some(ticket) = self.own_batch(claim).and_then(spend) {
            return Ok(Grant { wait: 0, ticket });
        }
        let counted = &mut *self.budget.counted.lock();
        self.check_counted(counted, claim)?;
        let previous = counted.ledger.newest();
        let ticket = window.commit(&mut counted.ledger, claim);
        if counted.set_aside > 0 || previous.is_some_and(|previous| ticket - previous < BUSY_GAP) {
            self.set_aside(counted, claim, ticket);
        }
        Ok(Grant { wait: 0, ticket })
    }

    fn commit(&self, claim: &Claim<'_>) -> Timestamp {
        self.with_ledger(claim, |window, ledger| window.commit(ledger, claim))
    }

    fn undo(&self, claim: &Claim<'_>, ticket: Timestamp) {
        self.with_ledger(claim, |window, ledger| window.undo(ledger, claim, ticket));
    }

    fn change(&self, claim: &Claim<'_>, change: Change) {
        self.with_ledger(claim, |window, ledger| window.change(ledger, claim, change));
    }

    fn size(&self, claim: &Claim<'_>) -> Option<u64> {
        self.limits.for_call(claim).size()
    }

    fn balance(&self, claim: &Claim<'_>) -> Option<Balance> {
        self.with_ledger(claim, |window, ledger| window.balance(ledger, claim))
    }
}

#[cfg(all(test, not(sentinel_loom)))]
#[test]
fn only_a_busy_window_with_room_and_a_fixed_limit_sets_a_batch_aside() {
    use crate::strategy::warm_up::Ramp;
    let set_aside = |limit, cold, gap| {
        let window = SlidingWindow::new(crate::value::Rate::per_second(limit), 50, Ramp { cold });
        let limiter = Batched { limits: Limits::new(window), budget: Arc::default() };
        [0, gap].iter().for_each(|now| _ = limiter.take(&Claim::new(Timestamp(*now), 0, 1)));
        limiter.budget.counted.lock().set_aside
    };
    assert_eq!([BUSY_GAP - 1, BUSY_GAP].map(|gap| set_aside(1_000_000, 1.0, gap)), [256, 0]);
    assert_eq!([258, 257].map(|limit| set_aside(limit, 1.0, 0)), [8, 0]);
    assert_eq!(set_aside(1_000_000, 0.5, 0), 0);
}
