//! A tree of path patterns, one level to a segment. Unlike a router, it finds every pattern that
//! fits, not only the best.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::rule::{Method, PathPattern, Segment, decode};

#[derive(Default)]
pub(super) struct Trie {
    root: Node,
    /// Compares segments as they were sent.
    undecoded: bool,
}

#[derive(Default)]
struct Node {
    literals: HashMap<Box<[u8]>, Node>,
    param: Option<Box<Node>>,
    /// Patterns that end here, and those that take whatever follows.
    ends: Vec<(Option<Method>, u32)>,
    rests: Vec<(Option<Method>, u32)>,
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
                Segment::Literal(text) => {
                    node.literals.entry(self.spelling(text).into()).or_default()
                }
                Segment::Param(_) => node.param.get_or_insert_default(),
                Segment::Rest(_) => node,
            };
        }
        if pattern.is_open_ended() { &mut node.rests } else { &mut node.ends }
            .push((pattern.method, id));
        self.root = root;
    }

    pub(super) fn find(&self, method: Method, path: &str, found: &mut impl Extend<u32>) {
        if let Some(rest) = path.strip_prefix('/') {
            self.walk(&self.root, method, rest, found);
        }
    }

    /// Recurses no deeper than the longest pattern, however long the path is.
    fn walk(&self, node: &Node, method: Method, path: &str, found: &mut impl Extend<u32>) {
        collect(&node.rests, method, found);
        if node.literals.is_empty() && node.param.is_none() {
            return;
        }
        let mut is_encoded = false;
        let slash = path.bytes().position(|byte| {
            is_encoded |= byte == b'%';
            byte == b'/'
        });
        let (segment, rest) = slash.map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])));
        let literal = if is_encoded {
            node.literals.get(&*self.spelling(segment))
        } else {
            node.literals.get(segment.as_bytes())
        };
        let param = node.param.as_deref().filter(|_| !path.is_empty());
        for child in [literal, param].into_iter().flatten() {
            match rest {
                Some(rest) => self.walk(child, method, rest, found),
                None => collect(&child.ends, method, found),
            }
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
                below(node.literals.get(&*self.spelling(text))) && below(node.param.as_deref())
            }
            Segment::Param(_) => node.literals.is_empty() && below(node.param.as_deref()),
            Segment::Rest(_) => node.literals.is_empty() && node.param.is_none(),
        }
    }
}

#[inline]
fn collect(patterns: &[(Option<Method>, u32)], method: Method, found: &mut impl Extend<u32>) {
    if !patterns.is_empty() {
        found.extend(
            patterns
                .iter()
                .filter(|(only, _)| only.is_none_or(|only| only == method))
                .map(|(_, id)| *id),
        );
    }
}
