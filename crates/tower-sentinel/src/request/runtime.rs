//! The runtime that serves a request.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tokio::runtime::Handle;

/// With a number that tells it from any other.
pub(crate) fn current() -> Option<(u64, Handle)> {
    let runtime = Handle::try_current().ok()?;
    Some((BuildHasherDefault::<DefaultHasher>::new().hash_one(runtime.id()), runtime))
}
