//! The page: one response that holds its own styles and scripts, so it works under any prefix and
//! loads nothing else. It holds no data, and so needs no token.

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::response::{Html, IntoResponse};
use axum::routing::get;

const MARKUP: &str = include_str!("../web/index.html");
const STYLES: &str = include_str!("../web/style.css");
const SCRIPT: &str = concat!(
    include_str!("../web/dom.js"),
    include_str!("../web/api.js"),
    include_str!("../web/chart.js"),
    include_str!("../web/table.js"),
    include_str!("../web/panels.js"),
    include_str!("../web/editor.js"),
    include_str!("../web/main.js"),
);

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(page))
}

async fn page() -> Result<impl IntoResponse, StatusCode> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    let nonce = format!("{:032x}", u128::from_le_bytes(random));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let embedded = format!(
        r#"<style nonce="{nonce}">{STYLES}</style><script type="module" nonce="{nonce}">{SCRIPT}</script></head>"#
    );
    Ok((
        [(CONTENT_SECURITY_POLICY, policy), (REFERRER_POLICY, "no-referrer".to_owned())],
        Html(MARKUP.replacen("</head>", &embedded, 1)),
    ))
}
