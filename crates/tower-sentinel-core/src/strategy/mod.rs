//! The strategies. Each has one file or folder, with two halves: a [`Definition`], which is its
//! fields in the rule file, and an [`Algorithm`], which is a pure state machine.

pub(crate) mod access;
pub(crate) mod breaker;
pub(crate) mod bucket;
mod claim;
pub(crate) mod concurrency;
mod definition;
pub(crate) mod line;
mod list;
pub(crate) mod queue;
pub(crate) mod warm_up;
pub(crate) mod window;

pub use claim::Outcome;
pub(crate) use claim::{
    Algorithm, Answer, Caller, Claim, Commit, Denial, Grant, Interest, Progress,
};
pub(crate) use definition::Profile;
pub use definition::{Overflow, Override};
pub use list::Strategy;
pub(crate) use list::with_strategies;
