//! Settling, bans, plans, quotas, headers and changes by hand, across nodes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tower_sentinel::{BudgetError, Loader, ManualClock, Reason, Rules, Sentinel, SentinelLayer};
use tower_sentinel_tests::proxy::Mishap;
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{admitted, rules};
use crate::virtual_redis::VirtualRedis;

pub const LOGIN: &str = "name = 'it'\nkey = 'arg:0'\nwindow = { rate = '5/15min' }\n\
    count_if = ['failure']\nreset_if = ['success']\nban = '15min'";

pub async fn remaining(node: &Sentinel, key: &str) -> u64 {
    node.budget("it", key).read().await.unwrap().remaining
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn parallel_wrong_passwords_ban_on_all_nodes_and_right_ones_ban_nobody() {
    let redis = VirtualRedis::start().await;
    let nodes: [Sentinel; 3] = redis.nodes(LOGIN).await;
    for (account, is_right) in [("ann", false), ("bob", true)] {
        let tries = nodes.iter().cycle().take(50).map(|node| node.enter("job").arg(account));
        let checked: Vec<_> = join_all(tries).await.into_iter().flatten().collect();
        assert_eq!(checked.len(), 5);
        checked.into_iter().for_each(|entry| if is_right { entry.succeed() } else { entry.fail() });
        redis.advance(ms(500), &nodes).await;
        for node in &nodes {
            let refusal = node.enter("job").arg(account).await.err();
            let refusal = refusal.map(|it| (it.reason(), it.retry_after().unwrap().as_secs()));
            assert_eq!(refusal, (!is_right).then_some((Reason::Banned, 900)));
        }
    }
    let begun = nodes.iter().map(|node| node.stats().rule("it").unwrap().bans);
    assert_eq!(begun.sum::<u64>(), 1);
    assert_eq!(nodes[0].stats().rule("it").unwrap().banned[0].key, "ann");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_change_by_hand_holds_on_other_nodes_within_a_second_despite_leases_and_refusals() {
    let redis = VirtualRedis::start().await;
    let fields = "name = 'it'\nkey = 'arg:0'\nwindow = { rate = '1000/day' }\nplan = 'arg:1'\nplans = { staff = 'unlimited' }";
    let nodes @ [support, busy] = &redis.nodes(fields).await;
    let flood = async |key: &str, plan: &str| {
        let mut passed = 0;
        for _ in 0..100 {
            passed += usize::from(busy.enter("job").arg(key).arg(plan).await.is_ok());
            redis.advance(ms(10), nodes).await;
        }
        passed
    };
    for (key, plan) in [("a", "none"), ("b", "staff")] {
        assert_eq!(flood(key, plan).await, 100);
        support.budget("it", key).ban(Duration::from_secs(3600)).await.unwrap();
        flood(key, plan).await;
        assert_eq!([flood(key, plan).await, flood(key, plan).await], [0, 0], "{plan}");
        support.budget("it", key).unban().await.unwrap();
        flood(key, plan).await;
        assert_eq!(flood(key, plan).await, 100, "{plan}");
    }
    support.budget("it", "c").charge(1000).await.unwrap();
    assert_eq!([flood("c", "").await, flood("c", "").await, flood("c", "").await], [0; 3]);
    support.budget("it", "c").grant(7).await.unwrap();
    assert_eq!(flood("c", "").await, 7);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_keys_plan_and_a_quotas_count_outlast_the_node() {
    let redis = RedisServer::start(&[]);
    let fields = "name = 'it'\nkey = 'arg:0'\nquota = { rate = '2/month' }\nplan = 'arg:1'\nplans = { pro = { rate = '9/month' } }";
    let node = || layer(&rules(&redis.url(), fields)).handle();
    node().enter("job").arg("a").arg("pro").cost(4).await.unwrap().succeed();
    let budget = node().budget("it", "a").read().await.unwrap();
    assert_eq!((budget.limit, budget.remaining, budget.plan.as_deref()), (9, 5, Some("pro")));
    assert_eq!([admitted(&node(), "a", 5).await, admitted(&node(), "b", 5).await], [0, 2]);
    for key in redis.run::<Vec<String>>("KEYS *") {
        assert!(
            key.starts_with("sentinel:v") && redis.run::<i64>(&format!("PTTL {key}")) > 0,
            "{key}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn headers_tell_what_the_whole_cluster_has_left() {
    let redis = VirtualRedis::start().await;
    let text = rules(&redis.url, "quota = { rate = '3/day' }").replace("'job'", "'/a'");
    let rules =
        Rules::from_toml(&format!("http.ratelimit_headers = 'x-ratelimit'\n{text}")).unwrap();
    let layer = || SentinelLayer::builder().clock(redis.clock.clone()).build(rules.clone());
    let (apps, mut told) =
        ([layer(), layer()].map(|layer| web::anything().layer(layer)), Vec::new());
    for app in apps.iter().cycle().take(4) {
        let response = web::call(app, web::request("/a")).await;
        let header =
            |name| response.headers()[format!("x-ratelimit-{name}")].to_str().unwrap().to_owned();
        told.push(format!(
            "{} {}/{}",
            response.status().as_u16(),
            header("remaining"),
            header("limit")
        ));
    }
    assert_eq!(told, ["200 2/3", "200 1/3", "200 0/3", "429 0/3"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rule_counts_other_traffic_on_all_nodes() {
    for strategy in [
        "window = { rate = '3/h' }",
        "bucket = { rate = '3/h' }",
        "quota = { rate = '3/day' }",
        "concurrency = { limit = 3 }",
    ] {
        let redis = VirtualRedis::start().await;
        let nodes @ [reader, writer] = &redis.nodes(&format!("counts = 'write'\n{strategy}")).await;
        let mut writes = Vec::new();
        for reads in [9, 9, 0, 0] {
            writes.push(writer.enter("write").await.unwrap());
            redis.advance(ms(1), nodes).await;
            assert_eq!(admitted(reader, "", 9).await, reads, "{strategy}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_that_one_cluster_rule_refuses_or_whose_caller_leaves_spends_nothing() {
    let redis = VirtualRedis::start().await;
    let second =
        "[[rule]]\nresource = 'job'\nkey = 'arg:0'\ncluster = true\nwindow = { rate = '1/h' }";
    let nodes @ [node] =
        &redis.nodes(&format!("name = 'it'\nwindow = {{ rate = '9/h' }}\n{second}")).await;
    assert_eq!(admitted(node, "a", 5).await, 1);
    // Redis must not answer before the caller has left.
    redis.server.signal("STOP");
    assert!(futures_util::FutureExt::now_or_never(node.enter("job").arg("b")).is_none());
    redis.server.signal("CONT");
    redis.advance(ms(1), nodes).await;
    assert_eq!((remaining(node, "").await, admitted(node, "b", 1).await), (8, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_settlement_whose_reply_is_lost_counts_once() {
    let redis = RedisServer::start(&[]);
    let proxy = redis.proxy(ms(0)).await;
    for (strategy, real, left) in
        [("window", 10, 50), ("window", 45, 15), ("bucket", 10, 50), ("quota", 10, 50)]
    {
        let fields = format!(
            "name = 'it'\nkey = 'arg:0'\nsettle = true\n{strategy} = {{ rate = '100/week' }}"
        );
        let (node, key) = (layer(&rules(&proxy.url, &fields)).handle(), real.to_string());
        node.enter("job").arg(&*key).cost(40).await.unwrap().succeed();
        let entry = node.enter("job").arg(&*key).cost(30).await.unwrap();
        let before = proxy.mishaps();
        proxy.cause(Mishap::Lost);
        entry.charge(real);
        entry.succeed();
        assert_eq!(
            (remaining(&node, &key).await, proxy.mishaps()),
            (left, before + 1),
            "{strategy}"
        );
        assert_eq!(node.stats().cluster.unwrap().outages, 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_settlement_during_an_outage_counts_once_when_redis_is_back() {
    let redis = RedisServer::start(&[]);
    let text = rules(&redis.url(), "name = 'it'\nsettle = true\nwindow = { rate = '100/h' }");
    let node = layer(&text.replace("'3s'", "'1s'")).handle();
    let entry = node.enter("job").cost(10).await.unwrap();
    redis.signal("STOP");
    entry.charge(25);
    entry.succeed();
    until("the outage is known", async || !node.stats().cluster.unwrap().connected).await;
    let error = node.budget("it", "").grant(1).await.unwrap_err();
    assert!(matches!(error, BudgetError::Redis(_)), "{error}");
    redis.signal("CONT");
    until("Redis is back", async || node.stats().cluster.unwrap().connected).await;
    assert_eq!(remaining(&node, "").await, 75);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_reply_that_comes_after_a_call_has_read_the_clock_bans_nobody() {
    let redis = RedisServer::start(&[]);
    for strategy in ["concurrency = { limit = 9 }", "window = { rate = '9/h' }"] {
        let (clock, racer) = (ManualClock::new(), Arc::new(Mutex::new(None::<Sentinel>)));
        let (own_clock, own_racer) = (clock.clone(), Arc::clone(&racer));
        // An extractor runs between the reading of the clock and the decision.
        let loader = Loader::new().key("slow", move |_| {
            if let Some(node) = own_racer.lock().unwrap().take() {
                own_clock.advance(ms(1));
                let refuse_nothing = async { node.budget("it", "a").unban().await.unwrap() };
                block_in_place(|| Handle::current().block_on(refuse_nothing));
            }
            Some("a".into())
        });
        let text = rules(&redis.url(), &format!("name = 'it'\nkey = 'custom:slow'\n{strategy}"));
        let layer = SentinelLayer::builder()
            .clock(clock)
            .build(loader.toml(&text.replace("'job'", "'/a'")).unwrap());
        let app = web::anything().layer(layer.clone());
        assert_eq!(web::status(&app, web::request("/a")).await, 200);
        *racer.lock().unwrap() = Some(layer.handle());
        assert_eq!(web::status(&app, web::request("/a")).await, 200, "{strategy}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_spent_key_stays_spent_when_its_period_is_lengthened() {
    for (old, new, later) in [
        ("window = { rate = '2/3s' }", "window = { rate = '2/h' }", 60),
        ("quota = { rate = '2/hour' }", "quota = { rate = '2/month' }", 86_400),
    ] {
        let redis = VirtualRedis::start().await;
        let [node] = redis.nodes(&format!("name = 'it'\n{old}")).await;
        assert_eq!(admitted(&node, "", 3).await, 2);
        node.replace(Rules::from_toml(&rules(&redis.url, &format!("name = 'it'\n{new}"))).unwrap())
            .unwrap();
        assert_eq!(admitted(&node, "", 3).await, 0);
        redis.clock.advance(Duration::from_secs(later));
        assert_eq!(admitted(&node, "", 3).await, 0, "{new}");
    }
}
