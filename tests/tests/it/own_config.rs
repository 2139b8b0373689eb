//! Rules inside an application's own configuration.

use serde::Deserialize;
use serde::de::DeserializeSeed;
use serde_json::json;
use tower_sentinel::{Loader, Rules, RulesBuilder, SentinelLayer};
use tower_sentinel_tests::web::*;

#[derive(Debug, Deserialize)]
struct Config {
    limits: Rules,
}

#[tokio::test]
async fn they_load_from_toml_or_json_and_are_enforced() {
    let toml = "port = 1\n[limits.http]\nexclude = ['/health']\n[[limits.rule]]\nresource = '*'\nwindow = { rate = '1/h' }";
    let json = r#"{"limits": {"http": {"exclude": ["/health"]}, "rule": [{"resource": "*", "window": {"rate": "1/h"}}]}}"#;
    for Config { limits } in [toml::from_str(toml).unwrap(), serde_json::from_str(json).unwrap()] {
        let app = anything().layer(SentinelLayer::new(limits));
        assert_eq!(statuses(&app, ["/a", "/a", "/health"]).await, [200, 429, 200]);
    }
}

#[test]
fn an_error_names_the_rule_and_the_field_in_any_format() {
    let cases = [
        (
            "bucket = { rate = '5/s', brust = 1 }",
            "rule 2: `bucket.brust`: unknown field; did you mean `burst`?",
        ),
        (
            "bucket = { rate = '5/s', burst = 0 }",
            "rule 2: `bucket.burst`: is the bucket's whole size",
        ),
        ("window = { rate = '5 a sec' }", "rule 2: `window.rate`: \"5 a sec\" is not a rate"),
        ("window = {}", "rule 2: `window`: missing field `rate`"),
        ("access = { deny = ['a', 1] }", "rule 2: `access.deny`: invalid type"),
        (
            "window.rate = '1/s'\n[limits.overload]\nmax_cpu = 80",
            "`overload.max_cpu`: must be from 0 to 1",
        ),
        (
            "window.rate = '1/s'\n[limits.cluster]\nnodes = 'redis://:hunter2@host'",
            "`cluster.nodes`: invalid type: string \"redis://…@host\"",
        ),
    ];
    for (fields, expected) in cases {
        let text = format!(
            "[[limits.rule]]\nresource = '*'\nwindow.rate = '1/s'\n[[limits.rule]]\nresource = '/a'\n{fields}"
        );
        let json = serde_json::to_string(&text.parse::<toml::Table>().unwrap()).unwrap();
        let errors = [
            toml::from_str::<Config>(&text).unwrap_err().message().to_owned(),
            serde_json::from_str::<Config>(&json).unwrap_err().to_string(),
        ];
        for error in errors {
            assert!(error.starts_with(expected), "{error}");
        }
    }
}

#[tokio::test]
async fn a_loader_supplies_the_extractors_that_they_name() {
    let value =
        json!({ "rule": [{ "resource": "*", "key": "custom:path", "window": { "rate": "1/h" } }] });
    let error = Rules::deserialize(&value).unwrap_err().to_string();
    assert!(error.starts_with("rule 1: `key`: no extractor is called \"path\""), "{error}");

    let loader = Loader::new().key("path", |request| Some(request.uri().path().into()));
    let later = RulesBuilder::deserialize(&value).unwrap();
    for rules in [loader.deserialize(&value).unwrap(), loader.build(later).unwrap()] {
        let app = anything().layer(SentinelLayer::new(rules));
        assert_eq!(statuses(&app, ["/a", "/b", "/a"]).await, [200, 200, 429]);
    }
}
