//! Following rules as they change.

#[cfg(feature = "watch")]
mod files;

use std::time::Duration;

#[cfg(feature = "watch")]
pub(crate) use files::Files;

use crate::rules::{Loader, Rules, RulesError};

/// Somewhere that rules come from, such as a config server. See [`Sentinel::follow`](crate::Sentinel::follow).
pub trait RuleSource: Send + 'static {
    /// The latest rules, or `None` if there is no news. It runs on a thread of its own, and may
    /// block, as a long poll does. After an error or a panic the old rules stay, that is
    /// reported, and polling goes on.
    fn poll(&mut self, loader: &Loader) -> Result<Option<Rules>, RulesError>;

    /// The pause after each poll.
    fn interval(&self) -> Duration {
        Duration::from_secs(1)
    }
}
