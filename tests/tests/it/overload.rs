//! The probes and gates, on real runtimes. The controller's promises, such as how much it sheds, are tested
//! in virtual time, in the core.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::task::JoinSet;
use tower::{Layer, ServiceExt};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

/// Each call to `/work` blocks a worker for 2 ms or more, so on a machine of any speed this many
/// callers make a queue of at least 200 ms.
const CALLERS: usize = 200;

#[derive(Default)]
struct Traffic {
    served: AtomicU64,
    shed: AtomicU64,
    is_over: AtomicBool,
}

/// Each call is a task, as it is in a server.
async fn keep_calling(app: Router, traffic: Arc<Traffic>) {
    let call = |path| {
        let app = app.clone();
        tokio::spawn(async move { status(&app, request(path)).await })
    };
    while !traffic.is_over.load(Relaxed) {
        let (work, health) = (call("/work"), call("/health"));
        match work.await.unwrap() {
            200 => traffic.served.fetch_add(1, Relaxed),
            503 => traffic.shed.fetch_add(1, Relaxed),
            other => panic!("/work answered {other}"),
        };
        assert_eq!(health.await.unwrap(), 200, "an excluded path was shed");
    }
}

#[test]
fn a_backlog_in_the_runtime_is_shed_and_excluded_paths_are_not() {
    for mut runtime in
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
    {
        // Made outside any runtime, as a layer may be.
        let layer = layer("http = { exclude = ['/health'] }\noverload = { adaptive = true }");
        let app =
            anything().route("/work", get(async || std::thread::sleep(ms(2)))).layer(layer.clone());
        let refused = || layer.handle().stats().rule("overload: scheduler").unwrap().refused;
        runtime.worker_threads(2).enable_all().build().unwrap().block_on(async {
            let traffic = Arc::new(Traffic::default());
            let callers: JoinSet<()> =
                (0..CALLERS).map(|_| keep_calling(app.clone(), Arc::clone(&traffic))).collect();
            until("the scheduler's gate sheds", async || refused() > 0).await;

            // For as long as the backlog stands, it both sheds and serves.
            for _ in 0..10 {
                let (shed, served) = (refused(), traffic.served.load(Relaxed));
                until("it goes on shedding", async || refused() >= shed + 100).await;
                until("it goes on serving", async || traffic.served.load(Relaxed) > served).await;
            }
            traffic.is_over.store(true, Relaxed);
            callers.join_all().await;
            assert!(traffic.shed.load(Relaxed) >= refused(), "a shed call got no 503");
            until("it serves again", async || status(&app, request("/work")).await == 200).await;
        });
    }
}

#[tokio::test]
async fn an_idle_side_runtime_that_made_the_first_call_sheds_nothing() {
    let layer = layer("overload = { adaptive = true }");
    let app = anything().layer(layer.clone());
    let (outbound, inbound) = (layer.outbound().layer(anything()), app.clone());
    let call_and_idle = move || {
        let side = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let out = request("http://partner/").body(Body::empty()).unwrap();
        side.block_on(outbound.oneshot(out)).unwrap();
        side.block_on(status(&inbound, request("/")));
        side
    };
    let side = std::thread::spawn(call_and_idle).join().unwrap();

    let site = Site::serve(app, false).await;
    for is_probed in [true, false] {
        until("the side runtime is seen to stand, and then dropped", async || {
            assert_eq!(site.status("/").await, 200);
            let delay = layer.handle().stats().overload.scheduler_delay;
            delay.is_some_and(|delay| (delay > ms(1000)) == is_probed)
        })
        .await;
    }
    side.shutdown_background();
}

#[tokio::test]
async fn streams_that_never_begin_are_a_queue_and_those_that_flow_are_none() {
    for (content_type, http2) in [("text/event-stream", false), ("application/grpc", true)] {
        let (layer, clock) = frozen("overload = { adaptive = true }");
        let frames = async move |uri: http::Uri| {
            let wanted = uri.query().unwrap_or_default();
            let first = stream::iter([Ok::<_, std::io::Error>("first")]);
            let rest = stream::pending().take(usize::from(wanted != "whole"));
            let body = first.take(usize::from(wanted != "stuck")).chain(rest);
            ([("content-type", content_type)], Body::from_stream(body))
        };
        let site =
            Site::serve(Router::new().route("/", get(frames)).layer(layer.clone()), http2).await;
        let (mut open, shed) =
            (Vec::new(), || layer.handle().stats().rule("overload: downstream").unwrap().refused);
        for (query, calls, gap) in [("whole", 40, 500), ("flowing", 90, 10), ("stuck", 90, 10)] {
            assert_eq!(shed(), 0, "before {query}");
            for _ in 0..calls {
                clock.advance(ms(gap));
                let call = request(&format!("/?{query}")).header("content-type", content_type);
                let mut response = site.start(call, "").await.unwrap();
                if query != "stuck" {
                    response.frame().await.unwrap().unwrap();
                }
                open.push(response);
            }
        }
        assert!(shed() > 0, "{content_type}");
    }
}
