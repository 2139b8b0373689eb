//! A plain hyper server, for HTTP/1 and HTTP/2. Try `curl 'http://127.0.0.1:3000/users/[1-5]'`.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tower::ServiceBuilder;
use tower_sentinel::{Rules, SentinelLayer};

const RULES: &str = r#"
[http]
routes = ["/users/{id}"]  # there is no router to name the routes

[[rule]]
resource = "*"
key = ["route", "ip"]
window = { rate = "3/min" }
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let layer = SentinelLayer::new(Rules::from_toml(RULES)?);
    let port = std::env::var("PORT").map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening at http://{}", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept().await?;
        let service = ServiceBuilder::new()
            // hyper does not say who is calling, so the accept loop does.
            .map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                request
            })
            .layer(layer.clone())
            .service_fn(async |_| {
                Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello\n"))))
            });
        tokio::spawn(async move {
            Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
                .await
        });
    }
}
