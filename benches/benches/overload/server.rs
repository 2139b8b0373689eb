//! The service under load: one worker thread, on the first core.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Router, routing::MethodRouter, routing::get, serve::ListenerExt};
use tokio::time::Instant;
use tower_sentinel_benches::now;
use tower_sentinel_tests::{layer, ms};

/// When each of its workers is next free. It serves in order, and finishes abandoned work.
type Pool = Arc<Mutex<BinaryHeap<Reverse<Instant>>>>;

fn pool(workers: usize) -> Pool {
    Arc::new(Mutex::new(vec![Reverse(Instant::now()); workers].into()))
}

fn using(pool: &Pool, work: Duration) -> MethodRouter {
    let pool = Arc::clone(pool);
    get(move || {
        let mut workers = pool.lock().unwrap();
        let done = workers.pop().unwrap().0.max(Instant::now()) + work;
        workers.push(Reverse(done));
        tokio::time::sleep_until(done)
    })
}

async fn compute() {
    let start = now();
    while start.elapsed() < ms(2) {}
}

/// `role` is the port, then the rules if there are any.
#[tokio::main(worker_threads = 1)]
pub async fn run(role: &str) {
    let (port, rules) = role.split_once(' ').unwrap();
    let shared = pool(8);
    let app = Router::new()
        .route("/cpu", get(compute))
        .route("/pool", using(&pool(4), ms(10)))
        .route("/quick", using(&shared, ms(1)))
        .route("/slow", using(&shared, ms(100)))
        .route("/roomy", get(|| tokio::time::sleep(ms(100))));
    let app = if rules.is_empty() { app } else { app.layer(layer(rules)) };
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(format!("127.0.0.1:{port}").parse().unwrap()).unwrap();
    let listener = socket.listen(4096).unwrap().tap_io(|stream| stream.set_nodelay(true).unwrap());
    let _ = tokio::time::timeout(
        Duration::from_secs(120),
        axum::serve(listener, app.into_make_service()).into_future(),
    )
    .await;
}
