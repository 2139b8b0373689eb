use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::proxy::Proxy;
use crate::{Process, free_port, ms};

const SENTINEL_FILE: &str = "sentinel.conf";

/// A `redis-server` of our own, or the program in `$REDIS_SERVER`. It keeps nothing on disk.
pub struct RedisServer {
    pub port: u16,
    arguments: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl RedisServer {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), arguments)
    }

    /// A Redis Sentinel with these lines in its file.
    pub fn start_sentinel(lines: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(SENTINEL_FILE), lines).unwrap();
        Self::start_in(folder, &[])
    }

    fn start_in(folder: TempDir, arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let mut server = Self { port: free_port(), arguments, process: None, folder };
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
        // Masters with equal epochs would still be settling them while a test moves a slot.
        for (master, epoch) in masters.iter().zip(1..) {
            master.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        }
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
        if self.folder.path().join(SENTINEL_FILE).exists() {
            command.args([SENTINEL_FILE, "--sentinel"]);
        } else {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        command
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string()])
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

    /// A proxy that holds each reply back for `delay`.
    pub async fn proxy(&self, delay: Duration) -> Proxy {
        Proxy::start(self.port, delay).await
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

    /// The seconds of CPU that it has used.
    pub fn cpu(&self) -> f64 {
        let seconds = |line: &str| {
            line.strip_prefix("used_cpu_sys:")
                .or(line.strip_prefix("used_cpu_user:"))?
                .parse::<f64>()
                .ok()
        };
        self.run::<String>("INFO cpu").lines().filter_map(seconds).sum()
    }

    /// How many scripts clients have called.
    pub fn script_calls(&self) -> u64 {
        let calls = |line: &str| {
            line.strip_prefix("cmdstat_eval")?.split(['=', ',']).nth(1)?.parse::<u64>().ok()
        };
        self.run::<String>("INFO commandstats").lines().filter_map(calls).sum()
    }
}

pub fn wait(holds: impl Fn() -> bool) {
    assert!(
        (0..2000).any(|_| holds() || {
            std::thread::sleep(ms(10));
            false
        }),
        "Redis did not come up"
    );
}
