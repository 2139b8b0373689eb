//! A window with one budget, which busy threads can spend without touching a shared cache line.
//!
//! Far from the limit, a thread sets a batch aside in its own stock and spends from there.
//!
//! Invariant: the ledger plus `set_aside` covers every admission and every unspent token, and never
//! exceeds the limit. Before anything is refused, all stocks are settled into the ledger, so the
//! batches never cause a refusal either. The book's lock is always taken before a stock's.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::ledger::Ledger;
use super::limiter::{AnyStore, Limiter, Limits, reuse};
use super::window::Window;
use super::{Ask, Balance, Denial, Grant, Strategy};
use crate::sync::Mutex;
use crate::time::{MILLISECOND, Nanos, Timestamp};

const STOCKS: usize = if cfg!(sentinel_loom) { 2 } else { 32 };
const LARGEST_BATCH: u64 = 256;
const SMALLEST_BATCH: u64 = if cfg!(sentinel_loom) { 1 } else { 8 };
/// Below this pace the shared lock is never contended, and stocks would only take memory.
const BUSY_GAP: Nanos = MILLISECOND / 10;

#[derive(Default)]
struct Budget {
    book: CachePadded<Mutex<Book>>,
    stocks: OnceLock<Box<[CachePadded<Mutex<Stock>>; STOCKS]>>,
}

#[derive(Default)]
struct Book {
    ledger: Ledger,
    set_aside: u64,
}

#[derive(Default)]
struct Stock {
    batch: u32,
    left: u32,
    /// The limit that the batch was set aside under, which a reload may lower.
    limit: u64,
    newest: Timestamp,
    /// A batch is recorded at its newest admission, so it must not stretch over much time.
    until: Timestamp,
}

impl Stock {
    #[inline]
    fn covers(&self, window: &Window, ask: &Ask<'_>) -> bool {
        ask.cost <= self.left && ask.now < self.until && self.limit == window.limit
    }

    fn settle(&mut self, window: &Window, book: &mut Book) {
        let Self { batch, left, newest, .. } = std::mem::take(self);
        book.set_aside -= u64::from(batch);
        if batch > left {
            window.record(&mut book.ledger, newest, batch - left);
        }
    }
}

pub(crate) struct StockedWindow {
    limits: Limits<Window>,
    budget: Arc<Budget>,
}

impl StockedWindow {
    pub(crate) fn boxed(limits: &Limits<Window>, store: &mut AnyStore) -> Box<dyn Limiter> {
        Box::new(Self { limits: limits.clone(), budget: reuse(store) })
    }

    #[inline]
    fn stock(&self, ask: &Ask<'_>) -> Option<&Mutex<Stock>> {
        self.budget.stocks.get().map(|stocks| &*stocks[ask.thread as usize % STOCKS])
    }

    fn settle_all(&self, window: &Window, book: &mut Book) {
        if book.set_aside > 0 {
            self.budget
                .stocks
                .get()
                .into_iter()
                .flat_map(|stocks| stocks.iter())
                .for_each(|stock| stock.lock().settle(window, book));
        }
    }

    fn check_book(&self, window: &Window, book: &mut Book, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        if book.set_aside > 0
            && book.set_aside + u64::from(ask.cost) > window.room(&book.ledger, ask)
        {
            self.settle_all(window, book);
        }
        window.check(&mut book.ledger, ask)
    }

    #[inline(never)]
    fn take_from_book(&self, window: &Window, ask: &Ask<'_>) -> Result<Grant, Denial> {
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
        let stocks = self
            .budget
            .stocks
            .get_or_init(|| Box::new(std::array::from_fn(|_| CachePadded::default())));
        let mut stock = stocks[ask.thread as usize % STOCKS].lock();
        stock.settle(window, book);
        let until = now + (window.width / 8).min(MILLISECOND);
        *stock = Stock {
            batch: batch as u32,
            left: batch as u32,
            limit: window.limit,
            newest: now,
            until,
        };
        book.set_aside += batch;
    }

    fn with_settled<R>(&self, ask: &Ask<'_>, act: impl FnOnce(&Window, &mut Ledger) -> R) -> R {
        let (window, mut book) = (self.limits.for_key(ask.key), self.budget.book.lock());
        self.settle_all(window, &mut book);
        act(window, &mut book.ledger)
    }
}

impl Limiter for StockedWindow {
    fn check(&self, ask: &Ask<'_>) -> Result<Nanos, Denial> {
        let window = self.limits.for_key(ask.key);
        if self.stock(ask).is_some_and(|stock| stock.lock().covers(window, ask)) {
            return Ok(0);
        }
        self.check_book(window, &mut self.budget.book.lock(), ask)
    }

    fn take(&self, ask: &Ask<'_>) -> Result<Grant, Denial> {
        let window = self.limits.for_key(ask.key);
        if let Some(stock) = self.stock(ask) {
            let mut stock = stock.lock();
            if stock.covers(window, ask) {
                stock.left -= ask.cost;
                stock.newest = stock.newest.max(ask.now);
                return Ok(Grant { wait: 0, ticket: stock.newest });
            }
        }
        self.take_from_book(window, ask)
    }

    fn tally(&self, ask: &Ask<'_>) -> Timestamp {
        self.with_settled(ask, |window, ledger| window.commit(ledger, ask))
    }

    fn undo(&self, ask: &Ask<'_>, ticket: Timestamp) {
        self.with_settled(ask, |window, ledger| window.undo(ledger, ask, ticket));
    }

    fn balance(&self, ask: &Ask<'_>) -> Option<Balance> {
        self.with_settled(ask, |window, ledger| window.balance(ledger, ask))
    }
}
