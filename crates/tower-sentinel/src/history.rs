//! The last versions of the rules that one node has seen.

use std::collections::VecDeque;
use std::sync::Arc;

use tower_sentinel_core::rule::{KEPT_VERSIONS, Version};

/// Large texts leave room for fewer versions, and always for two.
const MOST_BYTES: usize = 32 << 20;

/// Newest first.
#[derive(Clone, Default)]
pub(crate) struct History(VecDeque<(Version, Arc<str>)>);

impl History {
    pub(crate) fn newest(&self) -> Option<&(Version, Arc<str>)> {
        self.0.front()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Version, Arc<str>)> {
        self.0.iter()
    }

    /// It takes the place of any that has its number or a later one.
    pub(crate) fn add(&mut self, version: Version, text: Arc<str>) {
        self.0.retain(|(known, _)| known.number < version.number);
        self.0.push_front((version, text));
        let bytes = |all: &Self| all.iter().map(|(_, text)| text.len()).sum::<usize>();
        while self.0.len() > KEPT_VERSIONS || (self.0.len() > 2 && bytes(self) > MOST_BYTES) {
            self.0.pop_back();
        }
    }

    /// Makes the text the next version, unless it is the newest already.
    pub(crate) fn record(&mut self, text: Arc<str>, author: &str) -> Version {
        let version = match self.newest() {
            Some((newest, own)) if *own == text => return newest.clone(),
            newest => Version::new(newest.map_or(1, |it| it.0.number + 1), None, author.to_owned()),
        };
        self.add(version.clone(), text);
        version
    }
}
