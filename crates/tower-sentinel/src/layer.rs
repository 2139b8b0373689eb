//! The layer.

use std::fmt;
use std::sync::Arc;

use tower_layer::Layer;

use crate::builder::LayerBuilder;
use crate::handle::Sentinel;
use crate::request::Side;
use crate::rules::Rules;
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
pub struct SentinelLayer {
    pub(crate) sentinel: Sentinel,
    pub(crate) side: Side,
}

impl SentinelLayer {
    /// A layer with these rules.
    pub fn new(rules: Rules) -> Self {
        Self::builder().build(rules)
    }

    /// Starts a layer with extractors, checks, a refusal page or a clock of your own.
    pub fn builder() -> LayerBuilder {
        LayerBuilder::default()
    }

    /// A layer that follows a rule file. An edit takes effect within half a second. The file must
    /// be good now; if it later turns bad, empty or missing, the old rules stay and that is reported.
    #[cfg(feature = "watch")]
    pub fn watch(path: impl AsRef<std::path::Path>) -> Result<Self, crate::RulesError> {
        Self::builder().watch(path)
    }

    /// A layer that follows the files in `$SENTINEL_RULES`, or else `./sentinel.toml`. With neither
    /// it only measures, and logs that it does.
    #[cfg(feature = "watch")]
    pub fn auto() -> Result<Self, crate::RulesError> {
        Self::builder().auto()
    }

    pub(crate) fn inbound(sentinel: Sentinel) -> Self {
        Self { sentinel, side: Side::Server }
    }

    /// The handle that replaces rules, reads statistics and guards other code.
    pub fn handle(&self) -> Sentinel {
        self.sentinel.clone()
    }

    /// A layer for a client, on the same engine. Calls match rules by the host in their URI.
    pub fn outbound(&self) -> Self {
        Self { sentinel: self.handle(), side: Side::Client(None) }
    }

    /// A layer for a client whose calls all go to `host`, such as a tonic `Channel`, which adds the
    /// host only after the layer has seen them.
    pub fn outbound_to(&self, host: &str) -> Self {
        Self {
            sentinel: self.handle(),
            side: Side::Client(Some(Arc::new(host.to_ascii_lowercase()))),
        }
    }
}

impl<S> Layer<S> for SentinelLayer {
    type Service = SentinelService<S>;

    fn layer(&self, inner: S) -> SentinelService<S> {
        SentinelService { inner, layer: self.clone() }
    }
}

impl fmt::Debug for SentinelLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SentinelLayer").field("side", &self.side).finish_non_exhaustive()
    }
}
