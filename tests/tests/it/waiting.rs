//! Requests that wait for a permit or a turn, over real sockets.

use axum::body::Body;
use axum::routing::get;
use futures_util::stream;
use tower_sentinel::SentinelLayer;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

async fn until_waiting(layer: &SentinelLayer, count: u64) {
    until("so many wait", async || layer.handle().stats().rules[0].waiting == count).await;
}

async fn serve(layer: &SentinelLayer, http2: bool) -> Site {
    let endless = async || Body::from_stream(stream::pending::<std::io::Result<String>>());
    Site::serve(anything().route("/endless", get(endless)).layer(layer.clone()), http2).await
}

#[tokio::test]
async fn a_permit_passes_over_a_client_that_hung_up_and_a_wait_ends_at_max_wait() {
    for http2 in [false, true] {
        let (layer, clock) =
            frozen("rule = [{ resource = '*', concurrency = { limit = 1, max_wait = '2s' } }]");
        let site = serve(&layer, http2).await;
        let running = site.start(request("/endless"), "").await.unwrap();
        let mut calls = Vec::new();
        for count in 1..=3 {
            calls.push(tokio::spawn(site.start(request("/endless"), "")));
            until_waiting(&layer, count).await;
        }
        let [leaver, second, third] = calls.try_into().unwrap();
        leaver.abort();
        until_waiting(&layer, 2).await;
        drop(running);
        let running = second.await.unwrap().unwrap();
        clock.advance(ms(2000));
        assert_eq!(third.await.unwrap().unwrap().status(), 429);
        assert_eq!(running.status(), 200);
    }
}

#[tokio::test]
async fn the_client_behind_those_that_hung_up_gets_the_first_of_their_turns() {
    for http2 in [false, true] {
        let (layer, clock) =
            frozen("rule = [{ resource = '*', queue = { rate = '1/min', max_wait = '1h' } }]");
        let site = serve(&layer, http2).await;
        assert_eq!(site.status("/").await, 200);
        let leavers = [(); 5].map(|()| tokio::spawn(site.start(request("/"), "")));
        until_waiting(&layer, 5).await;
        let patient = tokio::spawn(site.start(request("/"), ""));
        until_waiting(&layer, 6).await;
        leavers.iter().for_each(|leaver| leaver.abort());
        until_waiting(&layer, 1).await;
        clock.advance(ms(60_000));
        until("it has its turn", async || patient.is_finished()).await;
        assert_eq!(patient.await.unwrap().unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_made_entry_waits_for_a_permit() {
    let (layer, _) =
        frozen("rule = [{ resource = 'job', concurrency = { limit = 1, max_wait = '2s' } }]");
    let sentinel = layer.handle();
    let first = sentinel.enter("job").await.unwrap();
    let second = tokio::spawn(async move { sentinel.enter("job").await.is_ok() });
    until_waiting(&layer, 1).await;
    drop(first);
    assert!(second.await.unwrap());
}
