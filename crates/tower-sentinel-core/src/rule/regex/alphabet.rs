//! A smaller alphabet for one regular expression, with the same matches.
//!
//! Unicode's `\w` compiles to tens of kilobytes, once for each repetition. But an expression can
//! tell only a few groups of characters apart: for `[\w-]{36}`, outside ASCII, there are word
//! characters and the rest. So the first character of each group stands for all of it, both in the
//! expression's classes and in the text.

use std::collections::{BTreeMap, BTreeSet};

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

const FIRST_NON_ASCII: char = '\u{80}';
/// Past these, finding and using the groups would cost more than it is likely to save.
const MAX_GROUPS: usize = 1024;
const MAX_STEPS: usize = 1 << 20;

/// Non-ASCII characters that the expression treats alike somewhere, as inclusive ranges.
type Set = Vec<(char, char)>;

pub(super) struct Alphabet {
    /// The first character of each run within one group, in order, and that group's representative.
    runs: Box<[(char, char)]>,
    /// ASCII and the representatives: all that a translated text can hold.
    letters: ClassUnicode,
    steps: usize,
}

impl Alphabet {
    /// `None` if the expression can match a part of a character, or tells too many apart.
    pub(super) fn of(tree: &Hir) -> Option<Self> {
        let mut sets = BTreeSet::new();
        collect_sets(tree, &mut sets)?;
        if tree.properties().look_set().contains_word_unicode() {
            // `\b` tells word characters from others, though no class may.
            collect_sets(&regex_syntax::parse(r"\w").ok()?, &mut sets)?;
        }
        let edges = sets
            .iter()
            .flatten()
            .flat_map(|&(first, last)| [Some(first), (last..=char::MAX).nth(1)]);
        let mut starts: Vec<char> = edges.flatten().chain([FIRST_NON_ASCII]).collect();
        starts.sort_unstable();
        starts.dedup();

        // Each set splits every group into the runs that are in the set, and those that are not.
        let (mut groups, mut steps) = (vec![0; starts.len()], 0);
        for set in &sets {
            let mut split = BTreeMap::new();
            for &(first, last) in set {
                let runs = starts.partition_point(|start| *start < first)
                    ..starts.partition_point(|start| *start <= last);
                for group in &mut groups[runs] {
                    steps += 1;
                    // No step's number is used twice, so it can name a new group.
                    *group = *split.entry(*group).or_insert(steps);
                }
            }
            if steps > MAX_STEPS {
                return None;
            }
        }

        let mut representatives = BTreeMap::new();
        let runs = starts.into_iter().zip(groups);
        let runs = runs
            .map(|(start, group)| (start, *representatives.entry(group).or_insert(start)))
            .collect();
        let singles =
            representatives.values().map(|&letter| ClassUnicodeRange::new(letter, letter));
        let letters = ClassUnicode::new(singles.chain([ClassUnicodeRange::new('\0', '\x7f')]));
        (representatives.len() <= MAX_GROUPS).then_some(Self { runs, letters, steps })
    }

    /// The expression for translated texts. The parser has limited how deep this recurses.
    pub(super) fn narrow(&self, tree: &Hir) -> Hir {
        let each = |parts: &[Hir]| parts.iter().map(|part| self.narrow(part)).collect();
        match tree.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                let mut narrowed = class.clone();
                narrowed.intersect(&self.letters);
                // Both are right, and `.` is simpler than a list of many representatives.
                let is_simpler = narrowed.ranges().len() <= class.ranges().len();
                if is_simpler { Hir::class(Class::Unicode(narrowed)) } else { tree.clone() }
            }
            HirKind::Repetition(repetition) => Hir::repetition(Repetition {
                sub: Box::new(self.narrow(&repetition.sub)),
                ..*repetition
            }),
            HirKind::Capture(capture) => self.narrow(&capture.sub),
            HirKind::Concat(parts) => Hir::concat(each(parts)),
            HirKind::Alternation(parts) => Hir::alternation(each(parts)),
            // A literal character is alone in its group, and so stands for itself.
            HirKind::Literal(_)
            | HirKind::Class(Class::Bytes(_))
            | HirKind::Look(_)
            | HirKind::Empty => tree.clone(),
        }
    }

    /// Replaces each non-ASCII character with its group's representative.
    pub(super) fn translate(&self, text: &str) -> String {
        let translate = |letter: char| {
            let earlier = self.runs.partition_point(|(start, _)| *start <= letter);
            self.runs[..earlier].last().map_or(letter, |(_, representative)| *representative)
        };
        text.chars().map(translate).collect()
    }

    /// The bytes that it keeps, plus one for each step of finding it.
    pub(super) fn cost(&self) -> usize {
        size_of_val(&*self.runs) + size_of_val(self.letters.ranges()) + self.steps
    }
}

/// `None` if a part matches bytes that are not whole characters, as `(?-u:.)` does.
fn collect_sets(tree: &Hir, sets: &mut BTreeSet<Set>) -> Option<()> {
    match tree.kind() {
        HirKind::Literal(literal) => {
            let letters =
                str::from_utf8(&literal.0).ok()?.chars().filter(|letter| !letter.is_ascii());
            sets.extend(letters.map(|letter| vec![(letter, letter)]));
        }
        HirKind::Class(Class::Unicode(class)) => {
            let ranges = class.iter().filter(|range| !range.end().is_ascii());
            sets.insert(
                ranges.map(|range| (range.start().max(FIRST_NON_ASCII), range.end())).collect(),
            );
        }
        HirKind::Class(Class::Bytes(class)) if !class.is_ascii() => return None,
        other => other.subs().iter().try_for_each(|part| collect_sets(part, sets))?,
    }
    Some(())
}
