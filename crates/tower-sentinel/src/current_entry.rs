//! How a handler gives its request's real cost.

use http::Extensions;
use tower_sentinel_core::{Entry, Meter};

/// The entry of the request that is being served. It is a request extension wherever a rule has
/// `settle = true`. As an axum extractor it never fails: under no such rule, it does nothing.
///
/// ```
/// use tower_sentinel::CurrentEntry;
///
/// async fn chat(entry: CurrentEntry, prompt: String) -> &'static str {
///     entry.charge(prompt.len() as u64 / 4);
///     "hello"
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct CurrentEntry(pub(crate) Option<Meter>);

impl CurrentEntry {
    /// Gives the request's real cost. Several calls add up, until the response's body ends.
    pub fn charge(&self, cost: u64) {
        self.0.iter().for_each(|meter| meter.charge(cost));
    }

    pub(crate) fn provide(entry: &mut Entry, extensions: &mut Extensions) {
        let Some(meter) = entry.meter() else { return };
        // The handler charges once, for an outer layer too.
        if let Some(Self(Some(outer))) = extensions.insert(Self(Some(meter.clone()))) {
            entry.share_meter(outer.clone());
            extensions.insert(Self(Some(outer)));
        }
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum::extract::FromRequestParts<S> for CurrentEntry {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        parts: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Self::Rejection> {
        Ok(parts.extensions.get().cloned().unwrap_or_default())
    }
}
