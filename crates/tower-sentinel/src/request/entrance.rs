//! The request that the current task is serving, for rules with `via`.

use std::cell::RefCell;
use std::sync::Arc;

use tower_sentinel_core::Entrance;

thread_local! {
    static ENTRANCE: RefCell<Option<Arc<Entrance>>> = const { RefCell::new(None) };
}

/// Held while the inner service runs, never across a yield. A guard and not a closure, so that the
/// inner future is polled in one place whether or not there is an entrance.
pub(crate) struct EntranceScope {
    outer: Option<Arc<Entrance>>,
}

fn swap(new: Option<Arc<Entrance>>) -> Option<Arc<Entrance>> {
    ENTRANCE.try_with(|current| current.replace(new)).ok().flatten()
}

impl EntranceScope {
    pub(crate) fn enter(entrance: &Arc<Entrance>) -> Self {
        Self { outer: swap(Some(Arc::clone(entrance))) }
    }
}

impl Drop for EntranceScope {
    fn drop(&mut self) {
        swap(self.outer.take());
    }
}

pub(crate) fn current_entrance() -> Option<Arc<Entrance>> {
    ENTRANCE.try_with(|current| current.borrow().clone()).ok().flatten()
}
