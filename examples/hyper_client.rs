//! Paces calls to a downstream, and stops making them while it fails. Give it a URL on 127.0.0.1.

use bytes::Bytes;
use http::Request;
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt};
use tower_sentinel::{Refusal, Rules, SentinelLayer};

const RULES: &str = r#"
[[rule]]
resource = { host = "127.0.0.1" }
queue = { rate = "10/s", max_wait = "1s" }

[[rule]]
name = "downstream"
resource = { host = "127.0.0.1" }
breaker = { max_error_ratio = 0.5 }
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url =
        std::env::args().nth(1).unwrap_or_else(|| "http://127.0.0.1:3000/pay/broken".to_owned());
    let layer = SentinelLayer::new(Rules::from_toml(RULES)?);
    let client = layer.outbound().layer(Client::builder(TokioExecutor::new()).build_http());

    for _ in 0..7 {
        let response =
            client.clone().oneshot(Request::get(&url).body(Empty::<Bytes>::new())?).await?;
        match response.extensions().get::<Refusal>() {
            Some(refusal) => println!("not sent: {refusal}"),
            None => println!("sent: {}", response.status()),
        }
    }
    Ok(())
}
