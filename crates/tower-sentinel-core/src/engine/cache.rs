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
use super::shortcut::{Shortcut, Summary, tag};
use crate::call::{Call, Direction, Target};
use crate::matching::{Mark, Matches};

/// Longer names are not worth the memory; they are bound anew each time.
const LONGEST_CACHED: usize = 4096;

pub(super) struct Cache {
    pub(super) generation: u64,
    pub(super) thread: u32,
    ignores_paths: bool,
    compiled: Arc<Compiled>,
    hasher: foldhash::fast::RandomState,
    direct: HashTable<Direct>,
    /// Where in `direct` the last call was found. Trying there first spares waiting for a hash.
    last: usize,
    /// No text in `direct` is longer.
    longest: usize,
    matched: HashTable<Matched>,
}

struct Direct {
    summary: Summary,
    binding: Arc<Binding>,
    text: Box<str>,
}

impl Direct {
    #[inline(always)]
    fn shortcut(&self) -> Shortcut<'_> {
        Shortcut { text: &self.text, summary: self.summary }
    }

    #[inline(always)]
    fn is(&self, shortcut: Shortcut<'_>, host: Option<&str>) -> bool {
        shortcut.is(self.shortcut()) && host.is_none_or(|host| *self.binding.host == *host)
    }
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
            last: 0,
            longest: 0,
            matched: HashTable::new(),
        }
    }

    #[inline(always)]
    pub(super) fn binding(&mut self, call: &impl Call, common: &Arc<Common>) -> Arc<Binding> {
        let target = call.target();
        let Some(shortcut) = Shortcut::of(&target, call, self.ignores_paths) else {
            return self.by_matching(call, common);
        };
        let host = (target.direction == Direction::Outbound).then_some(target.host);
        if let Some(last) = self.direct.get_bucket(self.last).filter(|last| last.is(shortcut, host))
        {
            return Arc::clone(&last.binding);
        }
        if shortcut.text.len() > self.longest {
            return self.by_matching(call, common);
        }
        let found = self
            .direct
            .find_bucket_index(shortcut.hash(&self.hasher), |known| known.is(shortcut, host));
        self.last = found.unwrap_or(self.last);
        match found.and_then(|place| self.direct.get_bucket(place)) {
            Some(known) => Arc::clone(&known.binding),
            None => self.by_matching(call, common),
        }
    }

    #[inline(never)]
    fn by_matching(&mut self, call: &impl Call, common: &Arc<Common>) -> Arc<Binding> {
        let (given, path) = (call.target(), call.path());
        let is_learnt = given.grpc
            && common.registry.get(&route_name(given.method, given.host, path)).is_some();
        let target =
            Target { template: if is_learnt { Some(path) } else { given.template }, ..given };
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
        let (is_constant, binding) = (known.get().is_constant, Arc::clone(&known.get().binding));
        if self.is_decisive(&given, path, &matches, &binding, is_constant)
            && let Some(shortcut) = Shortcut::of(&given, call, self.ignores_paths)
        {
            let (hash, Shortcut { text, summary }) = (shortcut.hash(&self.hasher), shortcut);
            self.longest = self.longest.max(text.len());
            let direct = Direct { summary, binding: Arc::clone(&binding), text: text.into() };
            self.direct.insert_unique(hash, direct, |known| known.shortcut().hash(&self.hasher));
        }
        binding
    }

    /// Whether every call with this one's shortcut has its binding, and there are few such texts.
    #[inline]
    fn is_decisive(
        &self,
        given: &Target<'_>,
        path: &str,
        matches: &[u32],
        binding: &Binding,
        is_constant: bool,
    ) -> bool {
        let is_literal_exclusion =
            |id: &u32| matches!(self.compiled.index.mark(*id), Mark::Excluded { is_literal: true });
        match &binding.template {
            // An encoded path may have missed an exclusion that the template's others fit.
            Some(template) if given.template.is_some() && !given.grpc => {
                is_constant && !path.contains('%') && template.matches(given.method, path)
            }
            _ if given.template.is_none() && matches.iter().any(is_literal_exclusion) => true,
            Some(template) => *template.path == *path && template.params().next().is_none(),
            None => match given.direction {
                Direction::Internal => true,
                Direction::Inbound => self.ignores_paths && !given.grpc,
                Direction::Outbound => false,
            },
        }
    }
}
