//! Budgets in the `v1` format keep their counts, also beside nodes that know no other.

use std::net::IpAddr;

use tower_sentinel::Sentinel;
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{admitted, rules};
use crate::cluster_budgets::remaining;
use crate::virtual_redis::VirtualRedis;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/fixtures/redis-v1/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn stored_budgets_keep_their_counts() {
    let redis = VirtualRedis::start().await;
    for (key, hex) in fixture("keys.txt")
        .lines()
        .filter(|it| !it.starts_with('#'))
        .filter_map(|it| it.split_once(' '))
    {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let value: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        let stored = (key, "value", value, "expires", u64::MAX);
        redis::cmd("HSET").arg(stored).exec(&mut redis.server.connect()).unwrap();
    }
    let [node] = redis
        .nodes_with(&format!("cluster.redis = '{}'\n{}", redis.url, fixture("rules.toml")))
        .await;
    for (resource, left) in
        [("window", 2), ("bucket", 2), ("queue", 0), ("large", 400), ("plain", 1)]
    {
        let call = |_| node.enter(resource).arg("ann").ip(IpAddr::from([192, 0, 2, 1]));
        let verdicts = futures_util::future::join_all((0..500).map(call)).await;
        assert_eq!(verdicts.iter().flatten().count(), left, "{resource}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn old_and_new_nodes_share_one_count_and_old_ones_leave_bans_and_grants_alone() {
    const DAY: f64 = 86_400e6;
    for (strategy, limits) in [("window", [400.0, DAY]), ("bucket", [400.0 / DAY, 400.0])] {
        let redis = RedisServer::start(&[]);
        let fields = format!("name = 'it'\nkey = 'arg:0'\n{strategy} = {{ rate = '400/day' }}");
        let (layer, clock) = frozen(&rules(&redis.url(), &fields));
        let new: Sentinel = layer.handle();
        let mut passed = admitted(&new, "a", 1).await;
        let key = redis.run::<Vec<String>>(&format!("KEYS *:{strategy}:*")).remove(0);
        let script =
            redis::Script::new(&(fixture("state.lua") + &fixture(&format!("{strategy}.lua"))));
        let old = |calls: usize| {
            let asked =
                script.key(&key).arg((1, calls, 0, 50_000, &limits)).invoke(&mut redis.connect());
            asked.map(|(granted, _): (usize, u64)| granted).unwrap()
        };
        new.budget("it", "a").grant(10).await.unwrap();
        new.budget("it", "a").ban(ms(3_600_000)).await.unwrap();
        passed += old(5);
        assert_eq!(admitted(&new, "a", 1).await, 0, "{strategy}");
        new.budget("it", "a").unban().await.unwrap();
        assert_eq!(remaining(&new, "a").await, 404, "{strategy}");
        for _ in 0..100 {
            passed += admitted(&new, "a", 3).await + old(2);
            clock.advance(ms(1000));
        }
        assert_eq!(passed, 410, "{strategy}");
    }
}
