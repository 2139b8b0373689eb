//! Prints the rules that `SentinelLayer::auto` finds and the threads that it runs after a request,
//! provided that they end when it is dropped.

use tower_sentinel::SentinelLayer;
use tower_sentinel_tests::{until, web};

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count() - 1
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let layer = match SentinelLayer::auto() {
        Ok(layer) => layer,
        Err(error) => return println!("{error}"),
    };
    let rules = layer.handle().rules();
    let app = web::anything().layer(layer);
    assert_eq!(web::statuses(&app, ["/"]).await, [200]);
    let running = threads();
    drop(app);
    until("its threads have ended", async || threads() == 0).await;
    println!("{rules:?} with {running} threads");
}
