//! More traffic than a cluster rule allows. What it gets is tested in virtual time. Real processes
//! show only that it never gets too much, which holds on a machine of any speed.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use tower_sentinel::Sentinel;
use tower_sentinel_tests::proxy::Mishap;
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{admitted, rules};
use crate::cluster_budgets::LOGIN;
use crate::virtual_redis::VirtualRedis;

const WINDOW: &str = "window = { rate = '1000/s' }";
const BUCKET: &str = "bucket = { rate = '1000/s', burst = 200 }";

/// Five periods with the lease's life, so that it holds a whole number of a window's cycles.
const FLOOD_MILLISECONDS: u64 = 5250;

/// Floods three nodes at `rates(millisecond)` calls a second. Returns each millisecond's admissions.
async fn virtual_flood(strategy: &str, rates: impl Fn(u64) -> [u64; 3]) -> Vec<usize> {
    let redis = VirtualRedis::start().await;
    let nodes: [Sentinel; 3] = redis.nodes(strategy).await;
    let fetches = |node: &Sentinel| node.stats().cluster.unwrap().fetches;
    let (mut admissions, mut settled) = (Vec::new(), [0; 3]);
    for now in 0..FLOOD_MILLISECONDS {
        redis.clock.set(ms(now));
        let mut count = 0;
        for ((node, rate), settled) in nodes.iter().zip(rates(now)).zip(&mut settled) {
            for _ in now * rate / 1000..(now + 1) * rate / 1000 {
                count += usize::from(node.enter("job").await.is_ok());
                // A refill in the background must land before the clock moves.
                if fetches(node) != *settled {
                    redis.settle(node).await;
                    *settled = fetches(node);
                }
            }
        }
        admissions.push(count);
    }
    assert!(nodes.iter().all(|node| node.stats().cluster.unwrap().outages == 0));
    admissions
}

#[track_caller]
fn assert_between(admissions: &[usize], least_a_second: usize, most: usize) {
    let worst: usize = admissions.windows(1000).map(|second| second.iter().sum()).max().unwrap();
    let mean = admissions.iter().sum::<usize>() * 1000 / admissions.len();
    assert!(worst <= most && mean >= least_a_second, "worst second {worst}, mean {mean}/s");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_gets_most_of_a_window_however_it_is_spread_over_the_nodes() {
    for rates in [[1000; 3], [2900, 80, 20]] {
        assert_between(&virtual_flood(WINDOW, |_| rates).await, 900, 1000);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_gets_most_of_a_window_though_a_node_stops_with_a_lease_in_hand() {
    let rates = |now| [if now < 2200 { 2000 } else { 0 }, 2000, 1000];
    assert_between(&virtual_flood(WINDOW, rates).await, 900, 1000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_gets_most_of_a_bucket() {
    assert_between(&virtual_flood(BUCKET, |_| [1000; 3]).await, 900, 1200);
}

/// The microseconds before and after a call was admitted, and before it ended.
type Admissions = Arc<Mutex<Vec<[u64; 3]>>>;

/// Three processes that call until they are told to stop.
struct Flood {
    nodes: [(Process, JoinHandle<()>); 3],
    admissions: Admissions,
}

fn spawn(
    rules: &str,
    rate: u32,
    hold_ms: u32,
    admissions: &Admissions,
) -> (Process, JoinHandle<()>) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_node"))
        .args([rules, &rate.to_string(), &hold_ms.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (output, admissions) = (child.stdout.take().unwrap(), Arc::clone(admissions));
    let read = move || {
        for line in BufReader::new(output).lines().map(Result::unwrap) {
            let times: Vec<u64> = line.split(' ').map(|time| time.parse().unwrap()).collect();
            admissions.lock().unwrap().push(times.try_into().unwrap());
        }
    };
    (Process(child), std::thread::spawn(read))
}

fn stop((mut node, reader): (Process, JoinHandle<()>)) {
    drop(node.0.stdin.take());
    reader.join().unwrap();
    assert_ne!(node.0.wait().unwrap().code(), Some(101), "a node saw an outage");
}

impl Flood {
    fn start(strategy: &str, nodes: [(&str, u32); 3]) -> Self {
        Self::holding(0, strategy, nodes)
    }

    fn holding(hold_ms: u32, strategy: &str, nodes: [(&str, u32); 3]) -> Self {
        let admissions = Admissions::default();
        let nodes =
            nodes.map(|(url, rate)| spawn(&rules(url, strategy), rate, hold_ms, &admissions));
        Self { nodes, admissions }
    }

    fn end(self) -> Vec<[u64; 3]> {
        self.nodes.into_iter().for_each(stop);
        self.admissions.lock().unwrap().clone()
    }

    /// Goes on until `more` calls have been admitted, however long that takes them.
    async fn admit(&self, more: usize) {
        let count = || self.admissions.lock().unwrap().len();
        let start = count();
        // In steps, so that only a lack of progress runs out of time.
        for goal in (start..=start + more).step_by(100) {
            until("more calls are admitted", async || count() >= goal).await;
        }
    }

    /// Stops, and asserts that no second certainly held more than `most`.
    #[track_caller]
    fn judge(self, most: usize) {
        let admissions = self.end();
        let in_second_from = |from: u64| {
            let is_inside =
                |[before, after, _]: &&[u64; 3]| *before >= from && *after < from + 1_000_000;
            admissions.iter().filter(is_inside).count()
        };
        let worst = admissions.iter().map(|[before, ..]| in_second_from(*before)).max().unwrap();
        assert!(worst <= most, "a second held {worst}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn three_processes_never_exceed_the_limit() {
    for (strategy, rates, most) in
        [(WINDOW, [1000; 3], 1000), (WINDOW, [2900, 80, 20], 1000), (BUCKET, [1000; 3], 1200)]
    {
        let redis = RedisServer::start(&[]);
        let url = redis.url();
        let flood = Flood::start(strategy, rates.map(|rate| (&*url, rate)));
        flood.admit(4000).await;
        flood.judge(most);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_limit_holds_through_slow_replies_flushed_scripts_and_a_killed_node() {
    let redis = RedisServer::start(&[]);
    let (url, slow_url) = (redis.url(), redis.proxy(ms(30)).await.url);
    let mut flood = Flood::start(WINDOW, [(&url, 2000), (&url, 2000), (&slow_url, 1000)]);
    for turn in 0..10 {
        flood.admit(400).await;
        redis.run::<()>("SCRIPT FLUSH");
        if turn == 5 {
            flood.nodes[0].0.0.kill().unwrap();
        }
    }
    flood.admit(1000).await;
    flood.judge(1000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_limit_holds_on_redis_cluster_and_keys_spread_over_its_masters() {
    let masters = RedisServer::start_cluster();
    let urls = masters.each_ref().map(RedisServer::url);
    let flood = Flood::start(WINDOW, urls.each_ref().map(|url| (&**url, 1000)));
    flood.admit(1500).await;
    masters.iter().for_each(|master| master.run("SCRIPT FLUSH"));
    flood.admit(2500).await;
    flood.judge(1000);

    let node = frozen(&rules(&urls[0], "key = 'arg:0'\nwindow = { rate = '2/h' }")).0.handle();
    for key in 0..30 {
        assert_eq!(admitted(&node, &key.to_string(), 3).await, 2);
    }
    assert!(masters.iter().all(|master| master.run::<u64>("DBSIZE") > 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_limit_holds_through_lost_replies_and_a_rolling_restart() {
    let redis = RedisServer::start(&[]);
    let proxies = [redis.proxy(ms(0)).await, redis.proxy(ms(5)).await, redis.proxy(ms(0)).await];
    let mut flood = Flood::start(WINDOW, proxies.each_ref().map(|proxy| (&*proxy.url, 1000)));
    for (place, proxy) in proxies.iter().enumerate() {
        proxy.cause(Mishap::Lost);
        until("a reply is lost", async || proxy.mishaps() == 1).await;
        flood.admit(700).await;
        let new = spawn(&rules(&proxy.url, WINDOW), 1000, 0, &flood.admissions);
        stop(std::mem::replace(&mut flood.nodes[place], new));
        flood.admit(700).await;
    }
    flood.judge(1000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn parallel_guesses_over_three_processes_are_checked_five_times() {
    let redis = RedisServer::start(&[]);
    let flood =
        Flood::holding(100, LOGIN, [(&redis.url(), 1000); 3].map(|(url, rate)| (&**url, rate)));
    until("all are guessing", async || redis.run::<u32>("ZCARD sentinel:v1:nodes") == 3).await;
    let support = layer(&rules(&redis.url(), LOGIN)).handle();
    let is_banned = async || support.budget("it", "ann").read().await.unwrap().ban.is_some();
    until("the account is banned", is_banned).await;
    // This time all three are there from the first guess.
    support.budget("it", "ann").reset().await.unwrap();
    until("it is banned again", is_banned).await;
    assert_eq!(flood.end().len(), 2 * 5);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_concurrency_of_ten_peaks_at_ten_over_three_processes_and_a_killed_one() {
    for waiting in ["", ", max_wait = '100ms'"] {
        let redis = RedisServer::start(&[]);
        let (url, proxy) = (redis.url(), redis.proxy(ms(5)).await);
        let strategy = format!("concurrency = {{ limit = 10{waiting} }}");
        let mut flood =
            Flood::holding(20, &strategy, [(&url, 500), (&url, 500), (&proxy.url, 500)]);
        flood.admit(300).await;
        proxy.cause(Mishap::Lost);
        flood.admit(300).await;
        flood.nodes[0].0.0.kill().unwrap();
        flood.admit(200).await;
        let calls = flood.end();
        let in_flight =
            |at: u64| calls.iter().filter(|[_, start, end]| (*start..*end).contains(&at)).count();
        assert_eq!(
            calls.iter().map(|[_, start, _]| in_flight(*start)).max(),
            Some(10),
            "{waiting}"
        );
    }
}
