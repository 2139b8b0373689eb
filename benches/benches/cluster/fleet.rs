//! What 100 nodes that share all cost Redis, and how soon a view or an edit is there.

use std::time::Duration;

use tower_sentinel::Sentinel;
use tower_sentinel_benches::{median, now, quantile};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::{layer, until};

const NODES: usize = 100;
const RESOURCES: usize = 1000;
const SECONDS: u32 = 5;

fn rules(limit: usize) -> String {
    let rule = |number| {
        format!("[[rule]]\nresource = 'rule {number}'\nwindow = {{ rate = '{limit}/s' }}\n")
    };
    (0..20).map(rule).collect()
}

/// Calls every resource of every node, in about a second.
async fn traffic(nodes: &[Sentinel], names: &[String]) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / NODES as u32);
    for node in nodes {
        ticks.tick().await;
        for name in names {
            node.enter(name).await.unwrap().succeed();
        }
    }
}

pub async fn run() {
    let redis = RedisServer::start(&[]);
    let text = format!(
        "[cluster]\nredis = '{}'\nshare = ['rules', 'statistics']\n{}",
        redis.url(),
        rules(1)
    );
    let mut nodes = Vec::new();
    for _ in 0..NODES {
        nodes.push(layer(&text).handle());
        tokio::time::sleep(Duration::from_secs(1) / NODES as u32).await;
    }
    let names: Vec<String> =
        (0..RESOURCES).map(|number| format!("GET api.v1.collection{number}.by-id")).collect();
    traffic(&nodes, &names).await;
    traffic(&nodes, &names).await;
    until("all have reported", async || nodes[0].nodes().await.unwrap().len() == NODES).await;

    redis.run::<()>("CONFIG RESETSTAT");
    let (start, cpu) = (now(), redis.cpu());
    for _ in 0..SECONDS {
        traffic(&nodes, &names).await;
    }
    let seconds = start.elapsed().as_secs_f64();
    let share = (redis.cpu() - cpu) / seconds;
    let reports = redis.script_calls() as f64 / seconds;
    let bytes: usize =
        redis.run(&format!("STRLEN sentinel:v2:statistics:{}", nodes[0].stats().fleet.unwrap().id));
    println!(
        "\nfleet: {reports:.0} reports a second of {} kB take {:.1}% of a core in Redis",
        bytes / 1000,
        100.0 * share
    );

    let (mut views, mut edits) = (Vec::new(), Vec::new());
    for round in 2..22 {
        let start = now();
        let view = nodes[0].fleet_stats(None).await.unwrap();
        views.push(start.elapsed().as_secs_f64() * 1e3);
        assert!(
            view.resources.len() == RESOURCES && view.resources[0].total.passed >= 6 * NODES as u64
        );
        let (start, text) = (now(), rules(round));
        nodes[round].publish(&text, "benchmark", None).await.unwrap();
        until("all have it", async || nodes.iter().all(|node| node.rules().to_toml() == text))
            .await;
        edits.push(start.elapsed().as_secs_f64() * 1e3);
    }
    for (what, times) in
        [("the fleet's view takes", views), ("an edit is in force on all in", edits)]
    {
        println!(
            "fleet: {what} {:.0} ms, and at worst {:.0} ms",
            median(&times),
            quantile(&times, 1.0)
        );
    }
}
