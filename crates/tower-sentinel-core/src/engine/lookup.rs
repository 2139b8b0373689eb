//! From a call to its route.
//!
//! A route depends on the call's target and on the patterns that it fits, and each thread remembers
//! its routes by those. One shortcut skips the matching: a literal path, or a template whose paths
//! all fit the same patterns, leads straight to the route.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;

use super::cache::{Cache, RouteKey};
use super::common::Common;
use super::compile::Compiled;
use super::naming;
use super::route::Route;
use crate::call::{Direction, Target};
use crate::matching::{Matches, Spellings};
use crate::sync::Mutex;
use crate::thread::{self, PerThread};

/// A cache holds this much, and more for each pattern and declared route.
const CACHE_BYTES: usize = 2 << 20;
const BYTES_A_ROUTE: usize = 2048;

/// The rules in force, and each thread's routes through them.
pub(super) struct Lookup {
    pub(super) current: ArcSwap<Compiled>,
    /// Raised after `current` is replaced, so a thread that sees it also sees the new rules.
    generation: AtomicU64,
    common: Arc<Common>,
    threads: Box<[CachePadded<Mutex<Option<ThreadRoutes>>>]>,
}

struct ThreadRoutes {
    generation: u64,
    compiled: Arc<Compiled>,
    cache: Cache,
}

impl Lookup {
    pub(super) fn new(compiled: Compiled, common: &Arc<Common>) -> Arc<Self> {
        Arc::new(Self {
            current: ArcSwap::from_pointee(compiled),
            generation: AtomicU64::new(0),
            common: Arc::clone(common),
            threads: (0..*thread::NUMBERS).map(|_| CachePadded::default()).collect(),
        })
    }

    /// All routes go with the old rules, those of idle threads too.
    pub(super) fn replace(&self, compiled: Compiled) {
        self.current.store(Arc::new(compiled));
        self.generation.fetch_add(1, Ordering::Release);
        (0..self.threads.len()).for_each(|thread| self.release(thread));
    }

    /// `None` if the path is excluded. No user's code runs in here.
    #[inline]
    pub(super) fn route(
        self: &Arc<Self>,
        target: &Target<'_>,
        paths: &Spellings<'_>,
    ) -> Option<Arc<Route>> {
        let generation = self.generation.load(Ordering::Acquire);
        let mut own = self.threads[thread::number()].lock();
        let routes = match &mut *own {
            Some(routes) if routes.generation >= generation => routes,
            stale => {
                thread::release_at_end(Arc::downgrade(self) as _);
                let (compiled, cache) = (self.current.load_full(), Cache::default());
                stale.insert(ThreadRoutes { generation, compiled, cache })
            }
        };
        let is_simple = target.name.is_none() && paths.are_one();
        let by_template = target.template.is_some_and(|it| !target.grpc && fits(it, paths.sent));
        let shortcut = RouteKey::unmatched(target, (!by_template).then_some(paths.sent));
        if is_simple && let Some(route) = routes.cache.get(shortcut) {
            return Some(route);
        }
        let route = routes.by_matching(target, paths, &self.common)?;
        let is_decisive =
            if by_template { route.is_constant } else { route.is_only_for(paths.sent) };
        if is_simple && is_decisive {
            routes.keep(shortcut, &route, &self.common);
        }
        Some(route)
    }
}

impl ThreadRoutes {
    fn by_matching(
        &mut self,
        given: &Target<'_>,
        paths: &Spellings<'_>,
        common: &Arc<Common>,
    ) -> Option<Arc<Route>> {
        let (path, mut matches) = (paths.sent, Matches::new());
        self.compiled.index.find(given, paths, &mut matches);
        if given.direction == Direction::Inbound && self.compiled.index.excludes(&matches) {
            return None;
        }
        // A gRPC method is its own template, once the server has shown that it exists.
        let is_learnt = given.grpc
            && given.name.is_none()
            && Route::may_learn(path)
            && common.registry.get(&naming::route_name(given.method, given.host, path)).is_some();
        let mut target =
            Target { template: if is_learnt { Some(path) } else { given.template }, ..*given };
        loop {
            let key = RouteKey::matched(&target, &matches);
            if let Some(route) = self.cache.get(key) {
                return Some(route);
            }
            if let Some(route) = Route::new(&target, &matches, &self.compiled, common).map(Arc::new)
            {
                self.keep(key, &route, common);
                return Some(route);
            }
            target = naming::vaguer(target);
        }
    }

    fn keep(&mut self, key: RouteKey<'_>, route: &Arc<Route>, common: &Common) {
        let expected = self.compiled.index.len() + common.registry.declared();
        self.cache.insert(key, route, CACHE_BYTES + BYTES_A_ROUTE * expected);
    }
}

impl PerThread for Lookup {
    fn release(&self, thread: usize) {
        // Dropped after the lock is.
        let _routes = self.threads[thread].lock().take();
    }
}

/// Whether a path surely fits a router's template. A layer in between may have changed either.
#[inline]
fn fits(template: &str, path: &str) -> bool {
    let (mut template, mut path) = (template.as_bytes(), path.as_bytes());
    // Most of a template is the same as its paths, so that is passed eight bytes at a time.
    while let Some((same, given)) = template.first_chunk::<8>().zip(path.first_chunk())
        && same == given
    {
        (template, path) = (&template[8..], &path[8..]);
    }
    let after_segment =
        |text: &[u8]| text.iter().position(|byte| *byte == b'/').unwrap_or(text.len());
    while let ([expected, rest @ ..], [given, more @ ..]) = (template, path) {
        (template, path) = match (*expected, rest) {
            (b'{', [b'*', ..]) => return true,
            (b'{', _) if *given != b'/' => {
                (&rest[after_segment(rest)..], &more[after_segment(more)..])
            }
            _ if expected == given => (rest, more),
            _ => return false,
        };
    }
    template.is_empty() && path.is_empty()
}
