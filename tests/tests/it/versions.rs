//! Versions, differences and roll-back on a node that shares nothing, and what an edit restarts.

use tower_sentinel::{FleetError, Rules, SentinelLayer};
use tower_sentinel_tests::*;

use crate::dashboard::{admin, dashboard, json, serve};

const FIRST: &str = "cluster.redis = 'redis://:hunter2@127.0.0.1:1'\n# first\n[[rule]]\nresource = '/a'\nwindow = { rate = '1/h' }\n";

#[tokio::test]
async fn an_edit_is_previewed_listed_compared_and_rolled_back_in_the_watched_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sentinel.toml");
    std::fs::write(&path, FIRST).unwrap();
    let layer = SentinelLayer::watch(&path).unwrap();
    let site = serve(&layer, dashboard(&layer)).await;
    let text = async |target: &str| site.send(admin(target), "").await.into_body();
    let edited = text("/api/rules").await.replace("resource", "name = 'a'\nresource");

    let (_, preview) = json(&site, admin("POST /api/rules/validate"), &edited).await;
    assert_eq!(
        preview["restarts"][0],
        "the budgets of `/a window/1h` start again, since it becomes `a`"
    );
    assert!(preview["difference"].as_str().unwrap().contains("\n+name = 'a'\n"));
    assert_eq!(json(&site, admin("PUT /api/rules?author=a%0Ab"), &edited).await.0, 422);
    assert_eq!(json(&site, admin("PUT /api/rules?author=Ann"), &edited).await.0, 200);

    let difference = text("/api/versions/difference?from=2&to=1").await;
    assert!(difference.contains("\n-name = 'a'\n"), "{difference}");
    for shown in [difference, preview.to_string(), text("/api/rules?version=1").await] {
        assert!(shown.contains("# first") && !shown.contains("hunter2"), "{shown}");
    }
    let roll_back = || admin("POST /api/rules/rollback").header("content-type", "application/json");
    assert_eq!(
        json(&site, roll_back().header("if-match", "\"old\""), r#"{"version":1}"#).await.0,
        412
    );
    assert_eq!(json(&site, roll_back(), r#"{"version":9}"#).await.0, 404);
    assert_eq!(json(&site, roll_back(), r#"{"version":1,"author":"Bob"}"#).await.1["saved"], true);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), FIRST);

    std::fs::write(&path, "rule = []").unwrap();
    until("the file is loaded", async || layer.handle().stats().rules.is_empty()).await;
    let (_, versions) = json(&site, admin("/api/versions"), "").await;
    let authors: Vec<_> = versions
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["number"], it["author"]))
        .collect();
    assert_eq!(authors, ["4 \"file\"", "3 \"Bob\"", "2 \"Ann\"", "1 \"start\""]);
    assert_eq!(json(&site, admin("/api/stats?node=all"), "").await.0, 404);

    let watcher = serve(&layer, dashboard(&layer).read_only()).await;
    assert_eq!(json(&watcher, roll_back(), r#"{"version":1}"#).await.0, 403);
}

#[tokio::test]
async fn twenty_versions_are_kept_and_an_edit_of_an_old_one_is_refused() {
    let node = layer("rule = []").handle();
    for number in 1..=30 {
        node.publish(&format!("rule = [] # {number}"), "ann", Some(number)).await.unwrap();
    }
    let stale = node.publish("rule = []", "bob", Some(30)).await.unwrap_err();
    assert!(matches!(&stale, FleetError::Outdated(Some(newest)) if newest.number == 31), "{stale}");
    let numbers: Vec<u64> = node.versions().await.unwrap().iter().map(|it| it.number).collect();
    assert_eq!(numbers, (12..=31).rev().collect::<Vec<_>>());
}

#[test]
fn what_would_start_again_is_told_with_its_cause() {
    let old = "cluster.redis = 'redis://127.0.0.1:1'\n[[rule]]\nname = 'a'\nresource = '/a'\nkey = 'ip'\ncluster = true\nwindow = { rate = '1/h' }";
    for (from, to, cause) in [
        ("'1/h'", "'9/h'", None),
        ("'/a'", "'/b'", None),
        ("name = 'a'", "name = 'b'", Some("it becomes `b`")),
        ("'a'\nresource = '/a'", "'b'\nresource = '/b'", Some("it is gone, and `b` is new")),
        ("'ip'", "'origin'", Some("its key changes")),
        ("window", "bucket", Some("its strategy changes")),
        ("= true", "= false", Some("its `cluster` changes")),
        ("cluster.redis", "cluster.namespace = 'x'\ncluster.redis", Some("the namespace changes")),
    ] {
        let [old, new] = [old, &old.replace(from, to)].map(|text| Rules::from_toml(text).unwrap());
        let expected = cause.map(|cause| format!("the budgets of `a` start again, since {cause}"));
        assert_eq!(new.restarts_from(&old), Vec::from_iter(expected), "{to}");
    }
}
