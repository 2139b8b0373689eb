use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use http::{Request, Response, request::Builder};
use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::ServiceExt;

/// A request for `"/path"` or `"METHOD /path"`.
pub fn request(target: &str) -> Builder {
    let (method, uri) = target.split_once(' ').unwrap_or(("GET", target));
    Request::builder().method(method).uri(uri)
}

/// Calls the app directly, and leaves the body unread.
pub async fn start(app: &Router, request: Builder) -> Response<Body> {
    app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
}

pub async fn read(response: Response<Body>) -> Response<String> {
    let (head, body) = response.into_parts();
    Response::from_parts(
        head,
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
    )
}

pub async fn call(app: &Router, request: Builder) -> Response<String> {
    read(start(app, request).await).await
}

pub async fn status(app: &Router, request: Builder) -> u16 {
    start(app, request).await.status().as_u16()
}

pub async fn statuses<const N: usize>(app: &Router, targets: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (slot, target) in statuses.iter_mut().zip(targets) {
        *slot = status(app, request(target)).await;
    }
    statuses
}

/// An app that answers 200 to everything.
pub fn anything() -> Router {
    Router::new().fallback(async || "ok")
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A real client of one server.
#[derive(Clone)]
pub struct Site {
    pub address: SocketAddr,
    client: Client<HttpConnector, Body>,
}

impl Site {
    pub fn at(address: SocketAddr, http2: bool) -> Self {
        Self {
            address,
            client: Client::builder(TokioExecutor::new()).http2_only(http2).build_http(),
        }
    }

    pub async fn serve(app: Router, http2: bool) -> Self {
        let (listener, address) = listen().await;
        tokio::spawn(
            axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
                .into_future(),
        );
        Self::at(address, http2)
    }

    pub fn start(
        &self,
        request: Builder,
        body: &str,
    ) -> impl Future<Output = Option<Response<Body>>> + use<> {
        let uri = format!("http://{}{}", self.address, request.uri_ref().unwrap());
        let response = self.client.request(request.uri(uri).body(body.to_owned().into()).unwrap());
        async { Some(response.await.ok()?.map(Body::new)) }
    }

    pub async fn send(&self, request: Builder, body: &str) -> Response<String> {
        read(self.start(request, body).await.unwrap()).await
    }

    pub async fn status(&self, target: &str) -> u16 {
        self.send(request(target), "").await.status().as_u16()
    }
}
