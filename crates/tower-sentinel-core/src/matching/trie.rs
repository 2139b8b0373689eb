//! A tree of path patterns, one level to a segment. Unlike a router, it finds every pattern that
//! fits, not only the best.

use std::borrow::Cow;

use foldhash::HashMap;
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::scan::{Literal, position, split};
use crate::rule::{Method, PathPattern, Segment, decode};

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
    literals: Vec<(Literal, Node)>,
    /// Their places. Only nodes with many are searched through it.
    places: HashMap<Box<[u8]>, usize>,
    param: Option<Box<Node>>,
    /// Patterns that end here, and those that take whatever follows.
    ends: Vec<(Option<Method>, u32)>,
    rests: Vec<(Option<Method>, u32)>,
}

/// Up to this many literals, comparing each is quicker than finding the segment's end and hashing.
const FEW: usize = 6;

impl Node {
    fn literal(&self, segment: &[u8]) -> Option<&Self> {
        self.places.get(segment).map(|&place| &self.literals[place].1)
    }

    fn literal_or_new(&mut self, segment: &[u8]) -> &mut Self {
        let place = *self.places.entry(segment.into()).or_insert(self.literals.len());
        if place == self.literals.len() {
            self.literals.reserve_exact(usize::from(place == 0));
            self.literals.push((Literal::new(segment), Self::default()));
        }
        &mut self.literals[place].1
    }

    /// The child for the path's first segment, and the rest of the path.
    #[inline(always)]
    fn follow_literal<'a>(
        &self,
        path: &'a [u8],
        decodes: bool,
    ) -> Option<(&Self, Option<&'a [u8]>)> {
        if decodes || self.literals.len() > FEW {
            return self.look_up(path, decodes);
        }
        self.literals.iter().find_map(
            #[inline(always)]
            |(literal, child)| Some((child, literal.strip(path)?)),
        )
    }

    #[inline(never)]
    fn look_up<'a>(&self, path: &'a [u8], decodes: bool) -> Option<(&Self, Option<&'a [u8]>)> {
        let (segment, rest) = split(path);
        let segment = if decodes { percent_decode(segment).into() } else { Cow::from(segment) };
        Some((self.literal(&segment)?, rest))
    }

    /// Recurses no deeper than the longest pattern, however long the path is.
    fn walk(&self, method: Method, path: &[u8], decodes: bool, found: &mut Matches) {
        let mut step = (self, Some(path));
        while let (node, Some(path)) = step {
            collect(&node.rests, method, found);
            let param = node
                .param
                .as_deref()
                .filter(|_| !path.is_empty())
                .map(|child| (child, split(path).1));
            step = match (node.follow_literal(path, decodes), param) {
                (Some(literal), Some((child, rest))) => {
                    match rest {
                        Some(rest) => child.walk(method, rest, decodes, found),
                        None => collect(&child.ends, method, found),
                    }
                    literal
                }
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) => return,
            };
        }
        collect(&step.0.ends, method, found);
    }
}

impl Trie {
    pub(super) fn undecoded() -> Self {
        Self { undecoded: true, ..Self::default() }
    }

    fn spelling<'a>(&self, segment: &'a str) -> Cow<'a, [u8]> {
        if self.undecoded { segment.as_bytes().into() } else { decode(segment) }
    }

    pub(super) fn insert(&mut self, pattern: &PathPattern, id: u32) {
        let mut root = std::mem::take(&mut self.root);
        let mut node = &mut root;
        for segment in &pattern.segments {
            node = match segment {
                Segment::Literal(text) => node.literal_or_new(&self.spelling(text)),
                Segment::Param(_) => node.param.get_or_insert_default(),
                Segment::Rest(_) => node,
            };
        }
        if pattern.is_open_ended() { &mut node.rests } else { &mut node.ends }
            .push((pattern.method, id));
        self.root = root;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.root.literals.is_empty() && self.root.param.is_none() && self.root.rests.is_empty()
    }

    #[inline]
    pub(super) fn find(&self, method: Method, path: &str, found: &mut Matches) {
        if let ([b'/', rest @ ..], false) = (path.as_bytes(), self.is_empty()) {
            self.root.walk(method, rest, !self.undecoded && position(rest, b'%').is_some(), found);
        }
    }

    /// Whether all paths that fit `template` fit the same patterns.
    pub(super) fn is_constant_over(&self, template: &PathPattern) -> bool {
        self.constant_from(&self.root, &template.segments)
    }

    fn constant_from(&self, node: &Node, template: &[Segment]) -> bool {
        let Some((segment, rest)) = template.split_first() else { return true };
        let below =
            |child: Option<&Node>| child.is_none_or(|child| self.constant_from(child, rest));
        match segment {
            Segment::Literal(text) => {
                below(node.literal(&self.spelling(text))) && below(node.param.as_deref())
            }
            Segment::Param(_) => node.literals.is_empty() && below(node.param.as_deref()),
            Segment::Rest(_) => node.literals.is_empty() && node.param.is_none(),
        }
    }
}

#[inline]
fn collect(patterns: &[(Option<Method>, u32)], method: Method, found: &mut Matches) {
    patterns
        .iter()
        .filter(|(only, _)| only.is_none_or(|only| only == method))
        .for_each(|(_, id)| found.push(*id));
}
