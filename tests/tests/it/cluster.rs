//! Cluster rules, on real Redis servers. The nodes' clocks are manual, so that no token lapses on
//! a slow machine.

use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, future::join_all};
use tower_sentinel::{Event, ManualClock, Reason, Sentinel};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::virtual_redis::VirtualRedis;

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
                "key = 'arg:0'\n{strategy} = {{ rate = '7/h' }}\noverrides = {{ vip = {{ rate = '9/h' }} }}"
            ),
        );
        let [first, second] = [0, 1].map(|_| frozen(&text).0.handle());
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
        assert!(first.enter("job").arg("c").cost(8).await.unwrap_err().is_final());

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
    let node = frozen(
        &(rules(&redis.url(), "window = { rate = '3/h' }")
            + "[[rule]]\nresource = 'job'\naccess = { deny = ['bot'] }"),
    )
    .0
    .handle();
    for _ in 0..10 {
        assert_eq!(node.enter("job").origin("bot").await.unwrap_err().reason(), Reason::Access);
    }
    assert_eq!((node.stats().cluster.unwrap().fetches, admitted(&node, "", 9).await), (0, 3));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_spent_key_passes_again_at_its_retry_time() {
    // A window counts a grant for the period plus the lease's life.
    for (strategy, retry) in [("window", ms(69_500)), ("bucket", ms(9000))] {
        let redis = VirtualRedis::start().await;
        let [first, second] = redis.nodes(&format!("{strategy} = {{ rate = '7/70s' }}")).await;
        assert_eq!(admitted(&first, "", 7).await, 7);
        redis.clock.set(ms(1000));
        assert_eq!(second.enter("job").await.unwrap_err().retry_after(), Some(retry), "{strategy}");
        redis.clock.advance(retry - ms(1));
        assert_eq!([admitted(&first, "", 1).await, admitted(&second, "", 1).await], [0, 0]);
        redis.clock.advance(ms(1));
        assert_eq!(admitted(&second, "", 1).await, 1, "{strategy}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_nodes_share_one_queue() {
    let redis = VirtualRedis::start().await;
    let nodes: [Sentinel; 2] = redis.nodes("queue = { rate = '4/s', max_wait = '1.4s' }").await;
    let (mut waiting, mut at_once) = (Vec::new(), Vec::new());
    for node in nodes.iter().cycle().take(20) {
        let mut call = node.enter("job");
        let mut verdict = (&mut call).now_or_never();
        redis.settle(node).await;
        verdict = verdict.or_else(|| (&mut call).now_or_never());
        match verdict {
            Some(verdict) => at_once.push(verdict.err().map(|refusal| refusal.reason())),
            None => waiting.push(call),
        }
    }
    assert_eq!(at_once, [vec![None], vec![Some(Reason::QueueFull); 14]].concat());
    for (place, mut call) in (1..).zip(waiting) {
        redis.clock.set(ms(250 * place - 1));
        assert!((&mut call).now_or_never().is_none(), "call {place} left early");
        redis.clock.advance(ms(1));
        assert!(call.now_or_never().is_some_and(|it| it.is_ok()), "call {place} did not leave");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn per_node_multiplies_the_limit_and_a_shadow_refuses_nothing() {
    let redis = RedisServer::start(&[]);
    let text = rules(&redis.url(), "window = { rate = '4/h' }").replace("= true", "= 'per_node'")
        + "[[rule]]\nname = 'trial'\nresource = 'job'\ncluster = true\nshadow = true\nbucket = { rate = '1/h' }";
    let [first, second] = [0, 1].map(|_| frozen(&text).0.handle());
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
    let text = rules(&redis.url(), "window = { rate = '90/s' }");
    let nodes: [(Sentinel, ManualClock); 3] =
        [0; 3].map(|_| frozen(&text)).map(|(layer, clock)| (layer.handle(), clock));
    let (all, events) = (nodes.each_ref().map(|node| &node.0), Arc::new(Mutex::new(Vec::new())));
    joined(&all, 3).await;
    let seen = Arc::clone(&events);
    all[0].subscribe(move |event| {
        seen.lock().unwrap().extend(if let Event::Cluster { error, .. } = event {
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
    // An outage is told again when its cause changes.
    events.lock().unwrap().dedup();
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
