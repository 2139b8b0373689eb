//! Beside trypema and limitador: one busy key and 10,000 quiet ones, near Redis and 2 ms from it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::{JoinSet, LocalSet, yield_now};
use tower_sentinel_benches::{is_wanted, median, now};
use tower_sentinel_tests::redis_server::RedisServer;

use crate::peers::{NAMES, Node};

const QUIET_KEYS: usize = 10_000;
const CALLERS: usize = 512;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(1);

/// A server, and a thread for the proxy before it.
struct Site {
    redis: RedisServer,
    urls: [String; 2],
    _proxy: std::sync::mpsc::Sender<()>,
}

impl Site {
    fn start() -> Self {
        let (redis, (alive, ended), (tell, told)) =
            (RedisServer::start(&[]), std::sync::mpsc::channel(), std::sync::mpsc::channel());
        let port = redis.port;
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .unwrap();
            // The timer rounds up to its next millisecond.
            let proxy = runtime.block_on(tower_sentinel_tests::proxy::Proxy::start(
                port,
                Duration::from_millis(1),
            ));
            tell.send(proxy.url).unwrap();
            let _ = ended.recv();
        });
        Self { urls: [redis.url(), told.recv().unwrap()], redis, _proxy: alive }
    }

    fn round_trip(&self, url: &str) -> f64 {
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        let ping = |_| {
            let start = now();
            redis::cmd("PING").exec(&mut connection).unwrap();
            start.elapsed().as_secs_f64() * 1e3
        };
        median(&(0..100).map(ping).collect::<Vec<_>>())
    }

    /// The four columns: how many keys, and through which URL.
    fn cases(&self) -> impl Iterator<Item = (usize, &str)> {
        [1, QUIET_KEYS].into_iter().flat_map(|keys| self.urls.iter().map(move |url| (keys, &**url)))
    }

    fn print_header(&self, title: &str) {
        let columns =
            self.cases().map(|(keys, url)| format!("{keys} keys, {:.1} ms", self.round_trip(url)));
        println!(
            "\n| {title} | {} |\n|---|--:|--:|--:|--:|",
            columns.collect::<Vec<_>>().join(" | ")
        );
    }
}

/// Each caller asks again as soon as it has its answer. Keys come in turn.
async fn decisions_a_second(node: Node, keys: usize) -> f64 {
    let (node, count, start) = (Rc::new(node), Rc::new(Cell::new(0)), now());
    let mut callers = JoinSet::new();
    for _ in 0..CALLERS {
        let (node, count) = (Rc::clone(&node), Rc::clone(&count));
        callers.spawn_local(async move {
            while start.elapsed() < ROUND {
                for _ in 0..8 {
                    let passed = node.admits(count.replace(count.get() + 1) % keys).await;
                    // A peer that refuses below its limit has still decided.
                    assert!(passed || !matches!(*node, Node::Ours(..)));
                }
                // So that a limiter's own tasks get their turn.
                yield_now().await;
            }
        });
    }
    callers.join_all().await;
    node.assert_sound();
    count.get() as f64 / start.elapsed().as_secs_f64()
}

pub async fn speed() {
    let site = Site::start();
    site.print_header("Thousand decisions a second");
    let mut samples = vec![[(); 4].map(|()| Vec::new()); NAMES.len()];
    for _ in 0..ROUNDS {
        for (column, (keys, url)) in site.cases().enumerate() {
            for (name, row) in NAMES.iter().zip(&mut samples) {
                if !is_wanted(&format!("speed: {name}, {keys} keys, column {column}")) {
                    continue;
                }
                site.redis.run::<()>("FLUSHALL");
                let limit = if keys == 1 { 1_000_000_000 } else { 1000 };
                let node = Node::start(name, url, limit, keys).await;
                row[column]
                    .push(LocalSet::new().run_until(decisions_a_second(node, keys)).await / 1e3);
            }
        }
    }
    for (name, row) in NAMES.iter().zip(samples) {
        let show = |cell: Vec<f64>| {
            if cell.is_empty() { String::new() } else { format!("{:.0}", median(&cell)) }
        };
        println!("| {name} | {} |", row.map(show).join(" | "));
    }
}

/// Three nodes are offered twice the limit together. Returns the shares over it and left unused.
async fn errors(name: &str, url: &str, keys: usize) -> (f64, f64) {
    let (limit, calls_at_once) = if keys == 1 { (6000, 12) } else { (3, 120) };
    let nodes = join_all([0; 3].map(|_| Node::start(name, url, limit as u64, keys))).await;
    let (mut admitted, mut ticks) =
        (vec![0; keys], tokio::time::interval(Duration::from_millis(1)));
    for first in (0..2 * limit * keys).step_by(calls_at_once) {
        ticks.tick().await;
        // Each key's calls come to all three nodes at once.
        let calls = (first..first + calls_at_once)
            .map(async |call| (call / 6 % keys, nodes[call % 3].admits(call / 6 % keys).await));
        join_all(calls)
            .await
            .into_iter()
            .for_each(|(key, passed)| admitted[key] += usize::from(passed));
    }
    nodes.iter().for_each(Node::assert_sound);
    let share = |of: fn(usize, usize) -> usize| {
        100.0 * admitted.iter().map(|own| of(*own, limit)).sum::<usize>() as f64
            / (limit * keys) as f64
    };
    (share(usize::saturating_sub), share(|own, limit| limit.saturating_sub(own)))
}

pub async fn accuracy() {
    let site = Site::start();
    site.print_header("Overshoot / waste");
    // With three nodes on one thread, limitador's cache hangs the thread.
    for name in NAMES.iter().filter(|name| !name.ends_with("cached")) {
        let mut cells = Vec::new();
        for (keys, url) in site.cases() {
            site.redis.run::<()>("FLUSHALL");
            let (over, unused) = errors(name, url, keys).await;
            cells.push(format!("{over:.2}% / {unused:.2}%"));
        }
        println!("| {name} | {} |", cells.join(" | "));
    }
}
