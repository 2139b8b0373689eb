use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Process, free_port, ms};

/// A `redis-server` of our own, which keeps nothing on disk.
pub struct RedisServer {
    pub port: u16,
    arguments: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl RedisServer {
    pub fn start(arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let mut server = Self {
            port: free_port(),
            arguments,
            process: None,
            folder: tempfile::tempdir().unwrap(),
        };
        server.restart();
        server
    }

    /// Three masters, each with a third of the slots.
    pub fn start_cluster() -> [Self; 3] {
        Self::start_cluster_with(|_| Vec::new())
    }

    /// Like `start_cluster`, with more arguments for the master of each number.
    pub fn start_cluster_with(arguments: impl Fn(usize) -> Vec<String>) -> [Self; 3] {
        let buses = [0; 3].map(|_| free_port());
        let masters = std::array::from_fn(|number| {
            let (bus, more) = (buses[number].to_string(), arguments(number));
            let mut all = vec!["--cluster-enabled", "yes", "--cluster-port", &bus];
            all.extend(more.iter().map(String::as_str));
            Self::start(&all)
        });
        for (master, slots) in masters.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
            master.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            master.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", masters[0].port, buses[0]));
        }
        wait(|| {
            masters
                .iter()
                .all(|master| master.run::<String>("CLUSTER INFO").contains("cluster_state:ok"))
        });
        masters
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut command = Command::new(
            std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned()),
        );
        command
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()])
            .args(&self.arguments);
        self.process = Some(Process(
            command
                .current_dir(&self.folder)
                .stdout(Stdio::null())
                .spawn()
                .expect("redis-server is on the PATH"),
        ));
        wait(|| std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// `STOP` makes it hang, and `CONT` go on.
    pub fn signal(&self, name: &str) {
        let id = self.process.as_ref().unwrap().0.id();
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {id}")])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The URL of a proxy that holds each reply back for `delay`.
    pub async fn slow_url(&self, delay: Duration) -> String {
        let ((listener, address), port) = (crate::web::listen().await, self.port);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let redis = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let ((mut requests, mut to_client), (mut replies, mut to_redis)) =
                    (client.into_split(), redis.into_split());
                tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_redis).await });
                tokio::spawn(async move {
                    let mut buffer = [0; 4096];
                    while let Ok(length @ 1..) = replies.read(&mut buffer).await {
                        tokio::time::sleep(delay).await;
                        let _ = to_client.write_all(&buffer[..length]).await;
                    }
                });
            }
        });
        format!("redis://{address}")
    }

    pub fn connect(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    pub fn run<T: redis::FromRedisValue>(&self, command: &str) -> T {
        redis::Cmd::new()
            .arg(command.split(' ').collect::<Vec<_>>())
            .query(&mut self.connect())
            .unwrap()
    }

    /// How many scripts clients have called.
    pub fn script_calls(&self) -> u64 {
        let calls = |line: &str| {
            line.strip_prefix("cmdstat_eval")?.split(['=', ',']).nth(1)?.parse::<u64>().ok()
        };
        self.run::<String>("INFO commandstats").lines().filter_map(calls).sum()
    }
}

fn wait(holds: impl Fn() -> bool) {
    assert!(
        (0..2000).any(|_| holds() || {
            std::thread::sleep(ms(10));
            false
        }),
        "Redis did not come up"
    );
}
