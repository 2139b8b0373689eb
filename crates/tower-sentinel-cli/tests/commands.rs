//! `sentinelctl`, as a user runs it.

use std::process::Command;

/// The exit code, standard output and standard error. Words that name one of `files` stand for it.
fn run(arguments: &str, files: &[(&str, &str)]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let output = Command::new(env!("CARGO_BIN_EXE_sentinelctl"))
        .args(arguments.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn verdicts(rules: &str, traffic: &str) -> Vec<String> {
    let (code, output, errors) = run("replay --rules r --each t", &[("r", rules), ("t", traffic)]);
    assert_eq!(code, 0, "{errors}");
    let brief = |line: &str| {
        let verdict: serde_json::Value = serde_json::from_str(line).unwrap();
        verdict
            .get("wait_ms")
            .map_or_else(|| verdict["verdict"].as_str().unwrap().to_owned(), ToString::to_string)
    };
    output.lines().map(brief).collect()
}

fn log_line(client: &str, second: u32, request: &str) -> String {
    format!(
        "{client} - - [02/Jan/2027:10:00:{second:02} +0100] \"{request}\" 200 5 \"-\" \"curl \\\"8\\\"\"\n"
    )
}

#[test]
fn check_explains_warns_and_fails_only_on_errors() {
    let rules = "rule = [{ name = 'login', resource = 'POST /login', key = 'ip', window = { rate = '5/min' } }, { resource = 'api/users', bucket = { rate = '1/s' }, cost = 2 }]";
    let (code, output, _) = run("check r.toml", &[("r.toml", rules)]);
    assert_eq!(
        (code, output.lines().next()),
        (0, Some("[login] POST /login: at most 5/min, for each ip"))
    );
    assert!(
        output.contains("did you mean \"/api/users\"?")
            && output.contains("refuses every call")
            && output.ends_with("ok: 2 rules, 2 warnings\n")
    );

    let (code, _, errors) = run(
        "check r.toml",
        &[("r.toml", "[[rule]]\nresource = '/a'\nbucket = { rate = '1/s', bursts = 2 }")],
    );
    assert_eq!(
        (code, errors.as_str()),
        (1, "error: r.toml:3: rule 1: `bucket.bursts`: unknown field; did you mean `burst`?\n")
    );
}

#[test]
fn what_import_prints_behaves_as_its_input() {
    let json = "[{resource: '/a', count: 10, controlBehavior: 2, maxQueueingTimeMs: 200}, {resource: '/a', limitApp: 'other', count: 1}]";
    let (code, toml, notes) = run("import r.json", &[("r.json", json)]);
    assert!(code == 0 && notes.starts_with("note: r.json:1: rule 2"), "{notes}");
    let traffic = ["x", "x", "", "", ""]
        .map(|origin| format!("{{\"at_ms\":0,\"resource\":\"/a\",\"origin\":\"{origin}\"}}\n"))
        .concat();
    for rules in [json, &toml] {
        assert_eq!(verdicts(rules, &traffic), ["pass", "refuse", "100", "200", "refuse"]);
    }
}

#[test]
fn ends_come_before_arrivals_of_the_same_instant_and_verdicts_keep_the_files_order() {
    let traffic = [10.0, 0.0, 9.9]
        .map(|at| format!("{{\"at_ms\":{at},\"resource\":\"job\",\"latency_ms\":10}}\r\n\r\n"))
        .concat();
    assert_eq!(
        verdicts(
            "rule = [{ resource = 'job', concurrency = { limit = 1 } }]",
            &format!("\u{feff}{traffic}")
        ),
        ["pass", "pass", "refuse"]
    );
}

#[test]
fn a_replayed_call_waits_for_a_permit_until_one_is_free_or_its_time_is_up() {
    let traffic = "{\"at_ms\":0,\"resource\":\"job\",\"latency_ms\":400}\n".repeat(4);
    let rules = "rule = [{ resource = 'job', concurrency = { limit = 1, max_wait = '1s' } }]";
    assert_eq!(verdicts(rules, &traffic), ["pass", "400", "800", "refuse"]);
}

#[test]
fn replay_reads_addresses_and_keys_as_the_layer_does() {
    let rules = "http = { trusted_proxies = ['10.0.0.1'] }\nrule = [{ resource = 'POST /a', key = ['ip', 'query:u'], window = { rate = '1/min' } }]";
    let line = |(target, client)| {
        format!(
            "{{\"at_ms\":0,\"resource\":\"{target}\",\"ip\":\"10.0.0.1\",\"headers\":{{\"X-Forwarded-For\":\"{client}\"}}}}\n"
        )
    };
    let traffic = [
        ("POST /a?u=1", "192.0.2.1"),
        ("post /%61?u=1", "192.0.2.1:9"),
        ("POST /a?u=2", "192.0.2.1"),
        ("POST /a?u=1", "192.0.2.2"),
    ]
    .map(line)
    .concat();
    assert_eq!(verdicts(rules, &traffic), ["pass", "refuse", "pass", "pass"]);
}

#[test]
fn a_logs_seconds_are_spread_out_and_put_in_order() {
    let log =
        [1, 0, 1, 0, 1, 1].map(|second| log_line("192.0.2.1", second, "GET /a HTTP/1.1")).concat();
    assert_eq!(
        verdicts("rule = [{ resource = '/a', window = { rate = '1/500ms' } }]", &log),
        ["pass", "pass", "refuse", "pass", "pass", "refuse"]
    );
}

#[test]
fn totals_list_each_rule_and_the_most_refused_keys() {
    let log = log_line("192.0.2.1", 0, "GET /a HTTP/1.1").repeat(4)
        + &log_line("2001:db8::1", 1, "GET /a HTTP/2.0")
        + &log_line("192.0.2.9", 1, "\\x16\\x03");
    let (code, output, notes) = run(
        "replay --rules r t",
        &[
            (
                "r",
                "rule = [{ name = 'each', resource = '*', key = 'ip', window = { rate = '1/min' } }]",
            ),
            ("t", &log),
        ],
    );
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        code == 0 && words.contains("5 3 60.0% each") && words.ends_with("3 192.0.2.1"),
        "{output}"
    );
    assert_eq!(notes, "note: 1 line skipped for holding no HTTP request; the first is line 6\n");
}

#[test]
fn a_bad_line_is_named_or_skipped_on_request() {
    let files = [
        ("r", "rule = []"),
        ("t", "{\"at_ms\":0,\"resource\":\"/a\"}\n\n{\"at_ms\":\"soon\",\"resource\":\"/a\"}\n"),
    ];
    let (code, _, errors) = run("replay --rules r t", &files);
    assert!(
        code == 1 && errors.starts_with("error: t: line 3: `at_ms` must be a number"),
        "{errors}"
    );
    let (code, output, notes) = run("replay --rules r --skip-bad-lines t", &files);
    assert!(code == 0 && output.starts_with("1 request") && notes.contains("line 3"));
}

#[test]
fn the_published_schema_is_the_models() {
    let published = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/sentinel.schema.json"
    ))
    .unwrap();
    assert!(
        run("schema", &[]).1 == published,
        "run `cargo run -p tower-sentinel-cli -- schema > docs/sentinel.schema.json`"
    );
}
