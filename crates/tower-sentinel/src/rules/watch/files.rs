//! Watching rule files.
//!
//! It compares what each path leads to, five times a second. Unlike change notifications, that
//! does not care whether a file was rewritten, renamed over, deleted and made again, swapped in
//! behind a symbolic link, or changed on another machine's disk.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::RuleSource;
use crate::rules::{Loader, Rules, RulesError};

/// Also how long a file must stand unchanged before it is read.
const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Eq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    /// The inode and its change time, which no tool can set back.
    identity: (u64, i64, i64),
}

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = std::fs::metadata(path).ok()?;
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let identity = (0, 0, 0);
    Some(Stamp { length: metadata.len(), modified: metadata.modified().ok(), identity })
}

pub(crate) struct Files {
    paths: Vec<PathBuf>,
    seen: Vec<Option<Stamp>>,
    loaded: Vec<Option<Stamp>>,
}

impl Files {
    /// Call this before the first load, so that an edit in between is not missed.
    pub(crate) fn new(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, RulesError> {
        let absolute = |path: &Path| {
            std::path::absolute(path)
                .map_err(|error| RulesError::new(&error).in_file(Some(path)).caused_by(error))
        };
        let paths: Vec<PathBuf> =
            paths.into_iter().map(|path| absolute(path.as_ref())).collect::<Result<_, _>>()?;
        let seen = stamps(&paths);
        Ok(Self { paths, loaded: seen.clone(), seen })
    }

    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }
}

fn stamps(paths: &[PathBuf]) -> Vec<Option<Stamp>> {
    paths.iter().map(|path| stamp(path)).collect()
}

impl RuleSource for Files {
    fn poll(&mut self, loader: &Loader) -> Result<Option<Rules>, RulesError> {
        let before = std::mem::replace(&mut self.seen, stamps(&self.paths));
        if self.seen != before || self.seen == self.loaded {
            return Ok(None);
        }
        let rules = loader.files(&self.paths);
        // A write that began while we read may have left half a file.
        if stamps(&self.paths) != self.seen {
            return Ok(None);
        }
        self.loaded = before;
        rules.map(Some)
    }

    fn interval(&self) -> Duration {
        INTERVAL
    }
}
