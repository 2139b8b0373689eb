//! The API's error replies.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tower_sentinel::RulesError;

use crate::secrets::{self, MovedPassword};

#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, error: &str) -> Self {
        Self { status, error: error.to_owned(), line: None, field: None }
    }
}

impl From<MovedPassword> for Problem {
    fn from(moved: MovedPassword) -> Self {
        let error = "the Redis address has changed, so type its password again";
        Self { line: Some(moved.line), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, error) }
    }
}

impl From<RulesError> for Problem {
    fn from(error: RulesError) -> Self {
        let (line, field) = (error.line(), error.field().map(secrets::hide));
        Self {
            status: StatusCode::UNPROCESSABLE_ENTITY,
            error: secrets::hide(error.message()),
            line,
            field,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
