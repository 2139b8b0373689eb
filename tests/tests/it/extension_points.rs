//! Extractors, checks, classifiers, refusal pages, events, hand-made entries and clients.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::routing::get;
use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{Layer, ServiceExt};
use tower_sentinel::{
    BreakerState, Check, Event, Loader, ManualClock, Reason, Refusal, RequestView, Rules,
    SentinelLayer,
};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

#[tokio::test]
async fn extractors_name_resources_and_origins_for_all_routes_or_some() {
    let rules = "rule = [{ resource = 'export', window = { rate = '1/min' } }, { resource = '/rpc', origin = 'bot', window = { rate = '0/s' } }]";
    let builder = SentinelLayer::builder()
        .resource(|_| Some("/any".into()))
        .resource_for("POST /rpc", |request| request.header("op").map(Into::into))
        .unwrap();
    let layer = builder
        .origin_for("/rpc", |request| request.header("who").map(Into::into))
        .unwrap()
        .build(Rules::from_toml(rules).unwrap());
    let app = anything().layer(layer.clone());
    for (target, name, value, expected) in [
        ("POST /rpc", "op", "export", 200),
        ("POST /rpc", "op", "export", 429),
        ("/rpc", "op", "export", 200),
        ("/rpc", "who", "bot", 429),
    ] {
        assert_eq!(status(&app, request(target).header(name, value)).await, expected);
    }
    assert_eq!(
        layer.handle().stats().resources.iter().map(|it| &*it.name).collect::<Vec<_>>(),
        ["GET /any", "export"]
    );
    assert!(
        SentinelLayer::builder()
            .resource_for("/users/:id", |_| None)
            .err()
            .unwrap()
            .to_string()
            .contains("{id}")
    );
}

#[tokio::test]
async fn custom_keys_and_costs_are_registered_before_loading() {
    let text = "rule = [{ resource = '*', key = 'custom:user', cost = 'custom:items', window = { rate = '10/min' } }]";
    let loader = Loader::new()
        .key("user", |request| request.header("user").map(Into::into))
        .cost("items", |request| request.path().len() as u32);
    let layer = SentinelLayer::new(loader.toml(text).unwrap());
    let app = anything().layer(layer.clone());
    for (user, path, expected) in
        [("a", "/12345", 200), ("a", "/12345", 429), ("a", "/123", 200), ("b", "/12345", 200)]
    {
        assert_eq!(status(&app, request(path).header("user", user)).await, expected);
    }
    assert!(Rules::from_toml(text).is_err());
    assert!(
        layer
            .handle()
            .loader()
            .toml(&text.replace(":user", ":usr"))
            .unwrap_err()
            .to_string()
            .contains("did you mean `user`")
    );
}

#[tokio::test]
async fn a_custom_check_shares_the_all_or_nothing_decision() {
    struct Plan(Arc<AtomicUsize>);
    impl Check for Plan {
        fn check(&self, request: RequestView<'_>) -> Result<(), Refusal> {
            if request.path() == "/premium" {
                Err(Refusal::by_check("plan", Some(ms(5000))))
            } else {
                Ok(())
            }
        }

        fn admitted(&self, _: RequestView<'_>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let (admitted, rules) = (
        Arc::default(),
        Rules::from_toml("rule = [{ resource = '*', window = { rate = '2/min' } }]").unwrap(),
    );
    let app = anything().layer(
        SentinelLayer::builder()
            .clock(ManualClock::new())
            .check(Plan(Arc::clone(&admitted)))
            .build(rules),
    );
    assert_eq!(call(&app, request("/premium")).await.headers()["retry-after"], "5");
    assert_eq!(statuses(&app, ["/premium", "/", "/", "/"]).await, [429, 200, 200, 429]);
    assert_eq!(call(&app, request("/premium")).await.headers()["retry-after"], "60");
    assert_eq!(admitted.load(SeqCst), 2);
}

#[tokio::test]
async fn a_classifier_decides_what_fails_and_an_open_breaker_can_have_a_fallback() {
    let layer = SentinelLayer::builder()
        .classifier(|status: StatusCode, _: &HeaderMap| status == StatusCode::CONFLICT)
        .refusal(|refusal, request, response| {
            if refusal.reason() == Reason::Breaker {
                (*response.status_mut(), *response.body_mut()) =
                    (StatusCode::OK, format!("cached {}", request.path()).into());
            }
        })
        .build(
            Rules::from_toml(
                "rule = [{ resource = '*', breaker = { max_errors = 0, min_requests = 1 } }]",
            )
            .unwrap(),
        );
    let app = anything()
        .route("/500", get(async || StatusCode::INTERNAL_SERVER_ERROR))
        .route("/409", get(async || StatusCode::CONFLICT))
        .layer(layer);
    assert_eq!(statuses(&app, ["/500", "/500", "/409"]).await, [500, 500, 409]);
    assert_eq!(call(&app, request("/a")).await.body(), "cached /a");
}

#[tokio::test]
async fn a_chain_rule_applies_only_to_entries_made_through_its_route() {
    let (layer, _) = frozen(
        "rule = [{ resource = 'db', via = '/checkout', window = { rate = '1/min' } }, { resource = '*', window = { rate = '5/min' } }]",
    );
    let sentinel = layer.handle();
    let query = get(async move || {
        tokio::task::yield_now().await;
        sentinel.enter("db").await.map_or(StatusCode::CONFLICT, |_| StatusCode::OK)
    });
    let app =
        anything().route("/checkout", query.clone()).route("/browse", query).layer(layer.clone());
    assert_eq!(
        statuses(&app, ["/browse", "/checkout", "/checkout", "/browse", "/"]).await,
        [200, 200, 409, 200, 200]
    );
    assert!(layer.handle().enter("db").await.is_ok());
}

#[tokio::test]
async fn hand_made_entries_wait_have_keys_and_report_their_outcome() {
    let (layer, clock) = frozen(
        "rule = [{ resource = 'mail', key = 'arg:0', queue = { rate = '1/s', max_wait = '5s' } }, { resource = 'db', breaker = { max_errors = 1, min_requests = 1 } }]",
    );
    let sentinel = layer.handle();
    assert!(
        sentinel.enter("mail").arg("a").cost(2).await.is_ok()
            && sentinel.enter("mail").arg("b").await.is_ok()
    );
    assert_eq!(
        sentinel.enter("mail").arg("a").timeout(ms(1999)).await.unwrap_err().reason(),
        Reason::Deadline
    );
    let mut waiting = sentinel.enter("mail").arg("a");
    assert!((&mut waiting).now_or_never().is_none());
    clock.advance(ms(2000));
    assert!(waiting.await.is_ok());

    sentinel.enter("db").await.unwrap().fail();
    assert!(
        sentinel
            .enter("db")
            .await
            .unwrap()
            .run(std::future::pending::<Result<(), ()>>())
            .now_or_never()
            .is_none()
    );
    assert_eq!(
        sentinel.enter("db").await.unwrap().run(async { Err::<(), _>("lost") }).await,
        Err("lost")
    );
    let stats = sentinel.stats();
    let total = stats.resource("db").unwrap().total;
    assert_eq!(
        (total.failed, total.cancelled, stats.rules[1].breaker),
        (2, 1, Some(BreakerState::Open))
    );
}

#[tokio::test]
async fn a_client_is_limited_by_host_and_not_by_inbound_rules() {
    let site = Site::serve(anything(), false).await;
    let (layer, _) = frozen(
        "rule = [{ resource = { host = '127.0.0.1', path = '/items/{id}' }, window = { rate = '1/min' } }, { resource = '*', window = { rate = '0/s' } }]",
    );
    let client = layer.outbound().layer(Client::builder(TokioExecutor::new()).build_http());
    for (path, expected) in [("/items/1", 200), ("/items/2", 429), ("/other", 200)] {
        let request =
            request(&format!("http://{}{path}", site.address)).body(Body::empty()).unwrap();
        assert_eq!(client.clone().oneshot(request).await.unwrap().status(), expected);
    }
    assert_eq!(
        layer.handle().stats().resources.iter().map(|it| &*it.name).collect::<Vec<_>>(),
        ["127.0.0.1", "GET 127.0.0.1/items/{id}"]
    );
}

#[tokio::test]
async fn listeners_hear_every_refusal_and_the_log_only_a_few() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            // Other tests log here too, and one of them measures its memory.
            if String::from_utf8_lossy(bytes).contains("flooded") {
                self.0.lock().unwrap().extend(bytes);
            }
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (log, heard) = (Log::default(), Arc::new(AtomicUsize::new(0)));
    let writer = log.clone();
    // For all threads: tracing caches, for everyone, whether the first caller had a subscriber.
    tracing::subscriber::set_global_default(
        tracing_subscriber::fmt().with_writer(move || writer.clone()).finish(),
    )
    .unwrap();
    let (layer, clock) = frozen(
        "rule = [{ name = 'flooded', resource = { regex = 'x.*' }, window = { rate = '0/s' } }, { name = 'flooded by ip', resource = '*', key = 'ip', window = { rate = '1/s' } }]",
    );
    let (sentinel, counter) = (layer.handle(), Arc::clone(&heard));
    sentinel.subscribe(move |event| {
        _ = counter.fetch_add(matches!(event, Event::Refused { .. }).into(), SeqCst)
    });
    for _ in 0..3000 {
        assert!(sentinel.enter("x\nforged line").await.is_err());
        clock.advance(ms(1));
    }
    assert_eq!(statuses(&anything().layer(layer), ["/", "/"]).await, [500, 500]);

    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!((heard.load(SeqCst), lines.len()), (3002, 5), "{lines:?}");
    assert!(
        lines[0].contains(r"x\nforged line")
            && lines[3].contains("ERROR")
            && lines[3].contains("into_make_service_with_connect_info")
    );
}
