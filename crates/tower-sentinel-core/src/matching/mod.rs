//! Finding the patterns that fit a call, in time that does not grow with their number.

mod index;
mod spellings;
mod trie;

pub(crate) use index::{Index, Purpose};
pub use spellings::Spellings;
pub(crate) use trie::Matches;
