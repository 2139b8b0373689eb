//! Overload protection, as pure logic. Probes elsewhere feed it through [`Pressure`].
//!
//! Each option of `[overload]` is a gate: a rule on every inbound request, under the same
//! all-or-nothing decision as the others.

mod downstream;
mod in_flight;
mod pressure;
mod recheck;
mod scheduler;
mod system;

pub(crate) use downstream::Downstream;
pub use pressure::Pressure;
pub(crate) use pressure::{CpuGate, SchedulerGate};
pub(crate) use system::System;

use crate::refusal::Reason;
use crate::strategy::Denial;

/// Nobody can say when an overload will end.
const SHED: Denial = Denial::Busy(Reason::Overload);
