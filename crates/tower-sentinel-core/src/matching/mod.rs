//! Finding the patterns that fit a call, in time that does not grow with their number.

mod index;
mod scan;
mod trie;

pub(crate) use index::{Index, Mark};
pub(crate) use trie::Matches;
