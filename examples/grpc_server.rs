//! A tonic server with a limit on a unary method and a cap on a streaming one. It serves gRPC's
//! health service, whose code is already generated.

use tonic::transport::{Server, server::TcpIncoming};
use tower_sentinel::{Rules, SentinelLayer};

const RULES: &str = r#"
[[rule]]
resource = "/grpc.health.v1.Health/Check"
key = "ip"
window = { rate = "3/min" }

[[rule]]
resource = "/grpc.health.v1.Health/Watch"
concurrency = { limit = 1 }
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = std::env::var("PORT").map_or(Ok(50051), |port| port.parse())?;
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], port).into())?;
    println!("listening at http://{}", incoming.local_addr()?);

    let (_reporter, health) = tonic_health::server::health_reporter();
    let layer = SentinelLayer::new(Rules::from_toml(RULES)?);
    Server::builder().layer(layer).add_service(health).serve_with_incoming(incoming).await?;
    Ok(())
}
