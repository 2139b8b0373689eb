//! The request that the current task is serving, for rules with `via`.

use std::sync::Arc;

use tower_sentinel_core::Entrance;

tokio::task_local! {
    static ENTRANCE: Arc<Entrance>;
}

#[inline(never)]
pub(crate) fn within_entrance<R>(entrance: &Arc<Entrance>, work: impl FnOnce() -> R) -> R {
    ENTRANCE.sync_scope(Arc::clone(entrance), work)
}

pub(crate) fn current_entrance() -> Option<Arc<Entrance>> {
    ENTRANCE.try_with(Arc::clone).ok()
}
