//! Why an operation on versions, nodes or a fleet's statistics failed.

use tower_sentinel_core::rule::Version;

use crate::rules::RulesError;

/// Why versions, nodes or a fleet's statistics could not be read, or an edit was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// The edit is not valid, here or on another node.
    #[error(transparent)]
    Rules(#[from] RulesError),
    /// The edit is based on another version than this one, the newest.
    #[error("the rules have changed since they were read{}; read them again", newest(.0))]
    Outdated(Option<Version>),
    /// No such version is kept, or no such node is known.
    #[error("{0}")]
    NotFound(String),
    /// Redis did not answer, or gave an error.
    #[error("{0}")]
    Redis(String),
}

fn newest(version: &Option<Version>) -> String {
    let describe =
        |it: &Version| format!(": version {} is by {:?}, at {}", it.number, it.author, it.date());
    version.as_ref().map(describe).unwrap_or_default()
}

impl FleetError {
    pub(crate) fn no_version(number: u64) -> Self {
        Self::NotFound(format!("version {number} is not among those that are kept"))
    }
}

/// An author is shown in lists and logs.
pub fn check_author(author: &str) -> Result<(), RulesError> {
    let is_plain = (1..=200).contains(&author.trim().len()) && !author.contains(char::is_control);
    is_plain.then_some(()).ok_or_else(|| RulesError::new("an author is 1 to 200 bytes on one line"))
}
