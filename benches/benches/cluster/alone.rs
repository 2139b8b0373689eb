//! A busy cluster key at 10,000/s, beside one script call for each request to the same Redis.
//! Then how much of its limit a flood gets, in real time.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tower_sentinel::Sentinel;
use tower_sentinel_benches::{now, quantile};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::{layer, until};

const SECONDS: u32 = 5;
/// The least that a limiter with one round trip can do.
const FIXED_WINDOW: &str = "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('PEXPIRE', KEYS[1], 1000) end return n";

/// Makes ten decisions each millisecond, and prints their cost to the node and to Redis.
async fn measure(name: &str, redis: &RedisServer, mut decide: impl AsyncFnMut(u32)) {
    redis.run::<()>("CONFIG RESETSTAT");
    let (mut ticks, mut times, cpu_before) =
        (tokio::time::interval(Duration::from_millis(1)), Vec::new(), redis.cpu());
    for number in 0..10_000 * SECONDS {
        if number % 10 == 0 {
            ticks.tick().await;
        }
        let start = now();
        decide(number).await;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    let (calls, mean) =
        (redis.script_calls() as f64, times.iter().sum::<f64>() / times.len() as f64);
    println!(
        "| {name} | {mean:.2} | {:.1} | {:.1} | {:.0} |",
        quantile(&times, 0.99),
        times.len() as f64 / calls,
        (redis.cpu() - cpu_before) * 1e6 / calls
    );
}

/// Five of a window's cycles: its period, plus the lease's life.
const FLOOD: Duration = Duration::from_millis(5250);

/// Offers one node `rate` calls a second, and returns how many it admitted.
async fn flood(sentinel: &Sentinel, rate: u32) -> usize {
    let (mut ticks, mut calls) =
        (tokio::time::interval(Duration::from_secs(1) / rate), JoinSet::new());
    for _ in 0..(FLOOD * rate).as_secs() {
        ticks.tick().await;
        let sentinel = sentinel.clone();
        calls.spawn(async move { sentinel.enter("job").await.is_ok() });
    }
    let admitted = calls.join_all().await.into_iter().filter(|passed| *passed).count();
    assert_eq!(sentinel.stats().cluster.unwrap().outages, 0);
    admitted
}

async fn measure_flood(name: &str, strategy: &str, urls: [String; 3], rates: [u32; 3]) {
    let nodes = urls.map(|url| {
        layer(&format!(
            "cluster = {{ redis = '{url}', timeout = '3s' }}\n[[rule]]\nresource = 'job'\ncluster = true\n{strategy}"
        ))
        .handle()
    });
    // Nodes learn of each other at different heartbeats, and the floods must begin together.
    let has_joined = |node: &Sentinel| node.stats().cluster.unwrap().nodes == 3;
    until("all have joined", async || nodes.iter().all(has_joined)).await;
    let floods = nodes.iter().zip(rates).map(|(node, rate)| flood(node, rate));
    let admitted: usize = join_all(floods).await.into_iter().sum();
    println!("| {name} | {:.0} |", admitted as f64 / FLOOD.as_secs_f64());
}

pub async fn floods() {
    const WINDOW: &str = "window = { rate = '1000/s' }";
    println!("\n| Three nodes, a limit of 1,000 a second | Admitted a second |\n|---|--:|");
    for (name, strategy, rates) in [
        ("window", WINDOW, [1000; 3]),
        ("window, one busy node", WINDOW, [2900, 80, 20]),
        ("bucket", "bucket = { rate = '1000/s', burst = 200 }", [1000; 3]),
    ] {
        let redis = RedisServer::start(&[]);
        measure_flood(name, strategy, [0; 3].map(|_| redis.url()), rates).await;
    }

    let redis = RedisServer::start(&[]);
    let urls = [redis.url(), redis.url(), redis.proxy(Duration::from_millis(30)).await.url];
    measure_flood("window, one node 30 ms away", WINDOW, urls, [2000, 2000, 1000]).await;

    let masters = RedisServer::start_cluster();
    let urls = masters.each_ref().map(RedisServer::url);
    measure_flood("window, Redis Cluster", WINDOW, urls, [1000; 3]).await;
}

pub async fn costs() {
    let redis = RedisServer::start(&[]);
    println!(
        "\n| 10,000 requests a second | Mean decision, µs | p99, µs | Requests for each script call | Redis CPU for each call, µs |\n|---|--:|--:|--:|--:|"
    );
    let mut connection =
        redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let script = redis::Script::new(FIXED_WINDOW);
    measure("one script call for each request", &redis, async |_| {
        assert!(script.key("plain").invoke_async::<u64>(&mut connection).await.unwrap() > 0)
    })
    .await;

    let cases = [
        ("busy key, window", "window = { rate = '20000/s' }", 1),
        ("busy key, bucket", "bucket = { rate = '20000/s' }", 1),
        ("quiet keys, window", "window = { rate = '7/min' }", u32::MAX),
    ];
    for (name, strategy, keys) in cases {
        let rules = format!(
            "cluster = {{ redis = '{}' }}\n[[rule]]\nresource = 'job'\nkey = 'arg:0'\ncluster = true\n{strategy}",
            redis.url()
        );
        let sentinel = layer(&rules).handle();
        until("connected", async || sentinel.stats().cluster.unwrap().connected).await;
        measure(name, &redis, async |number| {
            drop(sentinel.enter("job").arg((number % keys).to_string()).await.unwrap())
        })
        .await;
        assert_eq!(sentinel.stats().cluster.unwrap().outages, 0);
    }
}
