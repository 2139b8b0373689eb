//! One thread's routes, within a bound of bytes.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::route::Route;
use crate::call::Target;
use crate::matching::Matches;

/// All that a route depends on.
#[derive(Clone, Copy)]
pub(super) struct RouteKey<'a> {
    kind: u32,
    texts: [&'a str; 3],
    matches: &'a [u32],
}

impl<'a> RouteKey<'a> {
    /// A target, and the patterns that it fits.
    #[inline]
    pub(super) fn matched(target: &Target<'a>, matches: &'a [u32]) -> Self {
        let Target { direction, method, name, template, host, grpc } = *target;
        let kind =
            u32::from_le_bytes([direction as u8, method.0, grpc.into(), name.is_some().into()]);
        Self {
            kind,
            texts: [name.unwrap_or_default(), template.unwrap_or_default(), host],
            matches,
        }
    }

    /// A target with no name, and its path unless that cannot matter.
    #[inline]
    pub(super) fn unmatched(target: &Target<'a>, path: Option<&'a str>) -> Self {
        let Self { kind, texts: [_, template, host], matches } = Self::matched(target, &[]);
        let kind = kind | (2 + u32::from(path.is_some())) << 30;
        Self { kind, texts: [path.unwrap_or_default(), template, host], matches }
    }
}

#[derive(Default)]
pub(super) struct Cache {
    routes: HashTable<Cached>,
    hasher: RandomState,
    bytes: usize,
}

struct Cached {
    hash: u64,
    kind: u32,
    texts: [Box<str>; 3],
    matches: Matches,
    route: Arc<Route>,
}

impl Cache {
    #[inline(always)]
    fn hash(&self, key: RouteKey<'_>) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        key.texts.iter().filter(|it| !it.is_empty()).for_each(|it| hasher.write(it.as_bytes()));
        key.matches.iter().chain([&key.kind]).for_each(|word| hasher.write_u32(*word));
        hasher.finish()
    }

    #[inline(always)]
    pub(super) fn get(&self, key: RouteKey<'_>) -> Option<Arc<Route>> {
        // Even an empty text would cost a call to `memcmp`.
        let is_same = |a: &str, b: &str| a.len() == b.len() && (b.is_empty() || a == b);
        let is_wanted = |known: &Cached| {
            known.kind == key.kind
                && known.matches.iter().eq(key.matches)
                && known.texts.iter().zip(key.texts).all(|(a, b)| is_same(a, b))
        };
        self.routes.find(self.hash(key), is_wanted).map(|known| Arc::clone(&known.route))
    }

    /// A cache that holds `most_bytes` starts again.
    pub(super) fn insert(&mut self, key: RouteKey<'_>, route: &Arc<Route>, most_bytes: usize) {
        if self.bytes > most_bytes {
            *self = Self::default();
        }
        let (hash, RouteKey { kind, texts, matches }) = (self.hash(key), key);
        self.bytes +=
            size_of::<Cached>() + route.size() + texts.concat().len() + size_of_val(matches);
        let (texts, matches, route) = (texts.map(Into::into), matches.into(), Arc::clone(route));
        self.routes.insert_unique(hash, Cached { hash, kind, texts, matches, route }, |it| it.hash);
    }
}
