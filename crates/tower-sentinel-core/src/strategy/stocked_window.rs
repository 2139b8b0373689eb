//! A window with one budget, which busy threads can spend without touching a shared cache line.
//!
//! Far from the limit, a thread sets a batch aside in its own stock and spends from there.
//!
//! Invariant: the ledger plus `set_aside` covers every admission and every unspent token, and never
//! exceeds the limit. Before anything is refused, all stocks are settled into the ledger, so the
//! batches never cause a refusal either.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::{Book, Budget, STOCKS, Till};

use super::ledger::Ledger;
use super::limiter::{AnyStore, Limiter, Limits, reuse};
use super::stock::{LARGEST_BATCH, LONGEST_LIFE};
use super::window::Window;
use super::{Ask, Balance, Denial, Grant, Strategy};

use crate::refusal::{Reason, Retry};
use crate::sync::AtomicU64;
use crate::time::{MILLISECOND, Nanos, Timestamp};

const SMALLEST_BATCH: u64 = if cfg!(sentinel_loom) { 1 } else { 8 };
/// Below this pace the shared lock is never contended, and stocks would only take memory.
const BUSY_GAP: Nanos = MILLISECOND / 10;

pub(crate) struct StockedWindow {
    limits: Limits<Window>,
    budget: Arc<Budget>,
    /// When the window last said that one more call would fit, and at which revision. Until then a
    /// flood is refused with no lock. A limiter serves one thread, so the two change together.
    full: (AtomicU64, AtomicU64),
}

impl StockedWindow {
    pub(crate) fn boxed(limits: &Limits<Window>, store: &mut AnyStore) -> Box<dyn Limiter> {
        Box::new(Self { limits: limits.clone(), budget: reuse(store), full: Default::default() })
    }

    fn check_book(&self, window: &Window, book: &mut Book, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        if book.set_aside > 0
            && book.set_aside + u64::from(ask.cost) > window.room(&book.ledger, ask)
        {
            self.budget.settle_all(window, book);
        }
        let checked = window.check(&mut book.ledger, ask);
        if let (Err(Denial::Refuse(_, Retry::After(time))), 1, true) =
            (checked, ask.cost, window.ramp.is_flat())
        {
            self.full.0.store((ask.now + time).0, Relaxed);
            self.full.1.store(self.budget.revision.load(Relaxed), Relaxed);
        }
        checked
    }

    #[inline]
    fn refuse_if_full(&self, ask: &Ask<'_>) -> Result<(), Denial> {
        let left = Timestamp(self.full.0.load(Relaxed)) - ask.now;
        if left > 0
            && ask.cost == 1
            && self.full.1.load(Relaxed) == self.budget.revision.load(Relaxed)
        {
            return Err(Denial::Refuse(Reason::Rate, Retry::After(left)));
        }
        Ok(())
    }

    #[inline(never)]
    fn take_from_book(&self, window: &Window, ask: &Ask<'_>) -> Result<Grant, Denial> {
        self.refuse_if_full(ask)?;
        let book = &mut *self.budget.book.lock();
        self.check_book(window, book, ask)?;
        let previous = book.ledger.newest();
        let ticket = window.commit(&mut book.ledger, ask);
        if book.set_aside > 0 || previous.is_some_and(|previous| ticket - previous < BUSY_GAP) {
            self.restock(window, book, ask, ticket);
        }
        Ok(Grant { wait: 0, ticket })
    }

    fn restock(&self, window: &Window, book: &mut Book, ask: &Ask<'_>, now: Timestamp) {
        let spare = window.room(&book.ledger, ask).saturating_sub(book.set_aside);
        let batch = (spare / STOCKS as u64).min(LARGEST_BATCH);
        // A warming limit can fall, and would leave the batch above it.
        if batch < SMALLEST_BATCH || !window.ramp.is_flat() {
            return;
        }
        let stock = self.budget.stock_or_new(ask.thread);
        book.settle(window, stock);
        stock.fill(batch, window.limit, now, (window.width / 8).min(LONGEST_LIFE));
        book.set_aside += batch;
    }

    fn with_settled<R>(&self, ask: &Ask<'_>, act: impl FnOnce(&Window, &mut Ledger) -> R) -> R {
        let (window, mut book) = (self.limits.for_key(ask.key), self.budget.book.lock());
        self.budget.settle_all(window, &mut book);
        act(window, &mut book.ledger)
    }

    fn revise<R>(&self, ask: &Ask<'_>, act: impl FnOnce(&Window, &mut Ledger) -> R) -> R {
        self.with_settled(ask, |window, ledger| {
            self.budget.revision.fetch_add(1, Relaxed);
            act(window, ledger)
        })
    }
}

impl Limiter for StockedWindow {
    fn check(&self, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        let window = self.limits.for_key(ask.key);
        if self
            .budget
            .stock(ask.thread)
            .is_some_and(|stock| stock.covers(window.limit, ask.now, ask.cost))
        {
            return Ok(0);
        }
        self.refuse_if_full(ask)?;
        self.check_book(window, &mut self.budget.book.lock(), ask)
    }

    fn take(&self, ask: &Ask<'_>) -> Result<Grant, Denial> {
        let window = self.limits.for_key(ask.key);
        match self
            .budget
            .stock(ask.thread)
            .and_then(|stock| stock.spend(window.limit, ask.now, ask.cost))
        {
            Some(ticket) => Ok(Grant { wait: 0, ticket }),
            None => self.take_from_book(window, ask),
        }
    }

    fn till(&self, thread: u32, key: u64) -> Option<Till> {
        Some(Till {
            budget: Arc::clone(&self.budget),
            limit: self.limits.for_key(key).limit,
            thread,
        })
    }

    fn tally(&self, ask: &Ask<'_>) -> Timestamp {
        self.revise(ask, |window, ledger| window.commit(ledger, ask))
    }

    fn undo(&self, ask: &Ask<'_>, ticket: Timestamp) {
        self.revise(ask, |window, ledger| window.undo(ledger, ask, ticket));
    }

    fn balance(&self, ask: &Ask<'_>) -> Option<Balance> {
        self.with_settled(ask, |window, ledger| window.balance(ledger, ask))
    }
}
