//! Calls to a partner, and a stand-in for it.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use reqwest_middleware::ClientBuilder;
use tower::ServiceExt;
use tower::retry::{Policy, Retry};
use tower_sentinel::SentinelLayer;

type Reply = Result<reqwest::Response, reqwest_middleware::Error>;

/// Tries a server's error twice more.
#[derive(Clone)]
struct TryAgain(u8);

impl Policy<String, reqwest::Response, reqwest_middleware::Error> for TryAgain {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut String, reply: &mut Reply) -> Option<Self::Future> {
        self.0 = self.0.checked_sub(1)?;
        let has_failed = !reply.as_ref().is_ok_and(|it| !it.status().is_server_error());
        has_failed.then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, url: &String) -> Option<String> {
        Some(url.clone())
    }
}

/// Passes `/search/{word}` on to the partner at this address.
pub fn search(
    layer: &SentinelLayer,
    partner: SocketAddr,
) -> Result<MethodRouter, Box<dyn std::error::Error>> {
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?)
        .with(layer.outbound())
        .build();
    let policy = layer.handle().retry_budget("partner.retries")?.limit(TryAgain(2));
    let service = Retry::new(policy, tower::service_fn(move |url: String| client.get(url).send()));
    Ok(get(async move |Path(word): Path<String>| {
        let path = if ["busy", "broken"].contains(&&*word) { &word } else { "found" };
        let Ok(reply) = service.oneshot(format!("http://{partner}/{path}")).await else {
            return (StatusCode::BAD_GATEWAY, "the partner is unreachable".to_owned());
        };
        (reply.status(), reply.text().await.unwrap_or_default())
    }))
}

pub async fn start_stand_in() -> std::io::Result<SocketAddr> {
    let busy = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "5")], "the partner asks for 5 s");
    let broken = async || {
        eprintln!("the partner was called, and failed");
        (StatusCode::INTERNAL_SERVER_ERROR, "the partner failed")
    };
    let app = Router::new()
        .route("/found", get("3 results"))
        .route("/busy", get(busy))
        .route("/broken", get(broken));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}
