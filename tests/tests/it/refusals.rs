//! A refusal is right for the protocol that it goes out on.

use axum::routing::post;
use axum::{Router, body::Body};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::{Layer, ServiceExt};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

const NOTHING: &str = "rule = [{ resource = '*', window = { rate = '0/s' } }]";

#[tokio::test]
async fn a_refusal_has_no_body_where_none_is_allowed() {
    let no_content = NOTHING.replace(" }]", ", status = 204 }]");
    for (rules, target, expected) in [(NOTHING, "HEAD /", 429), (&no_content, "/", 204)] {
        let ((listener, address), around) = (listen().await, layer(rules).layer(anything()));
        let around = ServiceExt::<axum::extract::Request>::map_response(
            around,
            |response: http::Response<_>| response.map(Body::new),
        );
        let service = axum::ServiceExt::<axum::extract::Request>::into_make_service(around);
        tokio::spawn(axum::serve(listener, service).into_future());
        for http2 in [false, true] {
            let response = Site::at(address, http2).send(request(target), "").await;
            assert_eq!((response.status().as_u16(), response.body().as_str()), (expected, ""));
        }
    }
}

#[tokio::test]
async fn calling_a_plain_route_grpc_does_not_turn_its_403_into_a_200() {
    let app = ["/auth/check", "/v1.0/check", "/all/{*rest}"]
        .iter()
        .fold(anything(), |app, route| app.route(route, post(async || "ok")));
    let app = app.layer(layer("rule = [{ resource = '*', access = { allow = ['staff'] } }]"));
    let cases = [
        ("/auth/check", "application/grpc", false, 403),
        ("/auth/check", "application/grpc", true, 403),
        ("/auth/check", "application/grpc-web", false, 403),
        ("/v1.0/check", "application/grpc", true, 403),
        ("/all/a/b", "application/grpc", true, 403),
        ("/all/pkg.Service/Method", "application/grpc", true, 200),
        ("/pkg.Service/Method", "application/grpc", false, 403),
        ("/pkg.Service/Method", "application/grpcish", true, 403),
        ("/pkg.Service/Method", "application/grpc+proto", true, 200),
        ("/pkg.Service/Method", "application/grpc-web-text", false, 200),
    ];
    for (path, content_type, http2, expected) in cases {
        let call = request(&format!("POST {path}")).header("content-type", content_type);
        let response = Site::serve(app.clone(), http2).await.send(call, "").await;
        assert_eq!(response.status(), expected, "{path} {content_type} {http2}");
        assert_eq!(response.headers().contains_key("grpc-status"), expected == 200);
    }
}

#[tokio::test]
async fn a_refusal_that_leaves_a_body_unread_says_that_the_connection_closes() {
    let site = Site::serve(Router::new().layer(layer(NOTHING)), false).await;
    for (framing, closes) in [
        ("content-length: 100000", true),
        ("transfer-encoding: chunked", true),
        ("content-length: 0", false),
    ] {
        let mut stream = tokio::net::TcpStream::connect(site.address).await.unwrap();
        stream
            .write_all(format!("POST / HTTP/1.1\r\nhost: a\r\n{framing}\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
        let head = String::from_utf8(head).unwrap();
        assert_eq!(
            (head.contains("429"), head.contains("connection: close")),
            (true, closes),
            "{head}"
        );
    }
}

#[tokio::test]
async fn a_refusal_after_a_wait_has_its_headers_and_counts_its_key() {
    let (layer, clock) = frozen(
        "http = { ratelimit_headers = true }
         rule = [{ name = 'seats', resource = '*', key = 'ip', concurrency = { limit = 1 } }, { resource = '*', queue = { rate = '1/s', max_wait = '5s' } }]",
    );
    let (app, sentinel) =
        (anything().route("/hang", post(std::future::pending::<()>)), layer.handle());
    let site = Site::serve(app.layer(layer), false).await;
    let _holder = tokio::spawn(site.start(request("POST /hang"), ""));
    until("one is served", async || {
        sentinel.stats().resource("POST /hang").is_some_and(|it| it.in_flight == 1)
    })
    .await;
    let waiter = tokio::spawn(site.start(request("/"), ""));
    until("one waits", async || sentinel.stats().rules[1].waiting == 1).await;
    clock.advance(ms(1000));
    let response = waiter.await.unwrap().unwrap();
    assert_eq!(
        (response.status().as_u16(), response.headers()["ratelimit"].to_str().unwrap()),
        (429, "\"seats\";r=0")
    );
    assert_eq!(sentinel.stats().rules[0].top_keys[0].key, "127.0.0.1");
}
