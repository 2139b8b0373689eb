//! The layer.

use std::fmt;
use std::sync::Arc;

use tower_layer::Layer;

use crate::checkpoint::{Checkpoint, Side};
use crate::handle::Sentinel;
use crate::service::SentinelService;

/// Protects the services that it wraps. All of them, and all its clones, share one engine.
///
/// It keeps the inner error type and is always ready: a refusal is a response.
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_sentinel::rule::{Rate, Rule, Window};
/// use tower_sentinel::{Rules, SentinelLayer};
///
/// let rules = Rules::builder().rule(Rule::new("/users/{id}").window(Window::new(Rate::per_second(100)))).build()?;
/// let app: Router = Router::new().route("/users/{id}", get(async || "hello")).layer(SentinelLayer::new(rules));
/// # Ok::<(), tower_sentinel::RulesError>(())
/// ```
#[derive(Clone)]
pub struct SentinelLayer(Checkpoint);

impl SentinelLayer {
    pub(crate) fn inbound(sentinel: Sentinel) -> Self {
        Self(Checkpoint { sentinel, side: Side::Server })
    }

    /// The handle that replaces rules, reads statistics and guards other code.
    pub fn handle(&self) -> Sentinel {
        self.0.sentinel.clone()
    }

    /// A layer for a client, on the same engine. Calls match rules by the host in their URI.
    pub fn outbound(&self) -> Self {
        Self(Checkpoint { sentinel: self.handle(), side: Side::Client(None) })
    }

    /// A layer for a client whose calls all go to `host`, such as a tonic `Channel`, which adds the
    /// host only after the layer has seen them.
    pub fn outbound_to(&self, host: &str) -> Self {
        let side = Side::Client(Some(Arc::new(host.to_ascii_lowercase())));
        Self(Checkpoint { sentinel: self.handle(), side })
    }

    /// For a place that only clients have, where a server's layer can only be a slip.
    #[cfg(feature = "reqwest")]
    pub(crate) fn client_checkpoint(&self) -> Checkpoint {
        if matches!(self.0.side, Side::Server) { self.outbound().0 } else { self.0.clone() }
    }
}

impl<S> Layer<S> for SentinelLayer {
    type Service = SentinelService<S>;

    fn layer(&self, inner: S) -> SentinelService<S> {
        SentinelService { inner, checkpoint: self.0.clone() }
    }
}

impl fmt::Debug for SentinelLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SentinelLayer").field("side", &self.0.side).finish_non_exhaustive()
    }
}
