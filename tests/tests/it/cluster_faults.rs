//! A Redis that is far, slow, busy, full or holds what is not ours lets no spent key pass.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tower_sentinel::stats::ClusterStats;
use tower_sentinel::{Event, Reason, Sentinel};
use tower_sentinel_tests::proxy::Mishap;
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{admitted, joined, rules};

const DAILY: &str = "name = 'it'\nkey = 'arg:0'\nwindow = { rate = '100/day' }";

pub fn state(node: &Sentinel) -> ClusterStats {
    node.stats().cluster.unwrap()
}

async fn spend(url: &str, keys: impl IntoIterator<Item = impl ToString>) {
    let node = frozen(&rules(url, DAILY)).0.handle();
    for key in keys {
        node.enter("job").arg(key.to_string()).cost(100).await.unwrap().succeed();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_new_node_waits_for_a_handshake_that_outlasts_its_timeout() {
    let redis = RedisServer::start(&["--requirepass", "hunter2"]);
    let with_password = |url: &str| url.replace("//", "//:hunter2@") + "/3";
    spend(&with_password(&redis.url()), ["a"]).await;
    let far = with_password(&redis.proxy(ms(300)).await.url);
    let node = layer(&rules(&far, DAILY).replace("'3s'", "'1s'")).handle();
    assert_eq!(tokio::join!(admitted(&node, "a", 100), admitted(&node, "b", 200)), (0, 100));
    assert_eq!((state(&node).outages, state(&node).unanswered), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn one_slow_reply_is_no_outage() {
    let redis = RedisServer::start(&[]);
    spend(&redis.url(), ["a", "b"]).await;
    let proxy = redis.proxy(ms(0)).await;
    // By default a call waits out a lost packet.
    let patient = layer(&rules(&proxy.url, DAILY).replace(", timeout = '3s'", "")).handle();
    proxy.cause(Mishap::Stalled(ms(220)));
    assert_eq!((admitted(&patient, "a", 10).await, proxy.mishaps()), (0, 1));

    // With less patience it follows `on_outage`, and the next call has Redis's answer again.
    let hasty =
        layer(&rules(&proxy.url, DAILY).replace("'3s'", "'100ms', on_outage = 'refuse'")).handle();
    until("it is connected", async || state(&hasty).connected).await;
    proxy.cause(Mishap::Stalled(ms(500)));
    let reason = async || hasty.enter("job").arg("b").await.unwrap_err().reason();
    assert_eq!(reason().await, Reason::Outage);
    until("Redis answers again", async || reason().await == Reason::Rate).await;
    assert!(state(&hasty).unanswered > 0);
    assert_eq!([state(&patient).outages, state(&hasty).outages], [0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn thousands_of_keys_at_once_wait_and_no_spent_one_passes() {
    let redis = RedisServer::start(&[]);
    spend(&redis.url(), (0..6000).step_by(60)).await;
    let node = frozen(&rules(&redis.url(), DAILY)).0.handle();
    let verdicts = join_all((0..6000).map(|key| node.enter("job").arg(key.to_string()))).await;
    assert!(verdicts.iter().enumerate().all(|(key, verdict)| verdict.is_ok() == (key % 60 != 0)));
    assert_eq!((state(&node).outages, state(&node).unanswered), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn past_the_longest_backlog_calls_are_refused_and_counted() {
    let redis = RedisServer::start(&[]);
    let node = frozen(&rules(&redis.url(), DAILY).replace("'3s'", "'60s'")).0.handle();
    joined(&[&node], 1).await;
    redis.signal("STOP");
    let mut calls: Vec<_> = (0..65_600).map(|key| node.enter("job").arg(key.to_string())).collect();
    let verdicts = calls.iter_mut().filter_map(futures_util::FutureExt::now_or_never);
    let reasons: Vec<_> = verdicts.map(|verdict| verdict.unwrap_err().reason()).collect();
    assert_eq!((reasons, state(&node).backlogged), (vec![Reason::Outage; 64], 64));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_frees_no_spent_key_and_says_that_it_is_full() {
    let redis = RedisServer::start(&[]);
    spend(&redis.url(), ["a"]).await;
    redis.run::<()>("CONFIG SET maxmemory 1");
    let node = frozen(&rules(&redis.url(), &format!("{DAILY}\nban = '1h'"))).0.handle();
    assert_eq!([admitted(&node, "a", 5).await, admitted(&node, "new", 5).await], [0, 5]);
    let ClusterStats { connected, problem, unanswered, .. } = state(&node);
    assert!(
        connected && unanswered == 5 && problem.as_ref().unwrap().contains("OOM"),
        "{problem:?}"
    );

    redis.run::<()>("CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru");
    let node = frozen(&rules(&redis.url(), DAILY)).0.handle();
    let warns = async || state(&node).problem.is_some_and(|it| it.contains("volatile-lru"));
    until("it warns of eviction", warns).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn foreign_data_is_an_error_for_its_key_alone_and_is_left_as_it_is() {
    let strategies = [
        "window = { rate = '1/h' }",
        "bucket = { rate = '1/h' }",
        "queue = { rate = '1/h' }",
        "quota = { rate = '1/day' }",
        "concurrency = { limit = 1 }",
    ];
    let values: [&[u8]; 7] = [
        b"hello",
        b"",
        b"\x90",
        b"\x92\x01\xa1x",
        b"\x81\x01\x02",
        b"\xdc\xff",
        b"\x92\x01\xcb\x7f\xf8\0\0\0\0\0\0",
    ];
    let redis = RedisServer::start(&[]);
    for strategy in strategies {
        let text = rules(&redis.url(), &format!("key = 'arg:0'\non_outage = 'refuse'\n{strategy}"));
        let _held =
            tower_sentinel_tests::layer(&text).handle().enter("job").arg("a").await.unwrap();
        let name = strategy.split(' ').next().unwrap();
        let key = redis.run::<Vec<String>>(&format!("KEYS sentinel:v?:{name}:*")).remove(0);
        let account = format!("sentinel:v2:account:{{{key}}}");
        let commands = values.map(|value| redis::cmd("SET").arg(&key).arg(value).clone());
        let others = [
            redis::cmd("LPUSH").arg((&key, "x")).clone(),
            redis::cmd("SET").arg((&account, "x")).clone(),
        ];
        for (number, command) in commands.into_iter().chain(others).enumerate() {
            redis.run::<()>(&format!("DEL {key} {account}"));
            command.exec(&mut redis.connect()).unwrap();
            let before: Option<Vec<u8>> = redis.run(&format!("DUMP {key}"));
            let (layer, clock) = frozen(&text);
            clock.set_wall(wall_time());
            let (node, told) = (layer.handle(), Arc::new(Mutex::new(Vec::new())));
            let seen = Arc::clone(&told);
            node.subscribe(move |event| {
                if let Event::ClusterProblem { problem, .. } = event {
                    seen.lock().unwrap().push(problem.to_string());
                }
            });
            for _ in 0..2 {
                assert_eq!(
                    node.enter("job").arg("a").await.unwrap_err().reason(),
                    Reason::Outage,
                    "{name} {number}"
                );
            }
            assert_eq!(admitted(&node, &number.to_string(), 2).await, 1);
            let told = told.lock().unwrap();
            assert!(told.len() == 1 && told[0].contains(&key), "{told:?}");
            assert_eq!((state(&node).outages, redis.run(&format!("DUMP {key}"))), (0, before));
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_is_reported_by_its_present_cause() {
    let mut redis = RedisServer::start(&["--requirepass", "other"]);
    redis.stop();
    let node = layer(&rules(&redis.url().replace("//", "//:hunter2@"), DAILY)).handle();
    let says = async |words: &str| {
        state(&node).error.is_some_and(|it| it.contains(words) && !it.contains("hunter2"))
    };
    until("the connection is refused", async || says("refused").await).await;
    redis.restart();
    until("the password is", async || says("WRONGPASS").await).await;
    assert_eq!(state(&node).outages, 1);
}
