//! WebSockets and tunnels under a concurrency limit.

use axum::Router;
use axum::body::Body;
use axum::extract::WebSocketUpgrade;
use axum::routing::any;
use futures_util::{SinkExt, StreamExt};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, connect_async};
use tower::{Layer, ServiceExt};
use tower_sentinel::SentinelLayer;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

const TWO: &str = "rule = [{ resource = '/chat', concurrency = { limit = 2 } }]";

fn chat() -> Router {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                let _ = socket.send(message).await;
            }
        })
    };
    anything().route("/chat", any(echo))
}

fn in_flight(layer: &SentinelLayer) -> u64 {
    layer.handle().stats().resources.iter().map(|resource| resource.in_flight).sum()
}

async fn assert_echoes(
    socket: &mut WebSocketStream<impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin>,
) {
    for message in [Message::text("hello"), Message::binary(vec![7; 300_000])] {
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_socket_holds_its_permit_until_it_closes() {
    let layer = layer(TWO);
    let site = Site::serve(chat().layer(layer.clone()), false).await;
    let connect =
        async || connect_async(format!("ws://{}/chat", site.address)).await.map(|it| it.0);
    assert_eq!(site.status("/chat").await, 400, "a request that is not upgraded holds nothing");
    let mut open = Vec::new();
    for _ in 0..10 {
        match connect().await {
            Ok(socket) => open.push(socket),
            Err(error) => assert!(matches!(error, Error::Http(reply) if reply.status() == 429)),
        }
    }
    assert_eq!((open.len(), in_flight(&layer)), (2, 2));
    assert_echoes(&mut open[0]).await;

    open.pop();
    until("one has closed", async || in_flight(&layer) == 1).await;
    assert_echoes(&mut connect().await.unwrap()).await;
    open.clear();
    until("all have closed", async || in_flight(&layer) == 0).await;
    let total = layer.handle().stats().resource("GET /chat").unwrap().total;
    assert_eq!((total.succeeded, total.refused), (4, 8));
}

#[tokio::test]
async fn a_socket_over_http2_holds_its_permit_too() {
    let layer = layer(TWO);
    let site = Site::serve(chat().layer(layer.clone()), true).await;
    // The client must have seen the server's settings.
    site.status("/").await;
    let (mut open, mut statuses) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let connect = request("CONNECT /chat")
            .extension(hyper::ext::Protocol::from_static("websocket"))
            .header("sec-websocket-version", "13");
        let response = site.start(connect, "").await.unwrap();
        statuses.push(response.status().as_u16());
        open.extend(hyper::upgrade::on(response).await.map(TokioIo::new));
    }
    assert_eq!(statuses, [200, 200, 429]);
    assert_echoes(&mut WebSocketStream::from_raw_socket(open.remove(0), Role::Client, None).await)
        .await;
    until("one has closed", async || in_flight(&layer) == 1).await;
}

#[tokio::test]
async fn an_outbound_socket_holds_its_permit() {
    let site = Site::serve(chat(), false).await;
    let layer =
        layer("rule = [{ resource = { host = '127.0.0.1' }, concurrency = { limit = 1 } }]");
    let client = layer.outbound().layer(Client::builder(TokioExecutor::new()).build_http());
    let connect = async || {
        let handshake = request(&format!("http://{}/chat", site.address))
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "c2l4dGVlbiBieXRlcyBvaw==");
        client.clone().oneshot(handshake.body(Body::empty()).unwrap()).await.unwrap()
    };
    let upgraded = TokioIo::new(hyper::upgrade::on(connect().await).await.unwrap());
    let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await;
    assert_echoes(&mut socket).await;
    assert_eq!(connect().await.status(), 429);
    drop(socket);
    assert_eq!(connect().await.status(), 101);
}

#[tokio::test]
async fn open_sockets_do_not_fill_the_services_max_in_flight() {
    let layer = layer(&format!("overload = {{ max_in_flight = 1 }}\n{TWO}"));
    let site = Site::serve(chat().layer(layer), false).await;
    let _open = connect_async(format!("ws://{}/chat", site.address)).await.unwrap();
    assert_eq!(site.status("/").await, 200);
}
