//! The admin API's routes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tower_sentinel::Sentinel;
use tower_sentinel::stats::{NodeStats, Stats};

use crate::admin::{Admin, Shared, aside};
use crate::problem::Problem;
use crate::{budgets, secrets, versions};

pub(crate) const PATHS: [&str; 10] = [
    "/api/stats",
    "/api/history",
    "/api/nodes",
    "/api/rules",
    "/api/rules/validate",
    "/api/rules/rollback",
    "/api/versions",
    "/api/versions/difference",
    "/api/budget",
    "/metrics",
];
/// The largest rule file.
const LARGEST_BODY: usize = 16 << 20;

pub(crate) fn routes<S>(admin: Arc<Admin>) -> Router<S> {
    let handlers = [
        get(stats),
        get(history),
        get(nodes),
        get(versions::read).put(versions::replace),
        post(versions::validate),
        post(versions::roll_back),
        get(versions::list),
        get(versions::compare),
        get(budgets::read).post(budgets::change),
        get(metrics),
    ];
    let router = PATHS
        .into_iter()
        .zip(handlers)
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler));
    router.layer(DefaultBodyLimit::max(LARGEST_BODY)).with_state(admin)
}

#[derive(Serialize)]
struct Report {
    read_only: bool,
    #[serde(flatten)]
    stats: Stats,
}

#[derive(Deserialize)]
struct Whose {
    node: Option<String>,
}

async fn stats(State(admin): Shared, Query(Whose { node }): Query<Whose>) -> Response {
    aside(async move || {
        let mut stats = match node.as_deref() {
            None => admin.sentinel.stats(),
            Some(node) => admin.sentinel.fleet_stats(Some(node).filter(|it| *it != "all")).await?,
        };
        stats.reloads.error = stats.reloads.error.as_deref().map(secrets::hide);
        Ok::<_, Problem>(Json(Report { read_only: admin.read_only, stats }))
    })
    .await
}

async fn nodes(State(admin): Shared) -> Result<Json<Vec<NodeStats>>, Problem> {
    Ok(Json(admin.sentinel.nodes().await?))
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
    aside(async move || {
        ([(CONTENT_TYPE, Sentinel::METRICS_CONTENT_TYPE)], admin.sentinel.metrics())
    })
    .await
}
