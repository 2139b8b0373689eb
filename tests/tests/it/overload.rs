//! The probes, on real runtimes. The controller's promises are tested in virtual time, in the core.

use axum::routing::get;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

#[test]
fn a_backlog_in_the_runtime_is_shed_and_excluded_paths_are_not() {
    for mut runtime in
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
    {
        // Made outside any runtime, as a layer may be.
        let layer = layer("http = { exclude = ['/health'] }\noverload = { adaptive = true }");
        let app =
            anything().route("/work", get(async || std::thread::sleep(ms(2)))).layer(layer.clone());
        runtime.worker_threads(2).enable_all().build().unwrap().block_on(async {
            let call = |path: &'static str| {
                let app = app.clone();
                tokio::spawn(async move { (path, status(&app, request(path)).await) })
            };
            let answers = futures_util::future::join_all(
                (0..6000).map(|number| call(["/work", "/health"][number % 2])),
            )
            .await;
            let count =
                |answer| answers.iter().filter(|other| *other.as_ref().unwrap() == answer).count();
            assert!(
                count(("/work", 503)) > 1000 && count(("/work", 200)) > 0,
                "{} were shed",
                count(("/work", 503))
            );
            assert_eq!(count(("/health", 200)), 3000);
            assert!(layer.handle().stats().rule("overload: scheduler").unwrap().refused > 0);
            until("it serves again", async || status(&app, request("/work")).await == 200).await;
        });
    }
}
