//! What all of the API's handlers share.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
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
