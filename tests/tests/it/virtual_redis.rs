//! Real nodes and a real Redis on one manual clock. A proxy between them gives each script the time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tower_sentinel::{Clock, ManualClock, Rules, Sentinel, SentinelLayer};
use tower_sentinel_tests::redis_server::RedisServer;
use tower_sentinel_tests::*;

use crate::cluster::{joined, rules};

/// Goes before a script's source. The script then takes [`redis_time`] as its last argument.
pub const PRELUDE: &str = include_str!("virtual_time.lua");

/// As large as a real time, so that the scripts' arithmetic rounds as it does in use.
pub fn redis_time(elapsed: Duration) -> u64 {
    1_800_000_000_000_000 + elapsed.as_micros() as u64
}

/// A call with a new key always makes a round trip under this rule.
const ECHO: &str =
    "[[rule]]\nresource = 'echo'\nkey = 'arg:0'\ncluster = true\nwindow = { rate = '1/s' }";

pub struct VirtualRedis {
    pub clock: ManualClock,
    pub url: String,
    echoes: AtomicU32,
    pub server: RedisServer,
}

impl VirtualRedis {
    pub async fn start() -> Self {
        let (server, clock) = (RedisServer::start(&[]), ManualClock::new());
        clock.set_wall(UNIX_EPOCH + Duration::from_micros(redis_time(Duration::ZERO)));
        let (listener, address) = web::listen().await;
        let (port, shared_clock) = (server.port, clock.clone());
        tokio::spawn(async move {
            while let Ok((node, _)) = listener.accept().await {
                tokio::spawn(forward(node, port, shared_clock.clone()));
            }
        });
        Self { clock, url: format!("redis://{address}"), echoes: 0.into(), server }
    }

    /// Connected nodes that share a rule with these fields, on the resource `job`.
    pub async fn nodes<const N: usize>(&self, fields: &str) -> [Sentinel; N] {
        self.nodes_with(&rules(&self.url, fields)).await
    }

    /// The same for a whole file, which must have this Redis under `[cluster]`.
    pub async fn nodes_with<const N: usize>(&self, text: &str) -> [Sentinel; N] {
        let rules = Rules::from_toml(&format!("{text}\n{ECHO}")).unwrap();
        let nodes = [(); N]
            .map(|()| SentinelLayer::builder().clock(self.clock.clone()).build(rules.clone()))
            .map(|layer| layer.handle());
        joined(&nodes.each_ref(), N as u32).await;
        nodes
    }

    /// Moves the clock, and waits until the nodes have done what has become due.
    pub async fn advance(&self, by: Duration, nodes: &[Sentinel]) {
        self.clock.advance(by);
        for node in nodes {
            let fetches = || node.stats().cluster.unwrap().fetches;
            loop {
                let before = fetches();
                self.settle(node).await;
                if fetches() == before + 1 {
                    break;
                }
            }
        }
    }

    /// Waits until the node has the replies to all that it has sent, since they come in order.
    pub async fn settle(&self, node: &Sentinel) {
        let key = self.echoes.fetch_add(1, Relaxed).to_string();
        drop(node.enter("echo").arg(key).await.unwrap());
    }
}

/// Redis never sees a script without the prelude, so the first EVALSHA fails and an EVAL follows.
async fn forward(node: TcpStream, port: u16, clock: ManualClock) -> Option<()> {
    let redis = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    [&node, &redis].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let ((commands, mut to_node), (mut replies, mut to_redis)) =
        (node.into_split(), redis.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_node).await });
    let (mut commands, mut hashes) = (BufReader::new(commands), HashMap::new());
    let hash = |source: &[u8]| {
        redis::Script::new(str::from_utf8(source).unwrap()).get_hash().as_bytes().to_vec()
    };
    loop {
        let mut words = read_command(&mut commands).await?;
        if words[0] == b"EVAL" {
            let own = hash(&words[1]);
            words[1].splice(..0, PRELUDE.bytes());
            hashes.insert(own, hash(&words[1]));
        } else if let Some(changed) = words.get(1).and_then(|own| hashes.get(own)) {
            words[1].clone_from(changed);
        }
        if words[0].starts_with(b"EVAL") {
            words.push(redis_time(clock.now()).to_string().into());
        }
        to_redis.write_all(&redis::pack_command(&words)).await.ok()?;
    }
}

async fn read_command(stream: &mut BufReader<OwnedReadHalf>) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    for _ in 0..read_length(stream).await? {
        let length = read_length(stream).await?;
        let mut word = vec![0; length + "\r\n".len()];
        stream.read_exact(&mut word).await.ok()?;
        word.truncate(length);
        words.push(word);
    }
    Some(words)
}

/// Reads a line such as `*3` or `$12`.
async fn read_length(stream: &mut BufReader<OwnedReadHalf>) -> Option<usize> {
    let mut line = String::new();
    stream.read_line(&mut line).await.ok()?;
    line.get(1..)?.trim_end().parse().ok()
}
