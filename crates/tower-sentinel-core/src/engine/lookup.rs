//! From a call to its route.
//!
//! Every call is matched against the patterns. Each thread then remembers the route that it made
//! for that target and those matches, which is all that a route depends on.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use hashbrown::HashMap;

use super::common::Common;
use super::compile::Compiled;
use super::naming;
use super::route::Route;
use crate::call::{Direction, Target};
use crate::matching::{Matches, Purpose, Spellings};
use crate::stats::MAX_NAME_BYTES;
use crate::sync::Mutex;
use crate::thread::{self, PerThread};

/// A cache holds this much, and more for each pattern and declared route. A full one starts again.
const CACHE_BYTES: usize = 2 << 20;
const BYTES_A_ROUTE: usize = 1024;
/// No text holds this byte.
const SEPARATOR: u8 = 0xFF;

/// The rules in force, and each thread's routes through them.
pub(super) struct Lookup {
    pub(super) compiled: Compiled,
    common: Arc<Common>,
    caches: Box<[CachePadded<Mutex<Cache>>]>,
}

#[derive(Default)]
struct Cache {
    routes: HashMap<Box<[u8]>, Arc<Route>, RandomState>,
    bytes: usize,
    /// The key that was last looked for.
    key: Vec<u8>,
}

impl Cache {
    #[inline]
    fn get(&mut self, target: &Target<'_>, matches: &[u32]) -> Option<Arc<Route>> {
        let Target { direction, method, name, template, host, grpc } = *target;
        self.key.clear();
        self.key.extend_from_slice(&[
            direction as u8,
            method.0,
            grpc.into(),
            name.is_some().into(),
        ]);
        for text in [name.unwrap_or_default(), template.unwrap_or_default(), host] {
            if !text.is_empty() {
                self.key.extend_from_slice(text.as_bytes());
            }
            self.key.push(SEPARATOR);
        }
        matches.iter().for_each(|id| self.key.extend_from_slice(&id.to_le_bytes()));
        self.routes.get(&self.key[..]).cloned()
    }
}

impl Lookup {
    pub(super) fn new(compiled: Compiled, common: &Arc<Common>) -> Self {
        let caches = (0..*thread::NUMBERS).map(|_| CachePadded::default()).collect();
        Self { compiled, common: Arc::clone(common), caches }
    }

    /// `None` if the path is excluded. No user's code runs in here.
    pub(super) fn route(
        self: &Arc<Self>,
        given: &Target<'_>,
        paths: &Spellings<'_>,
    ) -> Option<Arc<Route>> {
        let mut matches = Matches::new();
        self.compiled.index.find(given, paths, &mut matches);
        if given.direction == Direction::Inbound && self.is_excluded(&matches) {
            return None;
        }
        let (mut target, path) = (*given, paths.sent);
        while target.name.map_or(0, str::len).max(target.host.len()) > MAX_NAME_BYTES {
            target = naming::vaguer(target);
        }
        let thread = thread::number();
        let cache = &mut *self.caches[thread].lock();

        // A gRPC method is its own template, once the server has shown that it exists.
        if target.grpc && target.name.is_none() && Route::may_learn(path) {
            let learnt = Target { template: Some(path), ..target };
            if let Some(route) = cache.get(&learnt, &matches) {
                return Some(route);
            }
            if self
                .common
                .registry
                .get(&naming::route_name(target.method, target.host, path))
                .is_some()
            {
                target = learnt;
            }
        }
        loop {
            let known = cache.get(&target, &matches);
            match known.or_else(|| self.add(cache, &target, &matches, thread)) {
                None => target = naming::vaguer(target),
                found => return found,
            }
        }
    }

    fn is_excluded(&self, matches: &[u32]) -> bool {
        let purposes = || matches.iter().map(|&id| self.compiled.index.purpose(id));
        purposes().any(|purpose| matches!(purpose, Purpose::Excluded))
            || !(self.compiled.http.include.is_empty()
                || purposes().any(|purpose| matches!(purpose, Purpose::Included)))
    }

    /// Makes the route for the key that the cache has just missed, if its name has room.
    #[cold]
    fn add(
        self: &Arc<Self>,
        cache: &mut Cache,
        target: &Target<'_>,
        matches: &[u32],
        thread: usize,
    ) -> Option<Arc<Route>> {
        let route = Arc::new(Route::new(target, matches, thread, &self.compiled, &self.common)?);
        let expected = self.compiled.index.len() + self.common.registry.declared();
        if cache.bytes > CACHE_BYTES + BYTES_A_ROUTE * expected {
            (cache.routes, cache.bytes) = Default::default();
        }
        cache.bytes += cache.key.len() + route.size();
        cache.routes.insert(cache.key[..].into(), Arc::clone(&route));
        thread::release_at_end(Arc::downgrade(self) as _);
        Some(route)
    }
}

impl PerThread for Lookup {
    fn release(&self, thread: usize) {
        // Dropped after the lock is.
        let _cache = std::mem::take(&mut *self.caches[thread].lock());
    }
}
