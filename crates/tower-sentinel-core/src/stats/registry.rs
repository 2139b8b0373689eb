//! The bounded set of resources that are measured by name.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::resource::Resource;

/// Stands for everything that has no name of its own.
pub(crate) const SHARED_NAME: &str = "(other)";
const MAX_NAME_BYTES: usize = 2560;

pub(crate) struct Registry {
    shared: Arc<Resource>,
    by_name: RwLock<HashMap<Arc<str>, Arc<Resource>, foldhash::fast::RandomState>>,
}

impl Default for Registry {
    fn default() -> Self {
        Self { shared: Arc::new(Resource::new(SHARED_NAME.into())), by_name: RwLock::default() }
    }
}

impl Registry {
    fn read(
        &self,
    ) -> RwLockReadGuard<'_, HashMap<Arc<str>, Arc<Resource>, foldhash::fast::RandomState>> {
        self.by_name.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Resource>> {
        self.read().get(name).cloned()
    }

    /// The resource with this name, or the shared one if there is no room for another.
    pub(crate) fn get_or_add(&self, name: &str, room: usize) -> Arc<Resource> {
        if let Some(known) = self.get(name) {
            return known;
        }
        let is_shared =
            name == SHARED_NAME || name.len() > MAX_NAME_BYTES || self.read().len() >= room;
        let name = if is_shared { SHARED_NAME } else { name };
        if is_shared && let Some(shared) = self.get(name) {
            return shared;
        }
        let mut by_name = self.by_name.write().unwrap_or_else(PoisonError::into_inner);
        let make = |name: &Arc<str>| {
            if is_shared {
                Arc::clone(&self.shared)
            } else {
                Arc::new(Resource::new(Arc::clone(name)))
            }
        };
        Arc::clone(by_name.entry(name.into()).or_insert_with_key(make))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Resource>> {
        self.read().values().cloned().collect()
    }
}
