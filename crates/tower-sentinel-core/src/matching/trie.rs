//! A tree of path patterns, one level to a segment. Unlike a router, it finds every pattern that
//! fits, not only the best.

use std::borrow::Cow;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use memchr::memchr;
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use crate::rule::{Method, PathPattern, Segment};

/// The numbers of the patterns that a call fits, in the order that they were found.
pub(crate) type Matches = SmallVec<[u32; 8]>;

#[derive(Default)]
pub(super) struct Trie {
    root: Node,
    /// Compares segments as they were sent.
    undecoded: bool,
}

#[derive(Default)]
struct Node {
    literals: HashMap<Box<[u8]>, Box<Node>, RandomState>,
    param: Option<Box<Node>>,
    /// Patterns that end here, and those that take whatever follows.
    ends: Vec<(Option<Method>, u32)>,
    rests: Vec<(Option<Method>, u32)>,
}

fn spelling(segment: &[u8], decodes: bool) -> Cow<'_, [u8]> {
    if decodes { percent_decode(segment).into() } else { segment.into() }
}

fn collect(patterns: &[(Option<Method>, u32)], method: Method, found: &mut Matches) {
    for (only, id) in patterns {
        if only.is_none_or(|only| only == method) {
            found.push(*id);
        }
    }
}

impl Node {
    /// `path` follows this node's slash, if there is one. The recursion is no deeper than the
    /// longest pattern.
    fn walk(&self, method: Method, path: Option<&[u8]>, decodes: bool, found: &mut Matches) {
        let Some(path) = path else { return collect(&self.ends, method, found) };
        collect(&self.rests, method, found);
        let (segment, rest) =
            memchr(b'/', path).map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])));
        if !self.literals.is_empty()
            && let Some(child) = self.literals.get(&*spelling(segment, decodes))
        {
            child.walk(method, rest, decodes, found);
        }
        if let Some(child) = self.param.as_ref().filter(|_| !path.is_empty()) {
            child.walk(method, rest, decodes, found);
        }
    }

    fn is_constant_over(&self, template: &[Segment], decodes: bool) -> bool {
        let Some((segment, rest)) = template.split_first() else { return true };
        let is_constant = |child: &Self| child.is_constant_over(rest, decodes);
        match segment {
            Segment::Literal(text) => {
                let literal = self.literals.get(&*spelling(text.as_bytes(), decodes));
                literal.into_iter().chain(&self.param).all(|child| is_constant(child))
            }
            Segment::Param(_) => {
                self.literals.is_empty() && self.param.as_deref().is_none_or(is_constant)
            }
            Segment::Rest(_) => self.literals.is_empty() && self.param.is_none(),
        }
    }
}

impl Trie {
    pub(super) fn undecoded() -> Self {
        Self { undecoded: true, ..Self::default() }
    }

    pub(super) fn insert(&mut self, pattern: &PathPattern, id: u32) {
        let mut node = &mut self.root;
        for segment in &pattern.segments {
            node = match segment {
                Segment::Literal(text) => {
                    let text = spelling(text.as_bytes(), !self.undecoded);
                    node.literals.entry(text.into()).or_default()
                }
                Segment::Param(_) => node.param.get_or_insert_default(),
                Segment::Rest(_) => node,
            };
        }
        let patterns = if pattern.is_open_ended() { &mut node.rests } else { &mut node.ends };
        patterns.push((pattern.method, id));
    }

    pub(super) fn is_constant_over(&self, template: &PathPattern) -> bool {
        self.root.is_constant_over(&template.segments, !self.undecoded)
    }

    pub(super) fn find(&self, method: Method, path: &str, found: &mut Matches) {
        let Node { literals, param, rests, .. } = &self.root;
        let is_empty = literals.is_empty() && param.is_none() && rests.is_empty();
        if let ([b'/', rest @ ..], false) = (path.as_bytes(), is_empty) {
            let decodes = !self.undecoded && memchr(b'%', rest).is_some();
            self.root.walk(method, Some(rest), decodes, found);
        }
    }
}
