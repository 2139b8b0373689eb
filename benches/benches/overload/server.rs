//! The service under load, on the first core.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::{Router, routing::MethodRouter, routing::get, serve::ListenerExt};
use futures_util::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, Sleep, sleep};
use tower_sentinel_tests::ms;

use crate::guard;

/// When each of its workers is next free. It serves in order, and finishes abandoned work.
#[derive(Clone)]
struct Pool(Arc<Mutex<BinaryHeap<Reverse<Instant>>>>);

impl Pool {
    fn new(workers: usize) -> Self {
        Self(Arc::new(Mutex::new(vec![Reverse(Instant::now()); workers].into())))
    }

    fn work(&self, time: Duration) -> Sleep {
        let mut workers = self.0.lock().unwrap();
        let done = workers.pop().unwrap().0.max(Instant::now()) + time;
        workers.push(Reverse(done));
        tokio::time::sleep_until(done)
    }

    fn route(&self, time: Duration) -> MethodRouter {
        let pool = self.clone();
        get(move || pool.work(time))
    }
}

/// By the thread's own CPU time, since several workers may share the core.
async fn compute() {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let end = used() + ms(2);
    while used() < end {}
}

fn app() -> Router {
    let (four, eight) = (Pool::new(4), Pool::new(8));
    let pooled = (0..100).map(|number| format!("/pool{number}"));
    let app = pooled.fold(Router::new(), |app, path| app.route(&path, four.route(ms(10))));
    let stream = async move || {
        Body::from_stream(four.work(ms(10)).map(|()| Ok::<_, Infallible>("done")).into_stream())
    };
    // The caller picks the shard, so that it knows which answers were possible.
    let shard =
        async |uri: http::Uri| sleep(ms(if uri.query().is_some() { 2000 } else { 10 })).await;
    app.route("/cpu0", get(compute))
        .route("/cpu1", get(compute))
        .route("/blocking", get(async || std::thread::sleep(ms(8))))
        .route("/stream", get(stream))
        .route("/quick", eight.route(ms(1)))
        .route("/slow", eight.route(ms(100)))
        .route("/roomy", get(|| sleep(ms(100))))
        .route("/shard", get(shard))
}

/// `role` is the port, the number of worker threads, and the guard.
pub fn run(role: &str) {
    let [port, threads, guard] = role.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(threads.parse().unwrap()).enable_all().build().unwrap().block_on(
        async {
            let app =
                guard::around(app(), guard).into_make_service_with_connect_info::<SocketAddr>();
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind(format!("127.0.0.1:{port}").parse().unwrap()).unwrap();
            let listener = socket.listen(4096).unwrap().tap_io(|it| it.set_nodelay(true).unwrap());
            let _ =
                tokio::time::timeout(ms(120_000), axum::serve(listener, app).into_future()).await;
        },
    );
}
