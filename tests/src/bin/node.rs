//! One node of a cluster test: `node RULES CALLS_A_SECOND SECONDS`. For each admission it prints
//! the wall clock's microseconds before and after, between which the decision was made.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::task::JoinSet;

#[allow(clippy::disallowed_methods, reason = "it is the one clock that processes share")]
fn micros() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, rules, rate, seconds]: [String; 4] =
        std::env::args().collect::<Vec<_>>().try_into().unwrap();
    let (sentinel, rate) =
        (tower_sentinel_tests::layer(&rules).handle(), rate.parse::<u32>().unwrap());
    tower_sentinel_tests::until("connected", async || sentinel.stats().cluster.unwrap().connected)
        .await;

    let (mut ticks, mut calls) =
        (tokio::time::interval(Duration::from_secs(1) / rate), JoinSet::new());
    for _ in 0..rate * seconds.parse::<u32>().unwrap() {
        ticks.tick().await;
        let sentinel = sentinel.clone();
        calls.spawn(async move {
            let before = micros();
            if sentinel.enter("job").await.is_ok() {
                println!("{before} {}", micros());
            }
        });
        while calls.try_join_next().is_some() {}
    }
    calls.join_all().await;
    assert_eq!(sentinel.stats().cluster.unwrap().outages, 0);
}
