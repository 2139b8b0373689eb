//! One thread's bindings, and how a call finds its own.
//!
//! A name, a literal path, or a template whose paths all fit the same patterns leads straight to a
//! binding. Any other call is matched first, and then finds the binding by what it matched.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use hashbrown::HashTable;

use super::active::Common;
use super::binding::{Binding, route_name};
use super::compile::Compiled;
use crate::call::{Call, Direction, Target};
use crate::matching::Matches;

/// Longer names are not worth the memory; they are bound anew each time.
const LONGEST_CACHED: usize = 4096;

pub(super) struct Cache {
    pub(super) generation: u64,
    pub(super) thread: u32,
    ignores_paths: bool,
    compiled: Arc<Compiled>,
    hasher: foldhash::fast::RandomState,
    direct: HashTable<Direct>,
    matched: HashTable<Matched>,
}

/// The parts of a target that are not text, in one word.
#[inline]
fn tag(target: &Target<'_>) -> u32 {
    let flags = u8::from(target.grpc)
        | u8::from(target.name.is_some()) << 1
        | u8::from(target.template.is_some()) << 2;
    u32::from_le_bytes([target.direction as u8, target.method.0, flags, 0])
}

/// Names are short, and calling `memcmp` would cost more than comparing them.
#[inline(always)]
fn is_same_text(one: &str, other: &str) -> bool {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    one.len() == other.len()
        && match (one.last_chunk::<8>(), other.last_chunk::<8>()) {
            (Some(end), Some(other_end)) => {
                end == other_end
                    && one
                        .as_chunks::<8>()
                        .0
                        .iter()
                        .zip(other.as_chunks::<8>().0)
                        .all(|(a, b)| a == b)
            }
            _ => one.iter().eq(other),
        }
}

struct Direct {
    hash: u64,
    tag: u32,
    text: Box<str>,
    binding: Arc<Binding>,
}

struct Matched {
    hash: u64,
    tag: u32,
    name: Box<str>,
    template: Box<str>,
    matches: Box<[u32]>,
    /// Every path that fits the binding's template has these matches.
    is_constant: bool,
    binding: Arc<Binding>,
}

impl Cache {
    pub(super) fn new(thread: u32, generation: u64, compiled: Arc<Compiled>) -> Self {
        Self {
            generation,
            thread,
            ignores_paths: compiled.index.ignores_paths(),
            compiled,
            hasher: Default::default(),
            direct: HashTable::new(),
            matched: HashTable::new(),
        }
    }

    #[inline(always)]
    pub(super) fn binding(
        &mut self,
        target: &Target<'_>,
        call: &impl Call,
        common: &Arc<Common>,
    ) -> Arc<Binding> {
        let text = match (target.direction, target.name, target.template) {
            (Direction::Internal, Some(name), _) => name,
            (_, Some(_), _) => return self.by_matching(target, call.path(), None, common),
            (_, None, Some(template)) if !target.grpc => template,
            (Direction::Inbound, None, None) if self.ignores_paths && !target.grpc => "*",
            (_, None, _) => call.path(),
        };
        let (tag, mut hasher) = (tag(target), self.hasher.build_hasher());
        hasher.write(text.as_bytes());
        hasher.write_u32(tag);
        let hash = hasher.finish();
        let is_same = |known: &Direct| {
            known.tag == tag
                && is_same_text(&known.text, text)
                && (target.direction != Direction::Outbound || *known.binding.host == *target.host)
        };
        match self.direct.find(hash, is_same) {
            Some(known) => Arc::clone(&known.binding),
            None => self.by_matching(target, call.path(), Some((hash, text)), common),
        }
    }

    /// `shortcut` is what to file the binding under, if that alone turns out to decide it.
    #[inline(never)]
    fn by_matching(
        &mut self,
        given: &Target<'_>,
        path: &str,
        shortcut: Option<(u64, &str)>,
        common: &Arc<Common>,
    ) -> Arc<Binding> {
        let is_learnt = given.grpc
            && common.registry.get(&route_name(given.method, given.host, path)).is_some();
        let target =
            Target { template: if is_learnt { Some(path) } else { given.template }, ..*given };
        let mut matches = Matches::new();
        self.compiled.index.find(&target, path, &mut matches);

        let (name, template) =
            (target.name.unwrap_or_default(), target.template.unwrap_or_default());
        if name.len() + target.host.len() > LONGEST_CACHED {
            return Arc::new(Binding::new(&target, &matches, self.thread, &self.compiled, common));
        }
        if self.matched.len() + self.direct.len() > 8 * self.compiled.max_resources + 1024 {
            self.matched.clear();
            self.direct.clear();
        }
        let (own_tag, mut hasher) = (tag(&target), self.hasher.build_hasher());
        [name, template, target.host]
            .iter()
            .filter(|text| !text.is_empty())
            .for_each(|text| hasher.write(text.as_bytes()));
        matches.iter().chain([&own_tag]).for_each(|word| hasher.write_u32(*word));
        let hash = hasher.finish();
        let is_same = |known: &Matched| {
            let same = |known: &str, given: &str| {
                known.len() == given.len() && (given.is_empty() || known == given)
            };
            known.tag == own_tag
                && known.matches.iter().eq(&matches)
                && same(&known.name, name)
                && same(&known.template, template)
                && same(&known.binding.host, target.host)
        };
        let known = match self.matched.find_entry(hash, is_same) {
            Ok(known) => known,
            Err(absent) => {
                let binding =
                    Arc::new(Binding::new(&target, &matches, self.thread, &self.compiled, common));
                let is_constant = binding
                    .template
                    .as_ref()
                    .is_some_and(|template| self.compiled.index.is_constant_over(template));
                let (name, template, matches) = (name.into(), template.into(), matches[..].into());
                let new =
                    Matched { hash, tag: own_tag, name, template, matches, is_constant, binding };
                absent.into_table().insert_unique(hash, new, |known| known.hash)
            }
        };
        let Matched { is_constant, binding, .. } = known.get();

        if let Some((hash, text)) = shortcut {
            let is_inbound = target.direction == Direction::Inbound;
            let is_pathless = target.direction == Direction::Internal
                || (is_inbound && self.ignores_paths && !given.grpc);
            let decides = binding.template.as_ref().map_or(is_pathless, |template| {
                if given.template.is_some() && !given.grpc {
                    // An encoded path may have missed an exclusion that the template's others fit.
                    *is_constant && !path.contains('%') && template.matches(target.method, path)
                } else {
                    *template.path == *path && template.params().next().is_none()
                }
            });
            if decides {
                let direct = Direct {
                    hash,
                    tag: tag(given),
                    text: text.into(),
                    binding: Arc::clone(binding),
                };
                self.direct.insert_unique(hash, direct, |known| known.hash);
            }
        }
        Arc::clone(binding)
    }
}
