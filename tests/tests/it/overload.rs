//! The probes, on real runtimes. The controller's promises, such as how much it sheds, are tested
//! in virtual time, in the core.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use axum::Router;
use axum::routing::get;
use tokio::task::JoinSet;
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
