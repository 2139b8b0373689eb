//! Following rules as they change.

#[cfg(feature = "watch")]
mod files;

use std::time::Duration;

#[cfg(feature = "watch")]
pub(crate) use files::Files;

use crate::handle::Sentinel;
use crate::rules::{Loader, Rules, RulesError};

/// Somewhere that rules come from, such as a config server. See [`Sentinel::follow`].
pub trait RuleSource: Send + 'static {
    /// The latest rules, or `None` if there is no news. It runs on a thread of its own, and may
    /// block, as a long poll does. After an error the old rules stay, and the error is reported.
    fn poll(&mut self, loader: &Loader) -> Result<Option<Rules>, RulesError>;

    /// The pause after each poll.
    fn interval(&self) -> Duration {
        Duration::from_secs(1)
    }
}

impl Sentinel {
    /// Polls `source` for as long as the layer lives. Rules that are already in force are skipped.
    pub fn follow(&self, mut source: impl RuleSource) -> std::io::Result<()> {
        let weak = self.downgrade();
        let alive = move || weak.upgrade().map(Sentinel);
        let follow = move || {
            // The handle is let go during each poll, so that it cannot keep the layer alive.
            while let Some(loader) = alive().map(|sentinel| sentinel.loader()) {
                match (source.poll(&loader), alive()) {
                    (Ok(Some(rules)), Some(sentinel))
                        if rules.to_toml() != sentinel.rules().to_toml() =>
                    {
                        sentinel.replace(rules)
                    }
                    (Ok(Some(_)), Some(sentinel)) => sentinel.0.engine.reload_recovered(),
                    (Err(error), Some(sentinel)) => {
                        sentinel.0.engine.reload_failed(&error.to_string())
                    }
                    _ => {}
                }
                std::thread::sleep(source.interval());
            }
        };
        std::thread::Builder::new().name("sentinel-rules".into()).spawn(follow).map(drop)
    }
}
