//! An admin API and a live dashboard for [`tower_sentinel`], as an axum [`Router`].
//!
//! ```
//! use axum::{Router, routing::get};
//! use tower_sentinel::{Rules, SentinelLayer};
//! use tower_sentinel_dashboard::Dashboard;
//!
//! let layer = SentinelLayer::new(Rules::default());
//! let dashboard = Dashboard::with_token(layer.handle(), "a-long-random-secret")?;
//! let app: Router = Router::new()
//!     .route("/", get(async || "hello"))
//!     .nest("/sentinel", dashboard.nested_at("/sentinel")?)
//!     .layer(layer);
//! # Ok::<(), tower_sentinel_dashboard::SetupError>(())
//! ```
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod access;
mod admin;
mod api;
mod budgets;
mod difference;
mod editor;
mod page;
mod problem;
mod secrets;
mod versions;

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use tower_sentinel::{RulesError, Sentinel};

use crate::access::{Access, Authorizer};
use crate::editor::Editor;

/// Why a [`Dashboard`] could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The token is empty, or could not be sent in a header.
    #[error("the dashboard's token must be printable ASCII with no spaces, and not empty")]
    Token,
    /// The prefix is not a path.
    #[error("the dashboard's prefix is not a path: {0}")]
    Prefix(RulesError),
}

/// The admin API and its page. There is no way to make one that is open to everybody.
#[must_use]
pub struct Dashboard {
    sentinel: Sentinel,
    authorizer: Authorizer,
    read_only: bool,
}

impl Dashboard {
    /// Lets in requests with `Authorization: Bearer TOKEN`. Choose a long random one: guesses are
    /// not limited, since a limit could lock you out.
    pub fn with_token(sentinel: Sentinel, token: &str) -> Result<Self, SetupError> {
        Ok(Self {
            sentinel,
            authorizer: access::bearer(token).ok_or(SetupError::Token)?,
            read_only: false,
        })
    }

    /// Lets in the requests that `authorize` accepts, such as those an outer layer has signed in.
    pub fn with_authorizer(
        sentinel: Sentinel,
        authorize: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { sentinel, authorizer: Box::new(authorize), read_only: false }
    }

    /// Refuses all edits, and looking up a key's budget.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The router to nest at `prefix` in a protected app. No rule applies to its paths from now on.
    pub fn nested_at<S: Clone + Send + Sync + 'static>(
        self,
        prefix: &str,
    ) -> Result<Router<S>, SetupError> {
        access::reserve(&self.sentinel, prefix).map_err(SetupError::Prefix)?;
        Ok(self.router())
    }

    /// The router to serve on a port of its own. If it is nested after all, its paths are freed
    /// from the rules at the first authorised request.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let Self { sentinel, authorizer, read_only } = self;
        let access = Arc::new(Access::new(sentinel.clone(), authorizer));
        api::routes(Arc::new(admin::Admin {
            editor: Editor::new(sentinel.clone()),
            sentinel,
            read_only,
        }))
        .route_layer(axum::middleware::from_fn_with_state(access, access::guard))
        .merge(page::routes())
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").field("read_only", &self.read_only).finish_non_exhaustive()
    }
}
