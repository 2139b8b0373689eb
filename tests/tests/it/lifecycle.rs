//! Waits, permits and failures, from a request's arrival to its body's end.

use std::convert::Infallible;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::get;
use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};
use tower_sentinel::{BreakerState, Clock, Deadline, Rules, SentinelLayer};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

fn app() -> Router {
    let endless = || stream::once(async { Ok::<_, Infallible>("first") }).chain(stream::pending());
    anything()
        .route("/hang", get(pending::<()>))
        .route("/panic", get(async || None::<u8>.as_slice()[0].to_string()))
        .route("/stream", get(async move || Body::from_stream(endless())))
        .route(
            "/broken-body",
            get(async || Body::from_stream(stream::iter([Ok("first"), Err("lost")]))),
        )
        .route(
            "/status/{code}",
            get(async |Path(code): Path<u16>| StatusCode::from_u16(code).unwrap()),
        )
}

fn in_flight(layer: &SentinelLayer) -> u64 {
    layer.handle().stats().resources.iter().map(|resource| resource.in_flight).sum()
}

fn empty(path: &str) -> Request<Body> {
    request(path).body(Body::empty()).unwrap()
}

struct TokioClock(Instant);

impl Clock for TokioClock {
    fn now(&self) -> std::time::Duration {
        self.0.elapsed()
    }
}

#[tokio::test(start_paused = true)]
async fn queued_requests_reach_the_handler_in_order_and_on_time_and_dropped_ones_leave_no_gap() {
    let (start, handled) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let rules =
        Rules::from_toml("rule = [{ resource = '*', queue = { rate = '3/s', max_wait = '20s' } }]")
            .unwrap();
    let mut service = SentinelLayer::builder().clock(TokioClock(start)).build(rules).layer(
        tower::service_fn(|request: Request<usize>| {
            handled.lock().unwrap().push((*request.body(), start.elapsed().as_millis()));
            async { Ok::<_, Infallible>(Response::new(Body::empty())) }
        }),
    );
    let mut calls: Vec<_> = (0..5).map(|number| service.call(Request::new(number))).collect();
    calls.remove(2);
    let hurried =
        Request::builder().extension(Deadline((start + ms(1000)).into_std())).body(9).unwrap();
    assert_eq!(service.call(hurried).now_or_never().unwrap().unwrap().status(), 429);
    join_all(calls).await;
    assert_eq!(*handled.lock().unwrap(), [(0, 0), (1, 334), (3, 667), (4, 1000)]);
}

#[tokio::test]
async fn a_queue_on_one_route_holds_up_no_other_on_one_thread() {
    let (layer, clock) =
        frozen("rule = [{ resource = '/slow', queue = { rate = '1/s', max_wait = '20s' } }]");
    let site = Site::serve(app().layer(layer.clone()), false).await;
    let queued: Vec<_> = (0..11).map(|_| tokio::spawn(site.start(request("/slow"), ""))).collect();
    until("ten wait", async || layer.handle().stats().rules[0].waiting == 10).await;
    assert_eq!(site.status("/fast").await, 200);
    clock.advance(ms(10_000));
    assert!(
        join_all(queued)
            .await
            .into_iter()
            .all(|response| response.unwrap().unwrap().status() == 200)
    );
}

#[tokio::test]
async fn permits_are_freed_when_futures_are_dropped_at_any_stage_or_panic() {
    let (layer, _) = frozen(
        "rule = [{ resource = '*', concurrency = { limit = 2 } }, { resource = '/queued', queue = { rate = '1/s', max_wait = '9s' } }]",
    );
    let mut service = layer.layer(app());
    for _ in 0..3 {
        let unpolled = service.call(empty("/"));
        assert_eq!(in_flight(&layer), 1);
        drop(unpolled);
        assert!(service.call(empty("/hang")).now_or_never().is_none());
        service.call(empty("/queued")).now_or_never();
        assert!(AssertUnwindSafe(service.call(empty("/panic"))).catch_unwind().await.is_err());
        assert_eq!((in_flight(&layer), layer.handle().stats().rules[1].waiting), (0, 0));
    }
    assert_eq!(layer.handle().stats().resource("(other)").unwrap().total.failed, 3);
}

#[tokio::test]
async fn a_permit_lasts_through_the_body_blocks_no_connection_and_goes_with_the_client() {
    for http2 in [false, true] {
        let (layer, clock) =
            frozen("rule = [{ resource = '/stream', concurrency = { limit = 1 } }]");
        let site = Site::serve(app().layer(layer.clone()), http2).await;
        let mut streaming = site.start(request("/stream"), "").await.unwrap();
        streaming.frame().await.unwrap().unwrap();
        clock.advance(ms(1000));
        assert_eq!((site.status("/stream").await, site.status("/fast").await), (429, 200));
        let hanging = tokio::spawn(site.start(request("/hang"), ""));
        until("both are in flight", async || in_flight(&layer) == 2).await;
        hanging.abort();
        drop(streaming);
        until("both are released", async || in_flight(&layer) == 0).await;
        assert_eq!(
            layer.handle().stats().resources.iter().map(|it| it.total.cancelled).sum::<u64>(),
            2
        );
    }
}

const BREAKER: &str =
    "rule = [{ resource = '*', breaker = { max_error_ratio = 0.5, min_requests = 10 } }]";

#[tokio::test]
async fn only_the_services_own_faults_open_a_breaker() {
    let cases = [
        ("/status/500", true),
        ("/broken-body", true),
        ("/panic", true),
        ("/status/404", false),
        ("/hang", false),
        ("/stream", false),
        ("/inner", false),
    ];
    for (path, opens) in cases {
        let (layer, _) = frozen(BREAKER);
        let app = app()
            .layer(
                frozen("rule = [{ resource = '/inner', window = { rate = '0/s' }, status = 503 }]")
                    .0,
            )
            .layer(layer);
        for _ in 0..if opens { 10 } else { 100 } {
            AssertUnwindSafe(async { start(&app, request(path)).await.collect().await })
                .catch_unwind()
                .now_or_never();
        }
        assert_eq!(status(&app, request("/")).await, if opens { 503 } else { 200 }, "{path}");
    }
}

#[tokio::test]
async fn the_inner_error_passes_through_and_is_a_failure() {
    let (layer, _) = frozen(BREAKER);
    let service =
        layer.layer(tower::service_fn(async |_: Request<Body>| Err::<Response<Body>, _>("down")));
    for _ in 0..10 {
        assert_eq!(service.clone().oneshot(empty("/")).await.unwrap_err(), "down");
    }
    assert_eq!(layer.handle().stats().rules[0].breaker, Some(BreakerState::Open));
}

#[tokio::test]
async fn a_download_has_succeeded_once_its_last_byte_is_out_and_not_before() {
    let folder = tempfile::tempdir().unwrap();
    for (name, size) in [("empty", 0), ("small", 10), ("large", 300_000), ("huge", 64 << 20)] {
        std::fs::File::create(folder.path().join(name)).unwrap().set_len(size).unwrap();
    }
    for (rules, http2) in [("rule = []", false), ("rule = []", true), (BREAKER, false)] {
        let (layer, _) = frozen(rules);
        let files = Router::new().fallback_service(tower_http::services::ServeDir::new(&folder));
        let site = Site::serve(files.layer(layer.clone()), http2).await;
        for target in ["/empty", "/small", "/large", "HEAD /large", "/missing"] {
            site.status(target).await;
        }
        site.send(request("/large").header("range", "bytes=5-99"), "").await;
        drop(site.start(request("/huge"), "").await);
        until("all have ended", async || in_flight(&layer) == 0).await;
        let total = layer.handle().stats().resources[0].total;
        assert_eq!((total.succeeded, total.cancelled), (6, 1), "{rules} {http2}");
    }
}

#[tokio::test]
async fn an_inner_service_that_is_not_ready_is_waited_for() {
    let (layer, _) = frozen("rule = []");
    let mut service = layer.layer(tower::limit::ConcurrencyLimit::new(app(), 1));
    let holder = service.call(empty("/hang"));
    let waiters = [0, 1].map(|_| tokio::spawn(service.call(empty("/"))));
    tokio::task::yield_now().await;
    assert!(!waiters[0].is_finished());
    drop(holder);
    assert!(
        join_all(waiters)
            .await
            .into_iter()
            .all(|response| response.unwrap().unwrap().status() == 200)
    );
}

#[test]
fn a_request_that_passes_allocates_nothing() {
    let rules = [
        "window = { rate = '1000000/s' }",
        "key = 'route'\nbucket = { rate = '1000000/s', warm_up = { over = '1s' } }",
        "key = ['ip', 'header:x-key', 'path:id']\nbucket = { rate = '1/h', burst = 9999 }",
        "concurrency = { limit = 1 }",
        "queue = { rate = '1/s', max_wait = '0s', overflow = 'pass' }",
        "access = { deny = ['10.0.0.0/8'] }",
        "breaker = { max_errors = 1 }",
    ];
    let rules = rules.map(|fields| format!("[[rule]]\nresource = '/users/{{id}}'\n{fields}\n"));
    for text in rules.iter().chain([&rules.concat()]) {
        let (layer, _) = frozen(text);
        let mut service = layer.layer(tower::service_fn(async |_| {
            Ok::<_, Infallible>(Response::new(http_body_util::Full::new(
                bytes::Bytes::from_static(b"ok"),
            )))
        }));
        let new = |_| {
            request("/users/7")
                .header("x-key", "k")
                .extension(std::net::SocketAddr::from(([192, 0, 2, 1], 1)))
                .body(())
                .unwrap()
        };
        let mut serve = |request| {
            let mut response = service.call(request).now_or_never().unwrap().unwrap();
            assert!(response.status() == 200 && response.frame().now_or_never().is_some());
        };
        (0..3).map(new).for_each(&mut serve);
        let requests: Vec<_> = (0..1000).map(new).collect();
        assert_eq!(
            allocation_counter::measure(|| requests.into_iter().for_each(serve)).count_total,
            0,
            "{text}"
        );
    }
}

#[test]
fn a_request_that_waits_for_its_handler_is_timed_even_on_a_very_busy_thread() {
    let (layer, clock) = frozen("rule = []");
    let mut service = layer.layer(tower::service_fn(async |request: Request<bool>| {
        if request.into_body() {
            tokio::task::yield_now().await;
        }
        Ok::<_, Infallible>(Response::new(Body::empty()))
    }));
    for _ in 0..2000 {
        service.call(Request::new(false)).now_or_never().unwrap().unwrap();
    }
    let mut slow = Box::pin(service.call(Request::new(true)));
    assert!(slow.as_mut().now_or_never().is_none());
    clock.advance(ms(5000));
    slow.now_or_never().unwrap().unwrap();
    assert_eq!(layer.handle().stats().resources[0].mean_latency, Some(ms(5000)));
}

#[test]
fn a_hundred_thousand_queued_requests_hold_bounded_memory_and_give_it_back() {
    let (layer, _) =
        frozen("rule = [{ resource = '*', queue = { rate = '1000/s', max_wait = '1h' } }]");
    let mut service = layer.layer(tower::service_fn(async |_: Request<()>| {
        Ok::<_, Infallible>(Response::new(Body::empty()))
    }));
    let memory = allocation_counter::measure(|| {
        let queued: Vec<_> = (0..100_001).map(|_| service.call(Request::new(()))).collect();
        assert_eq!(layer.handle().stats().rules[0].waiting, 100_000);
        assert_eq!(service.call(Request::new(())).now_or_never().unwrap().unwrap().status(), 429);
        drop(queued);
    });
    assert!(memory.bytes_max < 700 * 100_000 && memory.bytes_current < 100_000, "{memory:?}");
}
