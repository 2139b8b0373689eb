//! Five minutes of disconnects, panics, reloads, a key flood and Redis restarts, all at once.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::{Router, routing::get};
use tower_sentinel::Rules;
use tower_sentinel_benches::{now, resident_bytes};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::web::{Site, read, request};
use tower_sentinel_tests::{layer, ms, until};

const MINUTES: u32 = 5;
const RATE: usize = 50;
const PERMITS: u64 = 4;

fn rules(redis: &str, version: u32) -> String {
    format!(
        "cluster = {{ redis = '{redis}' }}
         rule = [{{ resource = '/only-in-{version}', key = 'ip', window = {{ rate = '1/s' }} }},
                 {{ resource = '/rate', window = {{ rate = '{RATE}/s' }} }},
                 {{ resource = '/permit', concurrency = {{ limit = {PERMITS} }} }},
                 {{ resource = '/permit', queue = {{ rate = '300/s', max_wait = '20ms' }} }},
                 {{ resource = '/panic', breaker = {{ max_errors = 3, open_for = '1s' }} }},
                 {{ resource = '/flood', key = 'query:k', max_keys = 10000, bucket = {{ rate = '1/h' }} }},
                 {{ resource = '/shared', key = 'query:k', max_keys = 1000, cluster = true, window = {{ rate = '5/min' }} }}]"
    )
}

#[derive(Default)]
struct Observed {
    running: AtomicU64,
    most_running: AtomicU64,
    requests: AtomicU64,
    /// When each admitted request to `/rate` was sent and answered.
    admissions: Mutex<Vec<(Instant, Instant)>>,
}

struct Running(Arc<Observed>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

async fn customer(site: Site, observed: Arc<Observed>, end: Instant) {
    while now() < end {
        let (path, sent) =
            (["/rate", "/permit", "/panic", "/flood", "/shared"][fastrand::usize(..5)], now());
        let exchange = async {
            Some(
                read(site.start(request(&format!("{path}?k={}", fastrand::u64(..))), "").await?)
                    .await
                    .status(),
            )
        };
        let patience = if path == "/permit" { ms(fastrand::u64(1..40)) } else { ms(5000) };
        if tokio::time::timeout(patience, exchange)
            .await
            .is_ok_and(|status| status.is_some_and(|status| status == 200))
            && path == "/rate"
        {
            observed.admissions.lock().unwrap().push((sent, now()));
        }
        observed.requests.fetch_add(1, SeqCst);
        tokio::time::sleep(ms(2)).await;
    }
}

#[tokio::main]
async fn main() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload().downcast_ref() != Some(&"on purpose") {
            report(panic)
        }
    }));
    let (mut redis, observed) = (RedisServer::start(&[]), Arc::new(Observed::default()));
    // Touched now, or this record's own growth would look like the layer's.
    let room = vec![(now(), now()); RATE * 61 * MINUTES as usize];
    *observed.admissions.lock().unwrap() = room;
    observed.admissions.lock().unwrap().clear();
    let layer = layer(&rules(&redis.url(), 0));
    let (sentinel, seen) = (layer.handle(), Arc::clone(&observed));
    let permit = async move || {
        seen.most_running.fetch_max(seen.running.fetch_add(1, SeqCst) + 1, SeqCst);
        let _running = Running(seen);
        tokio::time::sleep(ms(20)).await;
    };
    let app = Router::new()
        .route("/permit", get(permit))
        .route("/panic", get(async || assert!(fastrand::bool(), "on purpose")))
        .fallback(async || "ok")
        .layer(layer);
    let (site, end) = (Site::serve(app, false).await, now() + Duration::from_secs(60) * MINUTES);
    let customers: Vec<_> = (0..16)
        .map(|number| {
            tokio::spawn(customer(
                Site::at(site.address, number % 2 == 0),
                Arc::clone(&observed),
                end,
            ))
        })
        .collect();

    let (mut ticks, mut memory) = (tokio::time::interval(ms(100)), Vec::new());
    for tick in 1..=600 * MINUTES {
        ticks.tick().await;
        sentinel.replace(Rules::from_toml(&rules(&redis.url(), tick)).unwrap()).unwrap();
        match tick % 200 {
            100 => redis.stop(),
            130 => redis.restart(),
            _ => memory.extend((tick % 600 == 0).then(|| (resident_bytes() / 1e5).round() / 10.0)),
        }
    }
    futures_util::future::try_join_all(customers).await.unwrap();
    until("nothing is in flight", async || {
        sentinel.stats().resources.iter().all(|resource| resource.in_flight == 0)
    })
    .await;

    let (mut admissions, stats) = (observed.admissions.lock().unwrap().clone(), sentinel.stats());
    admissions.sort();
    let within_a_second = |at: usize| {
        admissions[at..]
            .iter()
            .take(4 * RATE)
            .filter(|(_, answered)| *answered < admissions[at].0 + ms(1000))
            .count()
    };
    let (worst, most_running) = (
        (0..admissions.len()).map(within_a_second).max().unwrap(),
        observed.most_running.load(SeqCst),
    );
    let sum = |read: fn(&tower_sentinel::stats::Counts) -> u64| {
        stats.resources.iter().map(|resource| read(&resource.total)).sum::<u64>()
    };
    println!(
        "{} requests, {} disconnects, {} panics, {} reloads, {:?}",
        observed.requests.load(SeqCst),
        sum(|it| it.cancelled),
        sum(|it| it.failed),
        stats.reloads.applied,
        stats.cluster
    );
    println!(
        "worst second {worst} of {RATE}; most in flight {most_running} of {PERMITS}; MB at each minute {memory:?}"
    );
    assert!(
        worst <= RATE
            && most_running <= PERMITS
            && stats.rules.iter().all(|rule| rule.waiting == 0)
    );
    assert!(memory[memory.len() - 1] < 1.15 * memory[1], "memory grew");
}
