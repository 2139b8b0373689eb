//! `--fleet`: three nodes of this program, on a `redis-server` of their own.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const RULES: &str = include_str!("fleet.toml");

const NO_REDIS: &str = "Install it with `apt install redis-server` or `brew install redis`, \
    or name another program, such as valkey-server, in $REDIS_SERVER.";

/// It ends with the demo.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub async fn run(first_port: u16, token: &str) -> Result<(), Box<dyn Error>> {
    let (_redis, url) = start_redis().await?;
    if let Err(error) = crate::accounts::loader()
        .toml(&RULES.replace("[cluster]", &format!("[cluster]\nredis = '{url}'")))
    {
        return Err(format!("{}: run this with `--features redis`", error.message()).into());
    }
    let (mut nodes, mut ports) = (Vec::new(), Vec::new());
    for number in 0..3 {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--node").stdout(Stdio::piped());
        command.env(
            "PORT",
            if first_port == 0 { 0 } else { first_port.saturating_add(number) }.to_string(),
        );
        command.env("SENTINEL_REDIS_URL", &url).env("SENTINEL_ADMIN_TOKEN", token);
        let mut node =
            Process(command.env("SENTINEL_NODE", format!("node-{}", number + 1)).spawn()?);
        let first_line =
            node.0.stdout.as_mut().and_then(|output| BufReader::new(output).lines().next());
        ports.push(first_line.ok_or("a node did not start")??);
        nodes.push(node);
    }
    print_guide(&ports, &url, token);
    stopped().await
}

async fn start_redis() -> Result<(Process, String), Box<dyn Error>> {
    let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned());
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut command = Command::new(&program);
    command
        .args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()])
        .stdout(Stdio::null());
    let redis = Process(
        command.spawn().map_err(|error| format!("cannot run {program}: {error}. {NO_REDIS}"))?,
    );
    for _ in 0..500 {
        if TcpStream::connect(("127.0.0.1", port)).is_ok() {
            return Ok((redis, format!("redis://127.0.0.1:{port}")));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Err(format!("{program} did not come up").into())
}

async fn stopped() -> Result<(), Box<dyn Error>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminated = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = terminated.recv() => Ok(()),
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        }
    }
    #[cfg(not(unix))]
    Ok(tokio::signal::ctrl_c().await?)
}

fn print_guide(ports: &[String], redis: &str, token: &str) {
    let curl = r"curl -s -w ' %{http_code}\n'";
    let (all, first) = (
        format!("http://127.0.0.1:{{{}}}", ports.join(",")),
        format!("http://127.0.0.1:{}", ports[0]),
    );
    let admin = format!("-H 'authorization: Bearer {token}'");
    let at = format!("--redis {redis} --namespace saas");
    println!(
        r#"Three nodes share {redis}, at {all}
Dashboard: {first}/sentinel#token={token}
For sentinelctl: cargo install --path crates/tower-sentinel-cli

  # of 51 parallel wrong passwords on three nodes 5 are checked, and then Ann is banned on all
  {curl} -Z --parallel-immediate --no-progress-meter -d 'Ann:guess' '{all}/login?[1-17]'
  {curl} -d 'ann:sesame' '{all}/login'
  # support lets her in again
  sentinelctl budget login ann --reset {at}
  {curl} -d 'ann:sesame' '{all}/login'

  # one monthly quota, whichever node answers; a debt on one node holds on the others
  curl -si -H 'x-api-key: free-key' '{all}/api/ping' | grep -i remaining
  {curl} -H 'x-api-key: free-key' -d 2500 '{all}/api/chat'
  sentinelctl budget tokens acme {at}

  # change the rules once, for all, and take that back
  sentinelctl pull {at} | sed 's|100/month|500/month|' > /tmp/saas.toml
  sentinelctl push /tmp/saas.toml {at}
  sentinelctl versions {at}
  sentinelctl rollback {at}

  # the nodes, and all their traffic, from any of them
  {curl} {admin} {first}/sentinel/api/nodes
  {curl} {admin} '{first}/sentinel/api/stats?node=all'

Ctrl-C stops them all.
"#
    );
}
