//! Every pattern of a rule set, with what it means to fit each.

use std::sync::Arc;

use foldhash::HashMap;

use super::trie::{Matches, Trie};
use crate::call::{Direction, Target};
use crate::priority::Priority;
use crate::rule::{PathPattern, Pattern, RuleSet, ValidRule};

/// What it means that a call fits a pattern.
pub(crate) enum Mark {
    /// It is the resource of the rule at this place.
    Subject(usize),
    /// The rule at this place counts it.
    Counted(usize),
    /// Calls made while serving it may be subject to a rule.
    Entrance,
    Route(PathPattern),
    Included,
    Excluded {
        is_literal: bool,
    },
    Shed(Priority),
}

impl Mark {
    fn excluded(path: &PathPattern) -> Self {
        Self::Excluded { is_literal: path.params().next().is_none() }
    }
}

#[derive(Default)]
pub(crate) struct Index {
    marks: Vec<Mark>,
    any: Vec<u32>,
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
        let enabled = |(_, rule): &(usize, &Arc<ValidRule>)| rule.is_enabled();
        for (place, rule) in set.rules.iter().enumerate().filter(enabled) {
            index.add(&rule.pattern, Mark::Subject(place));
            if let Some(counted) = &rule.counted {
                index.add(counted, Mark::Counted(place));
            }
            if let Some(entrance) = &rule.entrance {
                index.add(entrance, Mark::Entrance);
            }
        }
        let mut add_paths = |texts: &[String], mark: &dyn Fn(&PathPattern) -> Mark| {
            for path in texts.iter().filter_map(|text| text.parse::<PathPattern>().ok()) {
                index.add_path(&path, mark(&path));
            }
        };
        add_paths(&set.http.routes, &|path| Mark::Route(path.clone()));
        add_paths(&set.http.include, &|_| Mark::Included);
        add_paths(&set.http.exclude, &Mark::excluded);
        add_paths(&set.overload.shed_first, &|_| Mark::Shed(Priority::First));
        add_paths(&set.overload.shed_last, &|_| Mark::Shed(Priority::Last));
        add_paths(&set.overload.never_shed, &|_| Mark::Shed(Priority::Never));
        reserved.iter().for_each(|path| index.add_path(path, Mark::excluded(path)));
        index
    }

    fn number(&mut self, mark: Mark) -> u32 {
        self.marks.push(mark);
        self.marks.len() as u32 - 1
    }

    fn add_path(&mut self, path: &PathPattern, mark: Mark) {
        let excludes = matches!(mark, Mark::Excluded { .. });
        let id = self.number(mark);
        if excludes { &mut self.excluded } else { &mut self.paths }.insert(path, id);
    }

    fn add(&mut self, pattern: &Pattern, mark: Mark) {
        let id = self.number(mark);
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

    pub(crate) fn mark(&self, id: u32) -> &Mark {
        &self.marks[id as usize]
    }

    pub(crate) fn find(&self, target: &Target<'_>, path: &str, found: &mut Matches) {
        let (name, inbound_path) = match target.direction {
            Direction::Inbound => {
                self.any.iter().for_each(|id| found.push(*id));
                self.paths.find(target.method, path, found);
                self.excluded.find(target.method, path, found);
                (target.name, path)
            }
            Direction::Outbound => {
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

    /// Whether no pattern looks at an inbound request's path.
    pub(crate) fn ignores_paths(&self) -> bool {
        self.regexes.is_empty() && self.paths.is_empty() && self.excluded.is_empty()
    }

    /// Whether all inbound paths that fit `template` fit the same patterns.
    pub(crate) fn is_constant_over(&self, template: &PathPattern) -> bool {
        (self.regexes.is_empty() || template.params().next().is_none())
            && self.paths.is_constant_over(template)
            && self.excluded.is_constant_over(template)
    }
}
