//! `concurrency` with `cluster = true`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tower_sentinel::{Reason, Sentinel};
use tower_sentinel_tests::proxy::Mishap;
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{admitted, joined, rules};
use crate::cluster_budgets::remaining;
use crate::virtual_redis::VirtualRedis;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_nodes_give_a_local_limits_verdicts() {
    let redis = VirtualRedis::start().await;
    let fields = "name = 'it'\nkey = 'arg:0'\nconcurrency = { limit = 6 }\noverrides = { b = { limit = 2 } }";
    let (nodes, local): ([Sentinel; 2], _) = (
        redis.nodes(fields).await,
        layer(&format!("[[rule]]\nresource = 'job'\n{fields}")).handle(),
    );
    let (mut rng, mut open) = (fastrand::Rng::with_seed(3), Vec::new());
    for step in 0..600 {
        let (key, cost, node) = (["a", "b"][rng.usize(..2)], rng.u32(..4), &nodes[rng.usize(..2)]);
        if rng.u8(..5) < 2 && !open.is_empty() {
            drop(open.swap_remove(rng.usize(..open.len())));
        } else {
            let [own, shared] = [&local, node].map(|on| on.enter("job").arg(key).cost(cost));
            let verdicts = [own.await, shared.await];
            let [own, shared] = verdicts
                .each_ref()
                .map(|it| it.as_ref().err().map(|it| (it.reason(), it.is_final())));
            assert_eq!(own, shared, "step {step}");
            open.extend(own.is_none().then_some(verdicts));
        }
        redis.advance(ms(50), &nodes).await;
        assert_eq!(remaining(&local, key).await, remaining(node, key).await, "step {step}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_live_call_keeps_its_permit_and_a_dead_nodes_is_free_within_five_seconds() {
    let redis = VirtualRedis::start().await;
    let [holder, other] = redis.nodes("concurrency = { limit = 1 }").await;
    let _entry = holder.enter("job").await.unwrap();
    for _ in 0..20 {
        redis.advance(ms(1500), std::slice::from_ref(&holder)).await;
        assert_eq!(admitted(&other, "", 1).await, 0);
    }
    // Its connection goes with it, and its call releases nothing.
    drop(holder);
    redis.clock.advance(ms(4999));
    assert_eq!(admitted(&other, "", 2).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn calls_wait_in_order_for_permits_and_no_node_starves() {
    let redis = RedisServer::start(&[]);
    let text = rules(&redis.url(), "concurrency = { limit = 3, max_wait = '60s' }");
    let nodes = [0; 3].map(|_| layer(&text).handle());
    let (in_flight, peak, started) = (AtomicU32::new(0), AtomicU32::new(0), AtomicU32::new(0));
    let call = async |node: &Sentinel| {
        let _entry = node.enter("job").await.unwrap();
        let place = started.fetch_add(1, SeqCst);
        peak.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(ms(10)).await;
        in_flight.fetch_sub(1, SeqCst);
        place
    };
    let crowd = join_all((0..200).map(|_| call(&nodes[0])));
    let latecomers = async {
        until("the crowd has the permits", async || started.load(SeqCst) > 5).await;
        join_all(nodes[1..].iter().map(call)).await
    };
    let (crowd, latecomers) = tokio::join!(crowd, latecomers);
    assert_eq!(peak.load(SeqCst), 3);
    assert!(latecomers.iter().all(|place| *place < 150), "{latecomers:?}");
    assert!(crowd[190..].iter().all(|place| *place > 100), "{crowd:?}");
    assert_eq!(nodes[0].stats().rules[0].waiting, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wait_ends_at_its_limit_and_a_caller_who_leaves_takes_no_permit() {
    let redis = VirtualRedis::start().await;
    let nodes @ [first, second] =
        &redis.nodes("name = 'it'\nconcurrency = { limit = 1, max_wait = '1s' }").await;
    let held = first.enter("job").await.unwrap();
    let mut calls = [0; 3].map(|_| second.enter("job"));
    for call in &mut calls {
        assert!(call.now_or_never().is_none());
        redis.advance(ms(0), nodes).await;
        assert!(call.now_or_never().is_none());
    }
    let [leaves, stays, gives_up] = calls;
    drop((leaves, held));
    // The release must land before the clock lets the other node ask again.
    redis.advance(ms(0), nodes).await;
    redis.advance(ms(100), nodes).await;
    let entry = stays.now_or_never().unwrap().unwrap();
    redis.advance(ms(900), nodes).await;
    assert_eq!(gives_up.now_or_never().unwrap().unwrap_err().reason(), Reason::Concurrency);
    drop(entry);
    redis.advance(ms(1), nodes).await;
    assert_eq!(remaining(first, "").await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_takes_its_permit_after_its_turn_in_a_queue() {
    let redis = VirtualRedis::start().await;
    let queue = "[[rule]]\nresource = 'job'\nqueue = { rate = '1/s', max_wait = '5s' }";
    let nodes @ [node] =
        &redis.nodes(&format!("name = 'it'\nconcurrency = {{ limit = 2 }}\n{queue}")).await;
    let _first = node.enter("job").await.unwrap();
    let mut second = node.enter("job");
    for _ in 0..2 {
        assert!((&mut second).now_or_never().is_none());
        redis.advance(ms(0), nodes).await;
    }
    assert_eq!(remaining(node, "").await, 1);
    redis.clock.advance(ms(1000));
    let _second = second.await.unwrap();
    assert_eq!(remaining(node, "").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_lost_reply_leaks_no_permit_and_an_outage_gives_each_node_its_share() {
    let mut redis = RedisServer::start(&[]);
    let proxy = redis.proxy(Duration::ZERO).await;
    let text = rules(&proxy.url, "name = 'it'\nconcurrency = { limit = 4 }");
    let [node, other] = [0; 2].map(|_| layer(&text).handle());
    joined(&[&node, &other], 2).await;
    proxy.cause(Mishap::Lost);
    let _held = node.enter("job").await.unwrap();
    assert_eq!((proxy.mishaps(), remaining(&other, "").await), (1, 3));

    redis.stop();
    until("the outage is known", async || !node.stats().cluster.unwrap().connected).await;
    let _second = node.enter("job").await.unwrap();
    assert_eq!(admitted(&node, "", 5).await, 0);
    redis.restart();
    let knows_both = async || other.budget("it", "").read().await.is_ok_and(|it| it.remaining == 2);
    until("Redis has learnt of both permits", knows_both).await;
}
