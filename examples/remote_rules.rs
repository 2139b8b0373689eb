//! Follows rules that a config server holds. Give it their URL, such as Consul's
//! `http://127.0.0.1:8500/v1/kv/shop/sentinel.toml?raw` or Nacos's
//! `http://127.0.0.1:8848/nacos/v1/cs/configs?dataId=sentinel.toml&group=DEFAULT_GROUP`.

use std::net::SocketAddr;
use std::time::Duration;

use axum::{Router, routing::get};
use tower_sentinel::{Loader, RuleSource, Rules, RulesError, SentinelLayer};

struct ConfigServer {
    url: String,
}

impl RuleSource for ConfigServer {
    fn poll(&mut self, loader: &Loader) -> Result<Option<Rules>, RulesError> {
        let request =
            ureq::get(&self.url).config().timeout_global(Some(Duration::from_secs(5))).build();
        let text = request
            .call()
            .and_then(|mut response| response.body_mut().read_to_string())
            .map_err(RulesError::new)?;
        loader.toml(&text).map(Some)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let url = std::env::args().nth(1).ok_or("give the URL of the rules")?;

    let layer = SentinelLayer::new(Rules::default());
    // Waits for the first rules, so that a config server that is down stops the start.
    layer.handle().follow(ConfigServer { url })?.await?;
    let app = Router::new().route("/", get(async || "hello\n")).layer(layer);

    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening at http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
