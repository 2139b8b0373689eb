//! The gate of `max_cpu`: it admits a share of requests, which each reading corrects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::atomic::AtomicCell;

use super::{SHED, Sieve};
use crate::priority::Priority;
use crate::strategy::{Algorithm, Claim, Commit, Denial};
use crate::time::Nanos;

/// Work that is not requests can hold the CPU high; refusing everything would not lower it.
const LEAST_ADMITTED: f64 = 0.05;

#[derive(Clone, Default)]
pub(crate) struct CpuGate(Arc<Share>);

#[derive(Default)]
struct Share {
    refused: AtomicCell<f64>,
    /// One request passes after each reading, so that no second goes without.
    free_pass: AtomicBool,
    sieve: Sieve,
}

impl CpuGate {
    /// `reading` is the CPU in use, and the most that may be. `None` opens the gate.
    pub(super) fn correct(&self, reading: Option<(f64, f64)>) {
        let admitted = reading.map_or(1.0, |(cpu, max)| {
            // Less than the whole correction, since each reading is noisy and a little old.
            let correction = (max / cpu.max(0.01)).powf(0.7).clamp(0.5, 1.5);
            ((1.0 - self.0.refused.load()) * correction).clamp(LEAST_ADMITTED, 1.0)
        });
        self.0.refused.store(1.0 - admitted);
        self.0.free_pass.store(true, Relaxed);
    }
}

impl Algorithm for CpuGate {
    type State = ();

    const COMMIT: Commit = Commit::Never;

    fn check(&self, (): &mut (), claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let share = 1.0 - self.0.refused.load();
        let own_share = || match claim.priority {
            Priority::First => share.powi(4),
            Priority::Normal => share,
            Priority::Last | Priority::Never => share.powf(0.25),
        };
        let passes = share >= 1.0
            || self.0.sieve.admits(own_share())
            || self.0.free_pass.swap(false, Relaxed);
        if passes { Ok(0) } else { Err(SHED) }
    }
}
