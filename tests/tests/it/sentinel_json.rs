//! Java Sentinel's rule files.

use tower_sentinel::internal::Validated;
use tower_sentinel::{Loader, Rules, SentinelKind};

fn written(rules: &Rules) -> String {
    format!("{:?}", rules.set().to_file())
}

/// Also checks that what `import` would print loads as the same rules.
#[track_caller]
fn assert_imports(json: &str, toml: &str) {
    let imported = Loader::offline().sentinel_json(json).unwrap();
    assert_eq!(
        written(&imported),
        written(&Loader::offline().toml(toml).unwrap()),
        "\n{}",
        imported.to_toml()
    );
    assert_eq!(written(&imported), written(&Loader::offline().toml(&imported.to_toml()).unwrap()));
}

#[test]
fn flow_rules_keep_their_meaning() {
    assert_imports(
        r#"[{resource: "GET:/a/{id}", count: "3.5"}, {resource: "GET:/a/{id}", count: 3.5, id: 2}, // a duplicate
            {resource: "shop.Cart/Add", grade: 0, count: 2, controlBehavior: 2},
            {resource: "GET:http://users/{id}", count: 0.2, controlBehavior: 3, warmUpPeriodSec: null},
            {resource: "/r", count: 5, strategy: 1, refResource: "/w"},
            {resource: "db", count: 5, strategy: 2, refResource: "/checkout"},
            {resource: "POST:/v[0-9]", regex: true, count: 1},
            {resource: "shop.Cart/.*", regex: true, count: 1},
            {resource: "/s/*", count: 1, strategy: 7},]"#,
        r#"rule = [
            { resource = "GET /a/{id}", window = { rate = "3/s" } },
            { resource = "/shop.Cart/Add", concurrency = { limit = 2 } },
            { resource = "GET:http://users/{id}", queue = { rate = "0.2/s", max_wait = "500ms", warm_up = { over = "10s" } } },
            { resource = "/r", counts = "/w", window = { rate = "5/s" } },
            { resource = "db", via = "/checkout", window = { rate = "5/s" } },
            { resource = { regex = "/v[0-9]", method = "POST" }, key = "template", window = { rate = "1/s" } },
            { resource = { regex = "/?(?:shop.Cart/.*)" }, key = "template", window = { rate = "1/s" } },
            { resource = "/s/%2A", enabled = false, window = { rate = "1/s" } }]"#,
    );
}

#[test]
fn other_means_each_origin_that_has_no_rule_of_its_own() {
    assert_imports(
        r#"[{resource: "/a", limitApp: "vip", count: 6}, {resource: "/a", limitApp: "other", count: 2}, {resource: "/b", limitApp: "other", count: 2, controlBehavior: 2}]"#,
        r#"rule = [
            { resource = "/a", origin = "vip", window = { rate = "6/s" } },
            { resource = "/a", origin = { except = ["", "vip"] }, key = "origin", missing_key = "skip", window = { rate = "2/s" } },
            { resource = "/b", origin = { except = [""] }, queue = { rate = "2/s", max_wait = "500ms" } }]"#,
    );
}

#[test]
fn breakers_params_and_authority_import_from_a_dashboards_reply() {
    assert_imports(
        r#"{success: true, data: [
            {app: "x", resource: "/a", grade: 0, count: 50, timeWindow: 2, slowRatioThreshold: 0.5},
            {app: "x", rule: {resource: "/a", paramIdx: -1, count: 3, burstCount: 2, paramFlowItemList: [{object: 7, count: 8, classType: "int"}]}},
            {rule: {resource: "/b", limitApp: "web, 10.0.0.*", strategy: "White"}}, {resource: "/b", limitApp: "x", strategy: 1}]}"#,
        r#"rule = [
            { resource = "/a", breaker = { max_slow_ratio = 0.5, slow_above = "50ms", min_requests = 5, window = "1s", open_for = "2s" } },
            { resource = "/a", key = "arg:-1", missing_key = "skip", bucket = { rate = "3/s", burst = 5 }, overrides = { 7 = { rate = "8/s", burst = 10 } } },
            { resource = "/b", access = { allow = ["web", "origin:10.0.0.*"] } },
            { resource = "/b", enabled = false, access = { deny = ["x"] } }]"#,
    );
}

#[test]
fn gateway_rules_cover_their_apis_paths() {
    assert_imports(
        r#"[{apiName: "shop", predicateItems: [{pattern: "/a.b"}, {pattern: "/c/**", matchStrategy: 1}]},
            {resource: "shop", resourceMode: 1, count: 2, interval: 1, intervalUnit: 1, paramItem: {parseStrategy: 2, fieldName: "X-T", pattern: "t", matchStrategy: 3}},
            {resource: "route", count: 5, controlBehavior: 2}]"#,
        r#"rule = [
            { resource = { regex = '/a\.b|/c(?:/.*)?' }, key = "header:x-t", missing_key = "skip", only_keys = ".*t.*", bucket = { rate = "2/min", burst = 2 } },
            { resource = "route", queue = { rate = "5/s", max_wait = "499999us" } }]"#,
    );
}

#[test]
fn system_rules_merge_and_cluster_mode_goes_to_redis() {
    assert_imports(
        "[{qps: 90, avgRt: -1, maxThread: 2}, {qps: 50, highestCpuUsage: 0.8, highestSystemLoad: 4, avgRt: 200}, {qps: -1}]",
        "[overload]\nmax_rate = '50/s'\nmax_in_flight = 3\nmax_latency = '200ms'\nmax_cpu = 0.8\nmax_load = 4.0",
    );
    assert_imports(
        r#"[{resource: "/a", count: 9, clusterMode: true, clusterConfig: {flowId: 1, thresholdType: 1}},
            {resource: "/b", count: 9, clusterMode: true, clusterConfig: {flowId: 2, fallbackToLocalWhenFail: false}}]"#,
        r#"rule = [{ resource = "/a", cluster = true, window = { rate = "9/s" } }, { resource = "/b", cluster = "per_node", on_outage = "allow", window = { rate = "9/s" } }]"#,
    );
}

#[test]
fn what_cannot_be_honoured_is_an_error_that_names_the_rule() {
    let cases = [
        ("count: -1", "`count`: cannot be negative"),
        ("cuont: 1, grade: 1", "is `cuont` meant to be it?"),
        ("count: 'many'", "\"many\" is not a number"),
        ("count: 1, count: 2", "given twice"),
        ("threshold: 5, controlBehavior: 1", "sentinel-golang"),
        ("count: 5, strategy: 1", "`refResource`: is missing"),
        ("count: 2, grade: 1, timeWindow: 5", "is a ratio"),
        ("count: 2, grade: 2", "`timeWindow`"),
        ("limitApp: 'vip', cuont: 5", "`count`: is missing"),
        ("count: 5, strategy: 0, burst: 9", "both a gateway rule and a flow rule"),
        ("count: 5, strategy: 2, refResource: 'x', limitApp: 'vip'", "cannot be honoured"),
        ("count: 2, paramIdx: 0, timeWindow: 5", "both a param rule and a degrade rule"),
        (
            "count: 2, controlBehavior: 1, clusterMode: true, clusterConfig: {flowId: 1}",
            "`warm_up`",
        ),
    ];
    for (fields, expected) in cases {
        let error = Loader::offline()
            .sentinel_json(&format!(
                "[{{resource: '/ok', count: 1, strategy: 0}},\n{{resource: '/a', {fields}}}]"
            ))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("line 2: rule 2 (\"/a\"): ") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn an_ambiguous_kind_is_asked_for_and_likely_mistakes_are_noted() {
    let json = "[{resource: '/a', count: 1, grade: 1}, {resource: '/b', count: 1, timeWindow: 5}]";
    assert!(Loader::new().sentinel_json(json).unwrap_err().to_string().contains("--kind"));
    assert!(
        Loader::new()
            .sentinel_kind(SentinelKind::Flow)
            .sentinel_json(json)
            .unwrap()
            .notes()
            .concat()
            .contains("`timeWindow` is ignored")
    );
    let notes = Loader::new()
        .sentinel_json(
            "[{resource: '/a', grade: 2, count: 0.2, timeWindow: 5, minRequestAmout: 9}]",
        )
        .unwrap()
        .notes()
        .concat();
    assert!(
        notes.contains("was grade 1") && notes.contains("did you mean `minRequestAmount`?"),
        "{notes}"
    );
}
