//! The bounded set of resources that are measured by name.

use std::sync::{Arc, PoisonError, RwLock};

use foldhash::HashMap;

use super::resource::Resource;

/// Stands for everything that has no name of its own.
pub(crate) const SHARED_NAME: &str = "(other)";
/// A longer name is not measured.
pub(crate) const MAX_NAME_BYTES: usize = 2560;
/// A name counts once more against its bound for so many bytes.
const BYTES_A_NAME: usize = 256;

/// Where a name comes from. Each source has its own bound, so that none can crowd out another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameSource {
    /// A router or the rules.
    Declared,
    HandMade,
    Host,
    Extractor,
    Grpc,
    /// A declared route, called with an unusual method.
    Method,
}

impl NameSource {
    fn bound(self, max_resources: Option<u32>) -> usize {
        match (self, max_resources) {
            // Only years of reloads with ever new patterns could reach this.
            (Self::Declared, _) => 1_000_000,
            (_, Some(written)) => written as usize,
            (Self::HandMade | Self::Host, None) => 10_000,
            (Self::Extractor | Self::Grpc | Self::Method, None) => 2000,
        }
    }
}

#[derive(Default)]
pub(crate) struct Registry(RwLock<Names>);

#[derive(Default)]
struct Names {
    resources: HashMap<Arc<str>, Arc<Resource>>,
    used: [usize; NameSource::Method as usize + 1],
}

impl Registry {
    fn read<R>(&self, read: impl FnOnce(&Names) -> R) -> R {
        read(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Resource>> {
        self.read(|names| names.resources.get(name).cloned())
    }

    /// The resource with this name, unless its source has no room for another.
    pub(crate) fn get_or_add(
        &self,
        name: &str,
        source: NameSource,
        max_resources: Option<u32>,
    ) -> Option<Arc<Resource>> {
        let has_room = |names: &Names| {
            names.used[source as usize] < source.bound(max_resources)
                && name.len() <= MAX_NAME_BYTES
        };
        if !self.read(has_room) {
            return self.get(name);
        }
        let names = &mut *self.0.write().unwrap_or_else(PoisonError::into_inner);
        if !names.resources.contains_key(name) && has_room(names) {
            names.used[source as usize] += 1 + name.len() / BYTES_A_NAME;
            let name: Arc<str> = name.into();
            names.resources.insert(Arc::clone(&name), Arc::new(Resource::new(name)));
        }
        names.resources.get(name).cloned()
    }

    /// The resource of all that has no name of its own.
    pub(crate) fn shared(&self) -> Arc<Resource> {
        let mut names = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let make = |name: &Arc<str>| Arc::new(Resource::new(Arc::clone(name)));
        Arc::clone(names.resources.entry(SHARED_NAME.into()).or_insert_with_key(make))
    }

    pub(crate) fn declared(&self) -> usize {
        self.read(|names| names.used[NameSource::Declared as usize])
    }

    pub(crate) fn all(&self) -> Vec<Arc<Resource>> {
        self.read(|names| names.resources.values().cloned().collect())
    }
}
