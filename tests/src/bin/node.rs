//! One node of a cluster test: `node RULES CALLS_A_SECOND HOLD_MS`. It calls until its input is
//! closed. For each admission it prints the wall clock's microseconds before and after the decision,
//! and just before the call fails, `HOLD_MS` later.

use std::time::{Duration, UNIX_EPOCH};

use tokio::task::JoinSet;

/// Ends a node whose test has hung.
const MOST_CALLS: u32 = 1_000_000;

fn micros() -> u128 {
    tower_sentinel_tests::wall_time().duration_since(UNIX_EPOCH).unwrap().as_micros()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, rules, rate, hold]: [String; 4] =
        std::env::args().collect::<Vec<_>>().try_into().unwrap();
    let (sentinel, rate) =
        (tower_sentinel_tests::layer(&rules).handle(), rate.parse::<u32>().unwrap());
    tower_sentinel_tests::until("connected", async || sentinel.stats().cluster.unwrap().connected)
        .await;

    let (mut ticks, mut calls) =
        (tokio::time::interval(Duration::from_secs(1) / rate), JoinSet::new());
    let hold = Duration::from_millis(hold.parse().unwrap());
    let input = std::thread::spawn(|| std::io::stdin().lines().count());
    for _ in (0..MOST_CALLS).take_while(|_| !input.is_finished()) {
        ticks.tick().await;
        let sentinel = sentinel.clone();
        calls.spawn(async move {
            let before = micros();
            let Ok(entry) = sentinel.enter("job").arg("ann").await else { return };
            let after = micros();
            if !hold.is_zero() {
                tokio::time::sleep(hold).await;
            }
            println!("{before} {after} {}", micros());
            entry.fail();
        });
        while calls.try_join_next().is_some() {}
    }
    calls.join_all().await;
    assert_eq!(sentinel.stats().cluster.unwrap().outages, 0);
}
