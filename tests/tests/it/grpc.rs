//! tonic on both ends of a real connection.

use std::net::SocketAddr;

use axum::body::Body;
use futures_util::{StreamExt, stream, stream::BoxStream};
use http_body::Body as _;
use tonic::transport::{Channel, Endpoint, Server, server::TcpIncoming};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::Layer;
use tower_sentinel::{BreakerState, SentinelLayer};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

const CHECK: &str = "/grpc.health.v1.Health/Check";

/// Answers as the request's `service` says.
struct Scripted;

#[tonic::async_trait]
impl Health for Scripted {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match request.get_ref().service.as_str() {
            "missing" => Err(Status::not_found("no such thing")),
            "broken" => Err(Status::internal("broken")),
            _ => Ok(Response::new(HealthCheckResponse::default())),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let first = stream::iter([Ok(HealthCheckResponse::default())]);
        let breaks = stream::iter([Err(Status::internal("broke midway"))])
            .take(usize::from(request.get_ref().service == "broken"));
        Ok(Response::new(first.chain(breaks).chain(stream::pending()).boxed()))
    }
}

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

async fn serve(layer: &SentinelLayer) -> (Channel, SocketAddr) {
    let (listener, address) = listen().await;
    tokio::spawn(
        Server::builder()
            .layer(layer.clone())
            .add_service(HealthServer::new(Scripted))
            .serve_with_incoming(TcpIncoming::from(listener)),
    );
    (Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap(), address)
}

fn raw(path: &str) -> http::request::Builder {
    request(&format!("POST {path}")).header("content-type", "application/grpc")
}

#[tokio::test]
async fn a_refusal_is_a_trailers_only_reply_with_its_pushback() {
    let (layer, _) = frozen(&format!(
        "rule = [{{ resource = '{CHECK}', key = 'ip', window = {{ rate = '1/1500ms' }}, message = '100% büsy' }}, {{ resource = '/grpc.health.v1.Health/Watch', access = {{ deny = ['127.0.0.1'] }} }}]"
    ));
    let (channel, address) = serve(&layer).await;
    let mut client = HealthClient::new(channel);
    client.check(about("")).await.unwrap();
    let spent = client.check(about("")).await.unwrap_err();
    assert_eq!((spent.code(), spent.message()), (Code::ResourceExhausted, "100% büsy"));
    assert_eq!(spent.metadata().get("grpc-retry-pushback-ms").unwrap(), "1500");
    let denied = client.watch(about("")).await.unwrap_err();
    assert_eq!(
        (denied.code(), denied.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap()),
        (Code::PermissionDenied, "-1")
    );

    let reply: http::Response<Body> = Site::at(address, true).start(raw(CHECK), "").await.unwrap();
    assert!(
        reply.status() == 200
            && reply.headers()["grpc-status"] == "8"
            && reply.body().is_end_stream()
    );
}

#[tokio::test]
async fn server_faults_in_headers_or_trailers_open_a_breaker() {
    for streams in [false, true] {
        let (layer, _) =
            frozen("rule = [{ resource = '*', breaker = { max_errors = 0, min_requests = 1 } }]");
        let mut client = HealthClient::new(serve(&layer).await.0);
        assert_eq!(client.check(about("missing")).await.unwrap_err().code(), Code::NotFound);
        client.check(about("")).await.unwrap();
        if streams {
            let mut messages = client.watch(about("broken")).await.unwrap().into_inner();
            assert!(messages.message().await.unwrap().is_some());
            let end = messages.message().await.unwrap_err();
            assert_eq!((end.code(), end.message()), (Code::Internal, "broke midway"));
        } else {
            client.check(about("broken")).await.unwrap_err();
        }
        assert_eq!(client.check(about("")).await.unwrap_err().code(), Code::Unavailable);
    }
}

#[tokio::test]
async fn a_stream_holds_its_permit_until_the_client_leaves() {
    let (layer, _) = frozen("rule = [{ resource = '*', concurrency = { limit = 1 } }]");
    let mut client = HealthClient::new(serve(&layer).await.0);
    let held = client.watch(about("")).await.unwrap();
    assert_eq!(client.watch(about("")).await.unwrap_err().code(), Code::ResourceExhausted);
    drop(held);
    until("the permit is free", async || client.check(about("")).await.is_ok()).await;
}

#[tokio::test]
async fn grpc_timeout_is_the_deadline() {
    let (layer, _) =
        frozen("rule = [{ resource = '*', queue = { rate = '1/min', max_wait = '1h' } }]");
    let mut client = HealthClient::new(serve(&layer).await.0);
    client.check(about("")).await.unwrap();
    let mut hurried = Request::new(about(""));
    hurried.set_timeout(ms(59_000));
    assert_eq!(client.check(hurried).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_method_gets_its_name_once_the_server_has_answered_it() {
    let (layer, _) = frozen(
        "rule = [{ resource = '/grpc.health.v1.Health/*', breaker = { max_errors = 0, min_requests = 1 } }]",
    );
    let (channel, address) = serve(&layer).await;
    for invented in ["/grpc.health.v1.Health/Nope", "/grpc.health.v1.Health/Nope", "/no.Such/Thing"]
    {
        assert_eq!(
            Site::at(address, true).send(raw(invented), "").await.headers()["grpc-status"],
            "12"
        );
    }
    let mut client = HealthClient::new(channel);
    for _ in 0..3 {
        client.check(about("")).await.unwrap();
    }
    let names: Vec<_> = layer
        .handle()
        .stats()
        .resources
        .iter()
        .map(|it| format!("{} {}", it.name, it.total.passed))
        .collect();
    assert_eq!(
        names,
        ["(other) 1", "POST /grpc.health.v1.Health/* 3", "POST /grpc.health.v1.Health/Check 2"]
    );
}

#[tokio::test]
async fn a_channel_stops_calling_a_failing_downstream() {
    let (server, (layer, _)) = (
        frozen("rule = []").0,
        frozen(
            "rule = [{ resource = { host = 'health' }, breaker = { max_errors = 1, min_requests = 1 } }]",
        ),
    );
    let mut client = HealthClient::new(layer.outbound_to("Health").layer(serve(&server).await.0));
    for expected in [Code::Internal, Code::Internal, Code::Unavailable] {
        assert_eq!(client.check(about("broken")).await.unwrap_err().code(), expected);
    }
    assert_eq!(server.handle().stats().resources.iter().map(|it| it.total.passed).sum::<u64>(), 2);
    let stats = layer.handle().stats();
    assert_eq!(
        (
            stats.rules[0].breaker,
            stats.resource(&format!("POST health{CHECK}")).unwrap().total.refused
        ),
        (Some(BreakerState::Open), 1)
    );
}
