//! What opens a breaker in a real stack: timeouts, late failures, and hand-made entries.

use std::future::pending;
use std::sync::Arc;

use axum::body::Body;
use axum::routing::get;
use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::Notify;
use tower_http::timeout::TimeoutLayer;
use tower_sentinel::BreakerState::{self, Closed, HalfOpen, Open};
use tower_sentinel::{Clock, Rules, Sentinel, SentinelLayer};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

fn state(sentinel: &Sentinel) -> BreakerState {
    sentinel.stats().rules[0].breaker.unwrap()
}

fn on(resource: &str) -> String {
    format!(
        "rule = [{{ resource = '{resource}', breaker = {{ max_error_ratio = 0.5, open_for = '5s' }} }}]"
    )
}

struct TokioClock(tokio::time::Instant);

impl Clock for TokioClock {
    fn now(&self) -> std::time::Duration {
        self.0.elapsed()
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_hangs_under_a_timeout_layer_opens_it_and_a_hasty_timeout_does_not() {
    for (timeout, is_outside, expected) in
        [(100, true, Open), (100, false, Open), (10, true, Closed)]
    {
        let clock = TokioClock(tokio::time::Instant::now());
        let layer =
            SentinelLayer::builder().clock(clock).build(Rules::from_toml(&on("*")).unwrap());
        let timeout = TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, ms(timeout));
        let handler = async |mood: axum::extract::Path<String>| match mood.as_str() {
            "hang" => pending().await,
            _ => tokio::time::sleep(ms(5)).await,
        };
        let app = anything().route("/{mood}", get(handler));
        let app = match is_outside {
            true => app.layer(layer.clone()).layer(timeout),
            false => app.layer(timeout).layer(layer.clone()),
        };
        assert_eq!(statuses(&app, ["/quick"; 5]).await, [200; 5]);
        assert_eq!(join_all((0..20).map(|_| status(&app, request("/hang")))).await, [408; 20]);
        assert_eq!(state(&layer.handle()), expected);
    }
}

#[tokio::test]
async fn a_body_of_known_length_that_fails_late_opens_it_from_then() {
    let (layer, clock) = frozen(
        "rule = [{ resource = '*', breaker = { max_errors = 0, min_requests = 1, open_for = '5s' } }]",
    );
    let cut = Arc::new(Notify::new());
    let when_cut = Arc::clone(&cut);
    let download = async move || {
        let lost = async move { when_cut.notified().map(|()| Err("lost")).await };
        (
            [("content-length", "10")],
            Body::from_stream(stream::iter([Ok("first")]).chain(stream::once(lost))),
        )
    };
    let upstream = Site::serve(anything().route("/", get(download)), false).await;
    // Through a proxy, so that the body knows its length too.
    let proxy = async move || upstream.start(request("/"), "").await.unwrap();
    let site = Site::serve(anything().route("/", get(proxy)).layer(layer.clone()), false).await;

    let mut body = site.start(request("/"), "").await.unwrap().into_body();
    body.frame().await.unwrap().unwrap();
    clock.advance(ms(6000));
    cut.notify_one();
    assert!(body.collect().await.is_err());
    assert_eq!(state(&layer.handle()), Open);
}

#[tokio::test]
async fn a_hand_made_probe_that_hangs_and_is_dropped_decides_nothing() {
    let (layer, clock) = frozen(&on("db"));
    let sentinel = layer.handle();
    for _ in 0..5 {
        sentinel.enter("db").await.unwrap().fail();
    }
    clock.advance(ms(5000));
    let plain = sentinel.enter("db").await.unwrap();
    clock.advance(ms(100));
    drop(plain);
    let running = sentinel.enter("db").await.unwrap().run(pending::<Result<(), ()>>());
    clock.advance(ms(3000));
    drop(running);
    assert_eq!(state(&sentinel), HalfOpen);

    let slow = sentinel.enter("db").await.unwrap();
    clock.advance(ms(3000));
    slow.succeed();
    assert_eq!(state(&sentinel), Closed);
}

#[tokio::test]
async fn a_500_inside_an_ok_can_be_judged_a_failure() {
    let site =
        Site::serve(anything().route("/", get(async || StatusCode::BAD_GATEWAY)), false).await;
    let sentinel = frozen(&on("partner")).0.handle();
    for _ in 0..5 {
        let entry = sentinel.enter("partner").await.unwrap();
        let is_failure = |reply: &Option<http::Response<Body>>| {
            reply.as_ref().is_none_or(|it| it.status().is_server_error())
        };
        assert!(entry.run_and_judge(site.start(request("/"), ""), is_failure).await.is_some());
    }
    assert_eq!(state(&sentinel), Open);
}
