//! A tonic client that keeps within its own allowance. Run `grpc_server` first.

use tonic::transport::Endpoint;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::Layer;
use tower_sentinel::{Rules, SentinelLayer};

const RULES: &str = r#"
[[rule]]
resource = { host = "health", path = "/grpc.health.v1.Health/*" }
window = { rate = "2/min" }
message = "held back by the client"
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "http://127.0.0.1:50051".to_owned());
    let channel = Endpoint::from_shared(url)?.connect().await?;
    let layer = SentinelLayer::new(Rules::from_toml(RULES)?);
    let mut client = HealthClient::new(layer.outbound_to("health").layer(channel));

    for _ in 0..3 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(reply) => println!("{:?}", reply.into_inner().status()),
            Err(status) => println!("{:?}: {}", status.code(), status.message()),
        }
    }
    Ok(())
}
