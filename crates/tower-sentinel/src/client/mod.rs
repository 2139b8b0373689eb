//! What only calls to other services need.

#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "retry")]
pub(crate) mod retry;
pub(crate) mod retry_after;
