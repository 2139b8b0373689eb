//! The strategies. Each has one file or folder, with two halves: a [`Definition`], which is its
//! fields in the rule file, and an [`Algorithm`], which is a pure state machine.

pub(crate) mod access;
mod answer;
pub(crate) mod breaker;
pub(crate) mod bucket;
mod claim;
pub(crate) mod concurrency;
mod definition;
pub(crate) mod line;
mod list;
pub(crate) mod queue;
pub(crate) mod quota;
pub(crate) mod retries;
pub(crate) mod retry_after;
pub(crate) mod warm_up;
pub(crate) mod window;

pub(crate) use answer::{Answer, Payer, Pending, Reading, Refused};
pub use claim::Outcome;
pub(crate) use claim::{
    Algorithm, Caller, Change, Claim, Commit, Denial, Grant, Interest, Progress, UNLIMITED,
};
pub use definition::{Overflow, Override};
pub(crate) use definition::{Profile, Reach};
pub use list::Strategy;
pub(crate) use list::with_strategies;
