//! The shop itself, which knows nothing of its protection.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};

pub fn shop() -> Router {
    Router::new()
        .route("/health", get(async || "ok"))
        .route(
            "/api/users/{id}",
            get(async |Path(id): Path<String>| work(2..8, format!("user {id}")).await),
        )
        .route("/login", post(async || work(10..30, "welcome").await))
        .route("/orders", post(async || work(15..40, "ordered").await))
        .route("/search", get(async || work(5..25, "3 results").await))
        .route("/events", get(events))
        .route("/pay/{*provider}", get(pay))
        .route("/internal/ledger", get(async || "all paid"))
}

/// Stands in for a database.
async fn work<T>(milliseconds: std::ops::Range<u64>, answer: T) -> T {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(milliseconds))).await;
    answer
}

async fn events() -> Body {
    Body::from_stream(
        stream::iter(1..=5)
            .then(|number| work(500..501, Ok::<_, Infallible>(format!("event {number}; ")))),
    )
}

async fn pay(Path(provider): Path<String>) -> (StatusCode, &'static str) {
    work(
        20..60,
        if provider == "broken" {
            (StatusCode::BAD_GATEWAY, "the provider failed")
        } else {
            (StatusCode::OK, "paid")
        },
    )
    .await
}
