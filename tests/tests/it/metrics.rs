use std::io::Write;
use std::process::{Command, Stdio};

use tower_sentinel_tests::*;

async fn scrape() -> String {
    let (layer, clock) = frozen(
        "overload = { max_rate = '9/s' }
         rule = [{ name = 'a\"b', resource = { regex = '.*' }, key = 'arg:0', window = { rate = '1/min', warm_up = { over = '9s' } } },
                 { name = 'fuse', resource = 'db', breaker = { max_errors = 0, min_requests = 1 } },
                 { name = 'trial', resource = 'db', shadow = true, queue = { rate = '0/s' } }]",
    );
    let sentinel = layer.handle();
    let entry = sentinel.enter("db").await.unwrap();
    clock.advance(ms(3));
    entry.fail();
    sentinel.enter("x\"} 1\nforged\\").await.unwrap_err();
    sentinel.metrics()
}

#[tokio::test]
async fn metrics_tell_of_resources_and_rules_and_keep_names_as_text() {
    let text = scrape().await;
    let expected = [
        r#"sentinel_passed_total{resource="db"} 1"#,
        r#"sentinel_failed_total{resource="db"} 1"#,
        r#"sentinel_refused_total{resource="x\"} 1\nforged\\"} 1"#,
        r#"sentinel_latency_seconds_bucket{le="0.002",resource="db"} 0"#,
        r#"sentinel_latency_seconds_bucket{le="0.004",resource="db"} 1"#,
        r#"sentinel_latency_seconds_sum{resource="db"} 0.003"#,
        r#"sentinel_rule_refused_total{rule="a\"b"} 1"#,
        r#"sentinel_rule_keys{rule="a\"b"} 1"#,
        r#"sentinel_rule_breaker_state{rule="fuse"} 2"#,
        r#"sentinel_rule_shadow_refused_total{rule="trial"} 1"#,
        r#"sentinel_overload_shedding{rule="overload: max_rate"} 0"#,
        "sentinel_reloads_total 0",
    ];
    for line in expected {
        assert!(text.lines().any(|other| other == line), "{line} is not in\n{text}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_them() {
    // promtool reads the older text format, in which a counter's header has the series's own name.
    let text = scrape().await;
    let is_counter = |name: &str| text.contains(&format!("# TYPE {name} counter"));
    let rename = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        ["#", _, name, ..] if is_counter(name) => {
            line.replacen(name, &format!("{name}_total"), 1) + "\n"
        }
        _ => format!("{line}\n"),
    };
    for (input, is_linted) in [(text.clone(), false), (text.lines().map(rename).collect(), true)] {
        let mut promtool = Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        promtool.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = promtool.wait_with_output().unwrap();
        // 3 is for lint alone; what does not parse gives 1.
        assert!(
            output.status.success() || (!is_linted && output.status.code() == Some(3)),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
