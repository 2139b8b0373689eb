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
            "hang" => std::future::pending().await,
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
async fn a_method_gets_its_name_once_the_server_has_answered_it_with_ok() {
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
        (stats.rules[0].breaker, stats.resource("health").unwrap().total.refused),
        (Some(BreakerState::Open), 1)
    );
}

#[tokio::test]
async fn methods_invented_behind_an_interceptor_get_no_name_and_no_budget_of_others() {
    let (layer, _) =
        frozen("rule = [{ resource = '*', key = 'route', window = { rate = '400/min' } }]");
    let authenticate = tonic::service::InterceptorLayer::new(|request: Request<()>| {
        let is_known = request.metadata().contains_key("token");
        if is_known { Ok(request) } else { Err(Status::unauthenticated("who?")) }
    });
    let (listener, address) = listen().await;
    let server = Server::builder()
        .layer(layer.clone())
        .layer(authenticate)
        .add_service(HealthServer::new(Scripted));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await;
    let mut client = HealthClient::with_interceptor(channel.unwrap(), |mut request: Request<()>| {
        request.metadata_mut().insert("token", "t".parse().unwrap());
        Ok(request)
    });
    client.check(about("")).await.unwrap();

    let site = Site::at(address, true);
    for number in 0..500 {
        let reply = site.send(raw(&format!("/no.Such/Thing{number}")), "").await;
        assert_eq!(reply.headers()["grpc-status"], if number < 399 { "16" } else { "8" });
    }
    client.check(about("")).await.unwrap();
    let names: Vec<_> =
        layer.handle().stats().resources.iter().map(|it| it.name.to_string()).collect();
    assert_eq!(names, ["(other)".to_owned(), format!("POST {CHECK}")]);
}

#[tokio::test]
async fn calls_that_the_servers_timeout_drops_open_a_breaker_and_short_deadlines_do_not() {
    let (layer, clock) = frozen("rule = [{ resource = '*', breaker = { max_error_ratio = 0.5 } }]");
    let (listener, address) = listen().await;
    let server = Server::builder()
        .timeout(ms(1000))
        .layer(layer.clone())
        .add_service(HealthServer::new(Scripted));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let (site, sentinel) = (Site::at(address, true), layer.handle());
    let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await;
    let client = HealthClient::new(channel.unwrap());
    client.clone().check(about("")).await.unwrap();

    for _ in 0..20 {
        site.send(raw(CHECK).header("grpc-timeout", "1m"), "\0\0\0\0\x06\n\x04hang").await;
    }
    let cancelled = || sentinel.stats().resources.iter().map(|it| it.total.cancelled).sum::<u64>();
    assert_eq!((cancelled(), sentinel.stats().rules[0].breaker), (20, Some(BreakerState::Closed)));

    let hang = |mut client: HealthClient<Channel>| {
        tokio::spawn(async move { client.check(about("hang")).await })
    };
    let calls = [0; 20].map(|_| hang(client.clone()));
    until("the breaker opens", async || {
        clock.advance(ms(if sentinel.stats().resources.iter().any(|it| it.in_flight > 0) {
            50
        } else {
            0
        }));
        sentinel.stats().rules[0].breaker == Some(BreakerState::Open)
    })
    .await;
    assert!(futures_util::future::join_all(calls).await.into_iter().all(|it| it.unwrap().is_err()));
}

#[tokio::test]
async fn grpc_web_gets_its_reply_on_either_side_of_its_layer() {
    for is_outside in [true, false] {
        let (ours, _) = frozen("rule = [{ resource = '*', window = { rate = '0/s' } }]");
        let ((listener, address), web) = (listen().await, tonic_web::GrpcWebLayer::new());
        let (server, incoming) =
            (Server::builder().accept_http1(true), TcpIncoming::from(listener));
        let health = HealthServer::new(Scripted);
        if is_outside {
            tokio::spawn(
                server.layer(ours).layer(web).add_service(health).serve_with_incoming(incoming),
            );
        } else {
            tokio::spawn(
                server.layer(web).layer(ours).add_service(health).serve_with_incoming(incoming),
            );
        }
        let call = request(&format!("POST {CHECK}")).header("content-type", "application/grpc-web");
        let reply = Site::at(address, false).send(call, "\0\0\0\0\0").await;
        assert_eq!(
            (reply.status().as_u16(), reply.headers()["grpc-status"].as_bytes()),
            (200, &b"8"[..])
        );
    }
}

#[tokio::test]
async fn a_channel_that_names_no_host_fails_under_host_rules_and_gives_the_fix() {
    let (layer, _) =
        frozen("rule = [{ resource = { host = 'health' }, window = { rate = '9/s' } }]");
    let channel = serve(&frozen("rule = []").0).await.0;
    let error =
        HealthClient::new(layer.outbound().layer(channel)).check(about("")).await.unwrap_err();
    assert!(error.code() == Code::Internal && error.message().contains("outbound_to"), "{error}");
}

#[tokio::test]
async fn count_if_reads_a_grpc_status_as_its_http_counterpart() {
    let (layer, _) =
        frozen("rule = [{ resource = '*', window = { rate = '2/h' }, count_if = [404] }]");
    let (mut client, mut codes) = (HealthClient::new(serve(&layer).await.0), Vec::new());
    for service in ["", "missing", "broken", "", "missing", ""] {
        codes.push(client.check(about(service)).await.map_or_else(|it| it.code(), |_| Code::Ok));
    }
    use Code::{Internal, NotFound, Ok, ResourceExhausted};
    assert_eq!(codes, [Ok, NotFound, Internal, Ok, NotFound, ResourceExhausted]);
}
