//! The state of a window with one budget: its book, and a stock for each busy thread.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use super::ledger::Ledger;
use super::stock::Stock;
use super::window::Window;
use crate::sync::{AtomicU64, Mutex};
use crate::time::Timestamp;

/// Threads beyond this many share their stocks.
pub(super) const STOCKS: usize = if cfg!(sentinel_loom) { 2 } else { 32 };

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Budget {
    stocks: OnceLock<Box<[CachePadded<Stock>; STOCKS]>>,
    /// Raised under the book's lock by anything but an admission or time that changes the count.
    pub(super) revision: AtomicU64,
    pub(super) book: Mutex<Book>,
}

#[derive(Default)]
pub(super) struct Book {
    pub(super) ledger: Ledger,
    pub(super) set_aside: u64,
}

impl Budget {
    #[inline(always)]
    pub(super) fn stock(&self, thread: u32) -> Option<&Stock> {
        self.stocks.get().map(|stocks| &*stocks[thread as usize % STOCKS])
    }

    pub(super) fn stock_or_new(&self, thread: u32) -> &Stock {
        let make = || Box::new(std::array::from_fn(|_| CachePadded::default()));
        &self.stocks.get_or_init(make)[thread as usize % STOCKS]
    }

    pub(super) fn settle_all(&self, window: &Window, book: &mut Book) {
        if let Some(stocks) = self.stocks.get().filter(|_| book.set_aside > 0) {
            stocks.iter().for_each(|stock| book.settle(window, stock));
        }
    }
}

impl Book {
    /// Takes back what a stock has left, and records what it has spent.
    pub(super) fn settle(&mut self, window: &Window, stock: &Stock) {
        let Some(used) = stock.empty() else { return };
        self.set_aside -= used.size;
        window.record(&mut self.ledger, used.newest, used.spent as u32);
    }
}

/// One thread's way to its stock, which takes no virtual call.
pub(crate) struct Till {
    pub(super) budget: Arc<Budget>,
    pub(super) limit: u64,
    pub(super) thread: u32,
}

impl Till {
    /// Whether the stock paid for the call. If not, the limiter must be asked.
    #[inline(always)]
    pub(crate) fn spend(&self, now: Timestamp, cost: u32) -> bool {
        let Some(stock) = self.budget.stock(self.thread) else { return false };
        stock.spend(self.limit, now, cost).is_some()
    }
}
