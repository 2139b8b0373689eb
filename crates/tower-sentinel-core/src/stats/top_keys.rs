//! A rule's most refused keys, in constant memory (the space-saving sketch).

use std::cmp::Reverse;

use super::report::KeyStats;
use crate::sync::Mutex;

const TRACKED: usize = 32;
const REPORTED: usize = 10;

#[derive(Default)]
pub(crate) struct TopKeys(Mutex<Vec<Tracked>>);

#[derive(Default)]
struct Tracked {
    key: u64,
    count: u64,
    /// The part of `count` that came from the key whose place it took.
    inherited: u64,
    text: String,
}

impl TopKeys {
    /// Skips the count rather than make a refusal wait, which keeps the figures a lower bound.
    /// `describe` may run a user's extractor, so no lock is held meanwhile.
    pub(crate) fn count(&self, key: u64, describe: impl FnOnce() -> String) {
        if !self.count_as(key, None) {
            self.count_as(key, Some(describe()));
        }
    }

    /// Returns `false` if it needs the text.
    fn count_as(&self, key: u64, text: Option<String>) -> bool {
        let Some(mut tracked) = self.0.try_lock() else { return true };
        if let Some(known) = tracked.iter_mut().find(|known| known.key == key) {
            known.count += 1;
            return true;
        }
        let Some(text) = text else { return false };
        if tracked.len() < TRACKED {
            tracked.push(Tracked::default());
        }
        if let Some(least) = tracked.iter_mut().min_by_key(|known| known.count) {
            *least = Tracked { key, count: least.count + 1, inherited: least.count, text };
        }
        true
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn report(&self) -> Vec<KeyStats> {
        let report = |known: &Tracked| KeyStats {
            key: known.text.clone(),
            refused: known.count - known.inherited,
        };
        let mut keys: Vec<KeyStats> = self.0.lock().iter().map(report).collect();
        keys.sort_by_key(|key| Reverse(key.refused));
        keys.truncate(REPORTED);
        keys
    }
}
