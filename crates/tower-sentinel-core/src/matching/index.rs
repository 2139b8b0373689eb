//! Every pattern of a rule set, with what it means to fit each.

use std::sync::Arc;

use foldhash::HashMap;

use super::spellings::Spellings;
use super::trie::{Matches, Trie};
use crate::call::{Direction, Target};
use crate::priority::Priority;
use crate::rule::{PathPattern, Pattern, RuleSet, ValidRule};

/// What it means that a call fits a pattern.
pub(crate) enum Purpose {
    /// It is the resource of the rule at this place.
    Subject(usize),
    /// The rule at this place counts it.
    Counted(usize),
    /// Calls made while serving it may be subject to a rule.
    Entrance,
    Route(PathPattern),
    Included,
    Excluded,
    Shed(Priority),
    /// It names no host, so the rule at this place, which is for one, cannot judge it.
    Hostless(usize),
}

impl Purpose {
    /// Whether fitting spares a call something, so that another spelling must not be enough.
    fn is_privilege(&self) -> bool {
        matches!(self, Self::Excluded | Self::Shed(Priority::Last | Priority::Never))
    }
}

#[derive(Default)]
pub(crate) struct Index {
    purposes: Vec<Purpose>,
    any: Vec<u32>,
    hostless: Vec<u32>,
    has_includes: bool,
    paths: Trie,
    excluded: Trie,
    names: HashMap<Box<str>, Vec<u32>>,
    hosts: HashMap<Box<str>, Trie>,
    regexes: Vec<(Pattern, u32)>,
}

impl Index {
    /// `reserved` paths are excluded whatever the rules say.
    pub(crate) fn new(set: &RuleSet, reserved: &[PathPattern]) -> Self {
        let mut index = Self { excluded: Trie::undecoded(), ..Self::default() };
        index.has_includes = !set.http.include.is_empty();
        let enabled = |(_, rule): &(usize, &Arc<ValidRule>)| rule.is_enabled();
        for (place, rule) in set.rules.iter().enumerate().filter(enabled) {
            index.add(&rule.pattern, Purpose::Subject(place));
            if let Pattern::Host { .. } = rule.pattern {
                let id = index.number(Purpose::Hostless(place));
                index.hostless.push(id);
            }
            if let Some(counted) = &rule.counted {
                index.add(counted, Purpose::Counted(place));
            }
            if let Some(entrance) = &rule.entrance {
                index.add(entrance, Purpose::Entrance);
            }
        }
        let mut add_paths = |texts: &[String], purpose: &dyn Fn(&PathPattern) -> Purpose| {
            for path in texts.iter().filter_map(|text| text.parse::<PathPattern>().ok()) {
                index.add_path(&path, purpose(&path));
            }
        };
        add_paths(&set.http.routes, &|path| Purpose::Route(path.clone()));
        add_paths(&set.http.include, &|_| Purpose::Included);
        add_paths(&set.http.exclude, &|_| Purpose::Excluded);
        add_paths(&set.overload.shed_first, &|_| Purpose::Shed(Priority::First));
        add_paths(&set.overload.shed_last, &|_| Purpose::Shed(Priority::Last));
        add_paths(&set.overload.never_shed, &|_| Purpose::Shed(Priority::Never));
        reserved.iter().for_each(|path| index.add_path(path, Purpose::Excluded));
        index
    }

    fn number(&mut self, purpose: Purpose) -> u32 {
        self.purposes.push(purpose);
        self.purposes.len() as u32 - 1
    }

    fn add_path(&mut self, path: &PathPattern, purpose: Purpose) {
        let excludes = matches!(purpose, Purpose::Excluded);
        let id = self.number(purpose);
        if excludes { &mut self.excluded } else { &mut self.paths }.insert(path, id);
    }

    fn add(&mut self, pattern: &Pattern, purpose: Purpose) {
        let id = self.number(purpose);
        match pattern {
            Pattern::Any => self.any.push(id),
            Pattern::Path(path) => self.paths.insert(path, id),
            Pattern::Regex { .. } => self.regexes.push((pattern.clone(), id)),
            Pattern::Host { host, path } => {
                self.hosts.entry(host.clone()).or_default().insert(path, id)
            }
            Pattern::Name(name) => self.names.entry(name.clone()).or_default().push(id),
        }
    }

    pub(crate) fn purpose(&self, id: u32) -> &Purpose {
        &self.purposes[id as usize]
    }

    pub(crate) fn len(&self) -> usize {
        self.purposes.len()
    }

    /// Whether an inbound request with these matches is left alone.
    pub(crate) fn excludes(&self, matches: &[u32]) -> bool {
        let any = |is: fn(&Purpose) -> bool| matches.iter().any(|id| is(self.purpose(*id)));
        any(|it| matches!(it, Purpose::Excluded))
            || (self.has_includes && !any(|it| matches!(it, Purpose::Included)))
    }

    /// Whether all inbound paths that fit `template` fit the same patterns.
    pub(crate) fn is_constant_over(&self, template: &PathPattern) -> bool {
        (self.regexes.is_empty() || template.params().next().is_none())
            && [&self.paths, &self.excluded].iter().all(|trie| trie.is_constant_over(template))
    }

    pub(crate) fn find(&self, target: &Target<'_>, paths: &Spellings<'_>, found: &mut Matches) {
        self.find_spelling(target, paths.sent, found);
        for (place, path) in paths.others.iter().enumerate() {
            let mut more = Matches::new();
            self.find_spelling(target, path, &mut more);
            if place == 0 && paths.is_respelt {
                found.retain(|id| !self.purpose(*id).is_privilege() || more.contains(id));
            }
            found.extend(more.into_iter().filter(|id| !self.purpose(*id).is_privilege()));
            found.sort_unstable();
            found.dedup();
        }
    }

    fn find_spelling(&self, target: &Target<'_>, path: &str, found: &mut Matches) {
        let (name, inbound_path) = match target.direction {
            Direction::Inbound => {
                self.any.iter().for_each(|id| found.push(*id));
                self.paths.find(target.method, path, found);
                self.excluded.find(target.method, path, found);
                (target.name, path)
            }
            Direction::Outbound => {
                if target.host.is_empty() && target.name.is_none() {
                    found.extend_from_slice(&self.hostless);
                }
                if let Some(paths) = self.hosts.get(target.host) {
                    paths.find(target.method, path, found);
                }
                (target.name.or(Some(target.host)), "")
            }
            Direction::Internal => (target.name, ""),
        };
        if let Some(named) = name.and_then(|name| self.names.get(name)) {
            found.extend_from_slice(named);
        }
        for (regex, id) in &self.regexes {
            if regex.matches(target.method, inbound_path, name) {
                found.push(*id);
            }
        }
    }
}
