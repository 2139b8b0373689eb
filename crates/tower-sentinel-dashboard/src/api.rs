//! The admin API's routes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::header::{CONTENT_TYPE, ETAG, IF_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tower_sentinel::Sentinel;
use tower_sentinel::stats::Stats;

use crate::admin::{Admin, Shared};
use crate::budgets;
use crate::problem::Problem;
use crate::secrets;

pub(crate) const PATHS: [&str; 6] =
    ["/api/stats", "/api/history", "/api/rules", "/api/rules/validate", "/api/budget", "/metrics"];
/// The largest rule file.
const LARGEST_BODY: usize = 16 << 20;

pub(crate) fn routes<S>(admin: Arc<Admin>) -> Router<S> {
    let handlers = [
        get(stats),
        get(history),
        get(read_rules).put(replace_rules),
        post(validate_rules),
        get(budgets::read).post(budgets::change),
        get(metrics),
    ];
    let router = PATHS
        .into_iter()
        .zip(handlers)
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler));
    router.layer(DefaultBodyLimit::max(LARGEST_BODY)).with_state(admin)
}

/// Reports, parsing and files would otherwise stall the requests that share the worker.
async fn aside<R: IntoResponse>(work: impl FnOnce() -> R + Send + 'static) -> Response {
    tokio::task::spawn_blocking(|| work().into_response())
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

#[derive(Serialize)]
struct Report {
    read_only: bool,
    #[serde(flatten)]
    stats: Stats,
}

async fn stats(State(admin): Shared) -> Response {
    aside(move || {
        let mut stats = admin.sentinel.stats();
        stats.reloads.error = stats.reloads.error.as_deref().map(secrets::hide);
        Json(Report { read_only: admin.read_only, stats })
    })
    .await
}

#[derive(Deserialize)]
struct Which {
    resource: String,
}

async fn history(
    State(admin): Shared,
    Query(which): Query<Which>,
) -> Result<impl IntoResponse, Problem> {
    admin
        .sentinel
        .history(&which.resource)
        .map(Json)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no resource has that name"))
}

async fn metrics(State(admin): Shared) -> Response {
    aside(move || ([(CONTENT_TYPE, Sentinel::METRICS_CONTENT_TYPE)], admin.sentinel.metrics()))
        .await
}

async fn read_rules(State(admin): Shared) -> Response {
    aside(move || {
        let (text, version) = admin.editor.read();
        ([(ETAG, format!("\"{version}\""))], text)
    })
    .await
}

#[derive(Serialize)]
struct Valid {
    rules: usize,
}

async fn validate_rules(State(admin): Shared, text: String) -> Response {
    aside(move || admin.editor.validate(&text).map(|rules| Json(Valid { rules }))).await
}

async fn replace_rules(State(admin): Shared, headers: HeaderMap, text: String) -> Response {
    aside(move || {
        admin.may_edit()?;
        // A compressing proxy marks the tag as weak.
        let tag = headers
            .get(IF_MATCH)
            .map(|tag| tag.to_str().unwrap_or_default().trim_start_matches("W/").trim_matches('"'));
        let applied = admin.editor.apply(&text, tag.filter(|tag| *tag != "*"))?;
        Ok::<_, Problem>(([(ETAG, format!("\"{}\"", applied.version))], Json(applied)))
    })
    .await
}
