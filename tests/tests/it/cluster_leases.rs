//! How much of a limit leases leave usable, and how many round trips they save.

use tower_sentinel::Sentinel;
use tower_sentinel_tests::*;

use crate::cluster::admitted;
use crate::cluster_budgets::remaining;
use crate::virtual_redis::VirtualRedis;

/// A burst's calls come one by one, which is what makes a node take a lease that it will not use.
async fn burst(node: &Sentinel, calls: usize) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        passed += admitted(node, "", 1).await;
    }
    passed
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn bursts_at_three_quarters_of_a_limit_are_not_refused() {
    for strategy in ["window", "bucket"] {
        let redis = VirtualRedis::start().await;
        let nodes: [Sentinel; 4] =
            redis.nodes(&format!("{strategy} = {{ rate = '1000/s' }}")).await;
        let (mut rng, mut passed) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200 {
            passed += burst(&nodes[rng.usize(..4)], 20).await;
            redis.advance(ms(rng.u64(13..=41)), &nodes).await;
        }
        assert!(passed > 3960, "{strategy}: {passed} of 4000");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_end_of_a_limit_is_usable_before_the_first_refusal_and_all_of_it_after() {
    for strategy in ["window = { rate = '20000/min' }", "quota = { rate = '20000/day' }"] {
        let redis = VirtualRedis::start().await;
        let nodes: [Sentinel; 8] = redis.nodes(&format!("name = 'it'\n{strategy}")).await;
        nodes[0].budget("it", "").charge(19_000).await.unwrap();
        let (mut passed, mut before_refusal) = (0, None);
        for node in nodes.iter().cycle().take(80) {
            let own = burst(node, 20).await;
            passed += own;
            before_refusal = before_refusal.or((own < 20).then_some(passed));
            redis.advance(ms(30), &nodes).await;
        }
        assert!(
            passed == 1000 && before_refusal > Some(900),
            "{strategy}: {passed}, {before_refusal:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_long_period_leases_and_what_is_unused_goes_back_exactly() {
    let settling = "quota = { rate = '100000/day' }\ncount_if = ['success']\nban = '1h'";
    for strategy in
        ["window = { rate = '100000/day' }", "quota = { rate = '100000/day' }", settling]
    {
        let redis = VirtualRedis::start().await;
        let nodes: [Sentinel; 4] =
            redis.nodes(&format!("name = 'it'\nkey = 'arg:0'\n{strategy}")).await;
        let fetches =
            || nodes.iter().map(|node| node.stats().cluster.unwrap().fetches).sum::<u64>();
        let mut trips = 0;
        for tick in 0..600 {
            let before = fetches();
            for node in &nodes {
                node.enter("job").arg("a").await.unwrap().succeed();
            }
            trips += if tick >= 200 { fetches() - before } else { 0 };
            redis.advance(ms(5), &nodes).await;
        }
        assert!(trips < 1600 / 20, "{strategy}: {trips} trips for 1600 calls");
        redis.advance(ms(500), &nodes).await;
        assert_eq!(remaining(&nodes[0], "a").await, 100_000 - 2400, "{strategy}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_pays_for_its_calls_real_costs_and_cannot_be_spent_on_top_of_a_debt() {
    let redis = VirtualRedis::start().await;
    let nodes @ [node] =
        &redis.nodes("name = 'it'\nsettle = true\nwindow = { rate = '1000/h' }").await;
    assert_eq!(burst(node, 200).await, 200);
    redis.advance(ms(1), nodes).await;
    let entry = node.enter("job").await.unwrap();
    redis.advance(ms(1), nodes).await;
    entry.charge(1500);
    entry.succeed();
    assert_eq!(burst(node, 10).await, 0);
    assert_eq!(node.budget("it", "").read().await.unwrap().debt, 700);
}
