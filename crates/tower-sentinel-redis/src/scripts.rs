//! The scripts, and the names of their keys. Each call touches one key, so Redis Cluster can
//! spread a rule's keys over all its masters.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{ErrorKind, FromRedisValue, RedisResult, Script, ServerErrorKind, ToRedisArgs};
use tower_sentinel_core::cluster::{Order, Reply, Terms};

use crate::connection::Connection;

/// Part of every key. Raise it if what a key holds changes its meaning.
const FORMAT: &str = "v1";

struct Lua {
    source: &'static str,
    hash: String,
}

impl Lua {
    fn new(source: &'static str) -> Self {
        Self { source, hash: Script::new(source).get_hash().to_owned() }
    }

    /// After a restart or SCRIPT FLUSH, EVAL follows the key. SCRIPT LOAD would need every master.
    async fn run<T: FromRedisValue>(
        &self,
        connection: &mut Connection,
        key: &str,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        match connection
            .query(redis::cmd("EVALSHA").arg(&self.hash).arg(1).arg(key).arg(&arguments))
            .await
        {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                connection
                    .query(redis::cmd("EVAL").arg(self.source).arg(1).arg(key).arg(&arguments))
                    .await
            }
            answer => answer,
        }
    }
}

macro_rules! budget_script {
    ($file:literal) => {
        LazyLock::new(|| Lua::new(concat!(include_str!("lua/state.lua"), include_str!($file))))
    };
}

static WINDOW: LazyLock<Lua> = budget_script!("lua/window.lua");
static BUCKET: LazyLock<Lua> = budget_script!("lua/bucket.lua");
static QUEUE: LazyLock<Lua> = budget_script!("lua/queue.lua");
static HEARTBEAT: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("lua/heartbeat.lua")));

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

pub(crate) async fn place(
    order: &Order,
    namespace: &str,
    connection: &mut Connection,
) -> RedisResult<Reply> {
    let (script, kind, limits) = match order.terms {
        Terms::Window { limit, period } => (&WINDOW, "window", [limit as f64, micros(period)]),
        Terms::Bucket { per_second, burst } => (&BUCKET, "bucket", [per_second / 1e6, burst]),
        Terms::Queue { gap_seconds, longest_wait } => {
            (&QUEUE, "queue", [gap_seconds * 1e6, micros(longest_wait)])
        }
    };
    let key = format!("{namespace}:{FORMAT}:{kind}:{}", order.digest);
    let arguments =
        (order.least, order.needed, order.extra, micros(order.life).ceil(), limits[0], limits[1]);
    let (granted, wait): (u64, u64) = script.run(connection, &key, arguments).await?;
    Ok(Reply { granted, wait: Duration::from_micros(wait) })
}

/// Says that `node` is alive, and returns how many are.
pub(crate) async fn heartbeat(
    node: u64,
    namespace: &str,
    connection: &mut Connection,
) -> RedisResult<u32> {
    HEARTBEAT.run(connection, &format!("{namespace}:{FORMAT}:nodes"), node).await
}
