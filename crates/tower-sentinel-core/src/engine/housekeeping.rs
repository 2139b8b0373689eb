//! Work that no single call needs. It rides on calls, so an idle engine needs no thread.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::common::Common;
use super::compile::Compiled;
use super::gates;
use crate::time::{MILLISECOND, Nanos, Timestamp};

const EVERY: Nanos = 20 * MILLISECOND;

#[derive(Default)]
pub(super) struct Housekeeping {
    due: AtomicU64,
    rounds: AtomicUsize,
}

impl Housekeeping {
    /// Whether the caller is the one to [run](Self::run) it now.
    #[inline]
    pub(super) fn is_own_turn(&self, now: Timestamp) -> bool {
        let claim = |due: u64| (now.0 >= due).then_some((now + EVERY).0);
        self.due.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }

    /// Sweeps a little of one key table, and announces the gates that have gone quiet.
    #[cold]
    pub(super) fn run(&self, compiled: &Compiled, common: &Common, now: Timestamp) {
        if let Some(turn) = self.rounds.fetch_add(1, Relaxed).checked_rem(compiled.keyed.len()) {
            common.wall.refresh(now);
            let limiters = compiled.rules[compiled.keyed[turn]].limiters();
            limiters.iter().for_each(|limiter| limiter.tidy(now));
        }
        compiled.gates().iter().for_each(|gate| gates::check_quiet(gate, common, now));
    }
}
