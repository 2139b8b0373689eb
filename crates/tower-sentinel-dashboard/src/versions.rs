//! Edits and versions of the rules in the admin API.

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::http::header::{ETAG, IF_MATCH};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tower_sentinel::Version;

use crate::admin::{Admin, Shared, aside};
use crate::problem::Problem;
use crate::{difference, secrets};

type Parsed<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
pub(crate) struct Which {
    version: Option<u64>,
}

#[derive(Deserialize)]
pub(crate) struct Signed {
    author: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Span {
    from: u64,
    to: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RollBack {
    version: u64,
    author: Option<String>,
}

pub(crate) async fn read(State(admin): Shared, which: Parsed<Which>) -> Response {
    aside(async move || {
        if let Some(number) = which?.version {
            return Ok(secrets::hide(&admin.sentinel.version_text(number).await?).into_response());
        }
        let (text, version) = admin.editor.read().await?;
        Ok::<_, Problem>(([(ETAG, format!("\"{version}\""))], text).into_response())
    })
    .await
}

pub(crate) async fn validate(State(admin): Shared, text: String) -> Response {
    aside(async move || admin.editor.preview(&text).map(Json)).await
}

pub(crate) async fn replace(
    State(admin): Shared,
    signed: Parsed<Signed>,
    headers: HeaderMap,
    text: String,
) -> Response {
    aside(async move || apply(&admin, &text, signed?.0.author, &headers).await).await
}

pub(crate) async fn roll_back(
    State(admin): Shared,
    headers: HeaderMap,
    order: Result<Json<RollBack>, JsonRejection>,
) -> Response {
    aside(async move || {
        admin.may_edit()?;
        let Json(RollBack { version, author }) = order?;
        apply(&admin, &admin.sentinel.version_text(version).await?, author, &headers).await
    })
    .await
}

async fn apply(
    admin: &Admin,
    text: &str,
    author: Option<String>,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    admin.may_edit()?;
    // A compressing proxy marks the tag as weak.
    let tag = headers
        .get(IF_MATCH)
        .map(|tag| tag.to_str().unwrap_or_default().trim_start_matches("W/").trim_matches('"'));
    let author = author.as_deref().unwrap_or("dashboard");
    let applied = admin.editor.apply(text, author, tag.filter(|tag| *tag != "*")).await?;
    Ok(([(ETAG, format!("\"{}\"", applied.version))], Json(applied)).into_response())
}

pub(crate) async fn list(State(admin): Shared) -> Result<Json<Vec<Version>>, Problem> {
    Ok(Json(admin.sentinel.versions().await?))
}

pub(crate) async fn compare(State(admin): Shared, span: Parsed<Span>) -> Response {
    aside(async move || {
        let Query(Span { from, to }) = span?;
        let (old, new) =
            (admin.sentinel.version_text(from).await?, admin.sentinel.version_text(to).await?);
        Ok::<_, Problem>(difference::between(
            (&format!("version {from}"), &old),
            (&format!("version {to}"), &new),
        ))
    })
    .await
}
