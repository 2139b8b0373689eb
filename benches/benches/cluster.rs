//! A busy cluster key at 10,000/s, beside one script call for each request to the same Redis.

use std::time::Duration;

use tower_sentinel_benches::{now, quantile};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::{layer, until};

const SECONDS: u32 = 5;
/// The least that a limiter with one round trip can do.
const FIXED_WINDOW: &str = "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('PEXPIRE', KEYS[1], 1000) end return n";

/// Makes ten decisions each millisecond, and prints their cost to the node and to Redis.
async fn measure(name: &str, redis: &RedisServer, mut decide: impl AsyncFnMut(u32)) {
    redis.run::<()>("CONFIG RESETSTAT");
    let cpu = || {
        redis
            .run::<String>("INFO cpu")
            .lines()
            .filter_map(|line| {
                line.strip_prefix("used_cpu_sys:")
                    .or(line.strip_prefix("used_cpu_user:"))?
                    .parse::<f64>()
                    .ok()
            })
            .sum::<f64>()
    };
    let (mut ticks, mut times, cpu_before) =
        (tokio::time::interval(Duration::from_millis(1)), Vec::new(), cpu());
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
        (cpu() - cpu_before) * 1e6 / calls
    );
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let redis = RedisServer::start(&[]);
    println!(
        "| 10,000 requests a second | Mean decision, µs | p99, µs | Requests for each script call | Redis CPU for each call, µs |\n|---|--:|--:|--:|--:|"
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
