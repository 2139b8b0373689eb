//! Regular expressions that match a whole text, and the limits on what they may cost.

mod alphabet;
mod parse;

use std::sync::Arc;

use regex_automata::meta;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::hir::{Hir, Look};

use self::alphabet::Alphabet;
use crate::value::text::{BadValue, bad};

/// Regular expressions are tried one by one, so they have a lower limit than rules.
const MAX_REGEXES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_TOTAL_COST: usize = 256 << 20;

/// A compiled regular expression, in the `regex` crate's syntax, that must match the whole text.
#[derive(Clone)]
pub struct Regex(Arc<Compiled>);

struct Compiled {
    automaton: meta::Regex,
    /// What a text is translated to first, if the automaton was built for that.
    alphabet: Option<Alphabet>,
    /// The bytes that it keeps, plus the work of getting there, counted as bytes.
    cost: usize,
}

impl Regex {
    /// Compiles it, within the limits.
    pub fn new(source: &str) -> Result<Self, BadValue> {
        let (tree, parse_cost) = parse::parse(source)?;
        let narrowed = Alphabet::of(&tree)
            .and_then(|alphabet| Some((compile(alphabet.narrow(&tree)).ok()?, Some(alphabet))));
        let (automaton, alphabet) = match narrowed {
            Some(narrowed) => narrowed,
            None => (compile(tree)?, None),
        };
        let cost =
            parse_cost + automaton.memory_usage() + alphabet.as_ref().map_or(0, Alphabet::cost);
        Ok(Self(Arc::new(Compiled { automaton, alphabet, cost })))
    }

    /// Whether it matches all of `text`.
    pub fn is_match(&self, text: &[u8]) -> bool {
        let Compiled { automaton, alphabet, .. } = &*self.0;
        match alphabet {
            // An expression with an alphabet matches only whole characters.
            Some(alphabet) if !text.is_ascii() => {
                str::from_utf8(text).is_ok_and(|text| automaton.is_match(&alphabet.translate(text)))
            }
            _ => automaton.is_match(text),
        }
    }
}

opaque_debug!(Regex);

fn compile(tree: Hir) -> Result<meta::Regex, BadValue> {
    let config = meta::Config::new()
        .nfa_size_limit(Some(MAX_COMPILED_BYTES))
        .which_captures(WhichCaptures::Implicit)
        .utf8_empty(false);
    let whole = Hir::concat(vec![Hir::look(Look::Start), tree, Hir::look(Look::End)]);
    meta::Builder::new().configure(config).build_from_hir(&whole).map_err(|error| {
        match error.size_limit() {
            Some(_) => bad!(
                "the regular expression is too large: it compiles to more than 1 MiB; lower its counts, or write + in place of {{1,5000}}"
            ),
            None => bad!("the regular expression is not valid: {error}"),
        }
    })
}

/// What the regular expressions of one rule set have used so far.
#[derive(Default)]
pub(super) struct RegexBudget {
    count: usize,
    cost: usize,
}

impl RegexBudget {
    pub(super) fn add(&mut self, regex: &Regex) -> Result<(), BadValue> {
        self.count += 1;
        self.cost += regex.0.cost;
        if self.count > MAX_REGEXES {
            Err(bad!("is past the limit of {MAX_REGEXES} regular expressions"))
        } else if self.cost > MAX_TOTAL_COST {
            Err(bad!(
                "the regular expressions up to here are too large together: compiling them takes more than {} MiB; shorten them, or lower their counts",
                MAX_TOTAL_COST >> 20
            ))
        } else {
            Ok(())
        }
    }
}
