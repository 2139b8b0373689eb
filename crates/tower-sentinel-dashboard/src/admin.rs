//! What all of the API's handlers share.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tower_sentinel::Sentinel;

use crate::editor::Editor;
use crate::problem::Problem;

pub(crate) struct Admin {
    pub(crate) sentinel: Sentinel,
    pub(crate) editor: Editor,
    pub(crate) read_only: bool,
}

pub(crate) type Shared = State<Arc<Admin>>;

impl Admin {
    pub(crate) fn may_edit(&self) -> Result<(), Problem> {
        match self.read_only {
            true => Err(Problem::new(StatusCode::FORBIDDEN, "the dashboard is read-only")),
            false => Ok(()),
        }
    }
}

/// Reports, parsing and files would otherwise stall the requests that share the worker.
pub(crate) async fn aside<R: IntoResponse>(
    work: impl AsyncFnOnce() -> R + Send + 'static,
) -> Response {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(work()).into_response())
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
