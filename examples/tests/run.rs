//! Runs each example as its own process, against real clients. `cargo test` builds them first.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use axum::{Router, body::Body, routing::get};
use futures_util::future::join_all;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

fn example(name: &str) -> Command {
    let mut command = Command::new(
        std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name),
    );
    command
        .env("PORT", "0")
        .env("SENTINEL_ADMIN_TOKEN", "secret")
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    command
}

struct Server {
    process: Child,
    url: String,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let (mut process, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { process, url: line.split_whitespace().last().unwrap().to_owned() }
    }

    async fn send(&self, http2: bool, target: &str) -> http::Response<hyper::body::Incoming> {
        let (method, path) = target.split_once(' ').unwrap();
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", "Bearer secret");
        Client::builder(TokioExecutor::new())
            .http2_only(http2)
            .build_http()
            .request(request.body(Body::empty()).unwrap())
            .await
            .unwrap()
    }

    /// How many of so many simultaneous requests get this status.
    async fn count(&self, status: u16, target: &str, of: usize) -> usize {
        join_all((0..of).map(|_| self.send(false, target)))
            .await
            .iter()
            .filter(|response| response.status() == status)
            .count()
    }

    fn output_of(&self, client: &str, path: &str) -> Vec<String> {
        let output = example(client).arg(format!("{}{path}", self.url)).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[tokio::test]
async fn the_shop_forwards_queues_and_refuses_and_a_client_stops_calling_its_broken_route() {
    let scratch = tempfile::tempdir().unwrap();
    let shop = Server::start(example("shop").env("TMPDIR", scratch.path()));
    for (target, passes) in [
        ("GET /api/users/1", 10..=20),
        ("POST /login", 5..=5),
        ("POST /orders", 6..=12),
        ("GET /search", 5..=15),
        ("GET /events", 2..=2),
        ("GET /internal/ledger", 0..=0),
    ] {
        assert!(passes.contains(&shop.count(200, target, 30).await), "{target}");
    }
    assert_eq!(shop.count(200, "GET /sentinel/api/stats", 1).await, 1);
    assert_eq!(
        shop.output_of("hyper_client", "/pay/broken")[4..6],
        ["sent: 502 Bad Gateway", "not sent: refused by `downstream` (breaker)"]
    );
    assert_eq!(shop.count(503, "GET /pay/card", 1).await, 1);
}

#[tokio::test]
async fn the_hyper_server_limits_http_1_and_2_alike() {
    let server = Server::start(&mut example("hyper_server"));
    for (http2, target, expected) in [
        (false, "GET /users/1", 200),
        (true, "GET /users/2", 200),
        (false, "GET /users/3", 200),
        (true, "GET /users/4", 429),
        (true, "GET /", 200),
    ] {
        assert_eq!(server.send(http2, target).await.status(), expected);
    }
}

#[test]
fn the_grpc_client_and_server_each_keep_their_limit() {
    let server = Server::start(&mut example("grpc_server"));
    assert_eq!(
        server.output_of("grpc_client", ""),
        ["Serving", "Serving", "ResourceExhausted: held back by the client"]
    );
    assert_eq!(
        server.output_of("grpc_client", "")[..2],
        ["Serving", "ResourceExhausted: System busy, please try again later."]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn remote_rules_are_in_force_from_the_first_request_and_a_bad_source_stops_the_start() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rules = get(async || "rule = [{ resource = '*', window = { rate = '0/s' } }]");
    tokio::spawn(axum::serve(listener, Router::new().route("/rules", rules)).into_future());

    let server = Server::start(example("remote_rules").arg(format!("{url}/rules")));
    assert_eq!(server.count(429, "GET /", 1).await, 1);
    assert!(!example("remote_rules").arg(format!("{url}/none")).status().unwrap().success());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fleets_three_nodes_check_five_of_fifty_guesses_and_end_with_it() {
    let missing = example("saas")
        .arg("--fleet")
        .env("REDIS_SERVER", "nothing")
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(String::from_utf8(missing.stderr).unwrap().contains("apt install redis-server"));

    let mut fleet = Server::start(example("saas").arg("--fleet"));
    let ports: Vec<String> =
        fleet.url.split(['{', ',', '}']).skip(1).take(3).map(str::to_owned).collect();
    let client = reqwest::Client::new();
    let guess =
        |port| client.post(format!("http://127.0.0.1:{port}/login")).body("ann:guess").send();
    let replies = join_all(ports.iter().cycle().take(50).map(guess)).await;
    Command::new("sh").args(["-c", &format!("kill {}", fleet.process.id())]).status().unwrap();
    assert!(fleet.process.wait().unwrap().success());
    assert_eq!(replies.iter().flatten().filter(|reply| reply.status() == 401).count(), 5);
    assert!(
        ports.iter().all(|port| std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_err())
    );
}
