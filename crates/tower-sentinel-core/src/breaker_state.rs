//! What a breaker shows of itself, in statistics and events.

use serde::{Deserialize, Serialize};

/// The state of a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    /// Calls pass.
    Closed,
    /// Only probes pass.
    HalfOpen,
    /// Calls are refused.
    Open,
}
