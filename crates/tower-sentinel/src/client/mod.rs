//! Other crates' clients and retries, each behind its feature.

#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "retry")]
pub(crate) mod retry;
