//! Cluster rules, on real Redis servers.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, future::join_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower_sentinel::{Event, ManualClock, Reason, Sentinel};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

/// The timeout is generous, so that a busy test machine is no outage.
pub fn rules(url: &str, fields: &str) -> String {
    format!(
        "cluster = {{ redis = '{url}', timeout = '3s' }}\n[[rule]]\nresource = 'job'\ncluster = true\n{fields}\n"
    )
}

pub async fn joined(nodes: &[&Sentinel], count: u32) {
    let has_joined =
        |node: &&Sentinel| node.stats().cluster.is_some_and(|it| it.connected && it.nodes == count);
    until("all nodes have joined", async || nodes.iter().all(has_joined)).await;
}

pub async fn admitted(node: &Sentinel, key: &str, of: usize) -> usize {
    join_all((0..of).map(|_| node.enter("job").arg(key))).await.iter().flatten().count()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn small_limits_are_exact_across_nodes_and_refusals_are_cached() {
    for strategy in ["window", "bucket"] {
        let redis = RedisServer::start(&[]);
        let text = rules(
            &redis.url(),
            &format!(
                "key = 'arg:0'\n{strategy} = {{ rate = '7/min' }}\noverrides = {{ vip = {{ rate = '9/min' }} }}"
            ),
        );
        let [first, second] = [0, 1].map(|_| layer(&text).handle());
        assert_eq!(
            [
                admitted(&first, "{a}\r\n", 3).await,
                admitted(&second, "{a}\r\n", 9).await,
                admitted(&first, "{a}\r\n", 9).await
            ],
            [3, 4, 0]
        );
        assert_eq!([admitted(&first, "b", 20).await, admitted(&second, "vip", 20).await], [7, 9]);

        let fetches = first.stats().cluster.unwrap().fetches;
        assert_eq!(
            (admitted(&first, "b", 5000).await, first.stats().cluster.unwrap().fetches),
            (0, fetches)
        );
        let retry = first.enter("job").arg("b").await.unwrap_err().retry_after().unwrap();
        assert!(
            (if strategy == "window" { ms(50_000)..ms(61_000) } else { ms(1000)..ms(8600) })
                .contains(&retry),
            "{retry:?}"
        );
        assert!(
            first.enter("job").arg("c").cost(8).now_or_never().unwrap().unwrap_err().is_final()
        );

        let keys: Vec<String> = redis.run("KEYS *");
        assert_eq!(keys.len(), 4);
        for key in keys {
            assert!(
                key.starts_with("sentinel:v1:")
                    && !key.contains('{')
                    && redis.run::<i64>(&format!("PTTL {key}")) > 0,
                "{key}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_that_a_local_rule_refuses_spends_no_cluster_budget() {
    let redis = RedisServer::start(&[]);
    let node = layer(
        &(rules(&redis.url(), "window = { rate = '3/min' }")
            + "[[rule]]\nresource = 'job'\naccess = { deny = ['bot'] }"),
    )
    .handle();
    for _ in 0..10 {
        assert_eq!(node.enter("job").origin("bot").await.unwrap_err().reason(), Reason::Access);
    }
    assert_eq!((node.stats().cluster.unwrap().fetches, admitted(&node, "", 9).await), (0, 3));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_nodes_share_one_queue() {
    let redis = RedisServer::start(&[]);
    let nodes = [0, 1].map(|_| {
        layer(&rules(&redis.url(), "queue = { rate = '3/s', max_wait = '1.9s' }")).handle()
    });
    joined(&[&nodes[0], &nodes[1]], 2).await;
    let start = tokio::time::Instant::now();
    let mut left: Vec<_> = join_all(
        (0..20).map(async |turn| nodes[turn % 2].enter("job").await.ok().map(|_| start.elapsed())),
    )
    .await
    .into_iter()
    .flatten()
    .collect();
    left.sort();
    assert!((6..=7).contains(&left.len()), "{left:?}");
    assert!((0..).zip(&left).all(|(place, at)| *at >= ms(333 * place)), "{left:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn per_node_multiplies_the_limit_and_a_shadow_refuses_nothing() {
    let redis = RedisServer::start(&[]);
    let text = rules(&redis.url(), "window = { rate = '4/min' }").replace("= true", "= 'per_node'")
        + "[[rule]]\nname = 'trial'\nresource = 'job'\ncluster = true\nshadow = true\nbucket = { rate = '1/h' }";
    let [first, second] = [0, 1].map(|_| layer(&text).handle());
    joined(&[&first, &second], 2).await;
    assert_eq!(admitted(&first, "", 8).await + admitted(&second, "", 8).await, 8);
    assert_eq!(first.stats().rule("trial").unwrap().shadow_refused, 7);
}

/// Decides without waiting for anything, or fails.
fn admitted_at_once(node: &Sentinel, of: usize) -> usize {
    (0..of).filter(|_| node.enter("job").now_or_never().unwrap().is_ok()).count()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn in_an_outage_each_node_gets_its_share_without_waiting_and_all_rejoin() {
    let mut redis = RedisServer::start(&[]);
    let text = rules(&redis.url(), "window = { rate = '90/s' }").replace("3s", "500ms");
    let nodes: [(Sentinel, ManualClock); 3] =
        [0; 3].map(|_| frozen(&text)).map(|(layer, clock)| (layer.handle(), clock));
    let (all, events) = (nodes.each_ref().map(|node| &node.0), Arc::new(Mutex::new(Vec::new())));
    joined(&all, 3).await;
    let seen = Arc::clone(&events);
    all[0].subscribe(move |event| {
        seen.lock().unwrap().extend(if let Event::Cluster { error } = event {
            Some(error.is_some())
        } else {
            None
        })
    });

    for hangs in [true, false] {
        if hangs {
            redis.signal("STOP")
        } else {
            redis.stop()
        }
        for (node, clock) in &nodes {
            clock.advance(ms(5000));
            assert_eq!(admitted(node, "", 1).await + admitted_at_once(node, 100), 30);
            clock.advance(ms(1000));
            assert_eq!(
                (admitted_at_once(node, 100), node.stats().cluster.unwrap().connected),
                (30, false)
            );
            clock.advance(ms(1000));
        }
        if hangs {
            redis.signal("CONT")
        } else {
            redis.restart()
        }
        joined(&all, 3).await;
        assert!(admitted(all[0], "", 80).await > 30);
    }
    assert_eq!(*events.lock().unwrap(), [true, false, true, false]);
}

#[test]
fn with_redis_down_from_the_start_the_policy_holds() {
    let nobody = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", nobody.local_addr().unwrap());
    for (settings, passes) in [
        ("nodes = 1", 6),
        ("nodes = 3", 2),
        ("nodes = 12", 1),
        ("on_outage = 'allow'", 20),
        ("on_outage = 'refuse'", 0),
    ] {
        let (layer, clock) =
            frozen(&rules(&url, "window = { rate = '6/min' }").replace("timeout = '3s'", settings));
        let node = layer.handle();
        let first = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(admitted(&node, "", 1));
        assert_eq!(first + admitted_at_once(&node, 19), passes, "{settings}");
        clock.advance(ms(60_000));
        // Half a call a minute is one call in two.
        assert_eq!(
            admitted_at_once(&node, 20),
            if settings == "nodes = 12" { 0 } else { passes },
            "{settings}"
        );
    }
}

/// Forwards to `port`, and holds each reply back for 30 ms.
async fn slow_proxy(port: u16) -> String {
    let (listener, address) = web::listen().await;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let ((mut requests, mut to_client), (mut replies, mut to_redis)) = (
                client.into_split(),
                tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split(),
            );
            tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_redis).await });
            tokio::spawn(async move {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                    tokio::time::sleep(ms(30)).await;
                    let _ = to_client.write_all(&buffer[..length]).await;
                }
            });
        }
    });
    format!("redis://{address}")
}

struct Flood {
    nodes: Vec<(Process, std::thread::JoinHandle<String>)>,
}

impl Flood {
    const SECONDS: u64 = 6;

    fn start(strategy: &str, nodes: [(&str, u32); 3]) -> Self {
        let start = |(url, rate): (&str, u32)| {
            let arguments = [rules(url, strategy), rate.to_string(), Self::SECONDS.to_string()];
            let mut child = Command::new(env!("CARGO_BIN_EXE_node"))
                .args(arguments)
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut output = child.stdout.take().unwrap();
            let read = move || {
                let mut text = String::new();
                output.read_to_string(&mut text).unwrap();
                text
            };
            (Process(child), std::thread::spawn(read))
        };
        Self { nodes: nodes.map(start).into() }
    }

    /// Asserts that no second certainly held more than `most`, and that the middle got its due.
    #[track_caller]
    fn judge(self, most: usize, least_a_second: usize) {
        let mut admissions: Vec<(u64, u64)> = Vec::new();
        for (mut node, output) in self.nodes {
            let read = |line: &str| {
                line.split_once(' ').map(|(before, after)| {
                    (before.parse::<u64>().unwrap(), after.parse::<u64>().unwrap())
                })
            };
            admissions.extend(output.join().unwrap().lines().filter_map(read));
            assert_ne!(node.0.wait().unwrap().code(), Some(101), "a node saw an outage");
        }
        admissions.sort_unstable();
        let within = |from: u64, length: u64| {
            admissions
                .iter()
                .filter(|(before, after)| *before >= from && *after < from + length)
                .count()
        };
        let worst = admissions.iter().map(|(before, _)| within(*before, 1_000_000)).max().unwrap();
        let sustained = within(admissions[0].0, 5_250_000) * 100 / 525;
        println!("worst second {worst}, sustained {sustained}/s");
        assert!(
            worst <= most && sustained >= least_a_second,
            "worst second {worst}, sustained {sustained}/s"
        );
    }
}

const WINDOW: &str = "window = { rate = '1000/s' }";

/// One test, so that the floods do not compete with each other for the processor.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn three_processes_never_exceed_the_limit_and_a_flood_gets_most_of_it() {
    let redis = RedisServer::start(&[]);
    let url = redis.url();
    for (strategy, rates, most) in [
        (WINDOW, [1000; 3], 1000),
        (WINDOW, [2900, 80, 20], 1000),
        ("bucket = { rate = '1000/s', burst = 200 }", [1000; 3], 1200),
    ] {
        redis.run::<()>("FLUSHALL");
        Flood::start(strategy, rates.map(|rate| (&*url, rate))).judge(most, 900);
    }

    let mut troubled =
        Flood::start(WINDOW, [(&url, 2000), (&url, 2000), (&slow_proxy(redis.port).await, 1000)]);
    for turn in 0..8 {
        tokio::time::sleep(ms(500)).await;
        redis.run::<()>("SCRIPT FLUSH");
        if turn == 4 {
            troubled.nodes[0].0.0.kill().unwrap();
        }
    }
    troubled.judge(1000, 900);

    let masters = RedisServer::start_cluster();
    let urls = masters.each_ref().map(RedisServer::url);
    let flood = Flood::start(WINDOW, urls.each_ref().map(|url| (&**url, 1000)));
    tokio::time::sleep(ms(2000)).await;
    masters.iter().for_each(|master| master.run("SCRIPT FLUSH"));
    flood.judge(1000, 900);

    let node = layer(&rules(&urls[0], "key = 'arg:0'\nwindow = { rate = '2/min' }")).handle();
    for key in 0..30 {
        assert_eq!(admitted(&node, &key.to_string(), 3).await, 2);
    }
    assert!(masters.iter().all(|master| master.run::<u64>("DBSIZE") > 0));
}

#[tokio::test]
async fn a_call_that_costs_more_than_a_nodes_share_still_passes_at_that_share() {
    let nobody = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for strategy in ["window", "bucket"] {
        let text = rules(
            &format!("redis://{}", nobody.local_addr().unwrap()),
            &format!("cost = 5\n{strategy} = {{ rate = '10/min' }}"),
        );
        let (layer, clock) = frozen(&text.replace("timeout = '3s'", "nodes = 4"));
        for (seconds, passes) in [(0, 1), (119, 0), (120, 1)] {
            clock.set(ms(1000 * seconds));
            assert_eq!(admitted(&layer.handle(), "", 3).await, passes, "{strategy} at {seconds} s");
        }
    }
}
