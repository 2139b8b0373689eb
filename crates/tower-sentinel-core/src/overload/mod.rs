//! Overload protection, as pure logic. Probes elsewhere feed it through [`Pressure`].
//!
//! Each option of `[overload]` is a gate: a rule on every inbound request, under the same
//! all-or-nothing decision as the others.

mod cpu;
mod demand;
mod downstream;
mod pressure;
mod scheduler;
mod system;

pub use pressure::Pressure;
pub(crate) use system::System;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::refusal::Reason;
use crate::strategy::Denial;

/// Nobody can say when an overload will end.
const SHED: Denial = Denial::Busy(Reason::Overload);

/// Admits a share of calls. It steps by the golden ratio, which spreads them more evenly than chance.
#[derive(Default)]
struct Sieve(AtomicU64);

impl Sieve {
    fn admits(&self, share: f64) -> bool {
        share >= 1.0
            || (self.0.fetch_add(0x9E37_79B9_7F4A_7C15, Relaxed) as f64) < share * u64::MAX as f64
    }
}
