//! A Redis of any topology, behind a thread of its own: it needs no runtime to start, and a busy
//! service does not mistake its own delay for Redis's.

use std::sync::Arc;

use redis::{Cmd, FromRedisValue};
use tokio::sync::{mpsc, oneshot, watch};
use tower_sentinel_core::cluster::{Failure, Health};
use tower_sentinel_core::rule::{Cluster, RedisUrls};

use crate::address::Address;
use crate::job::Request;
use crate::router::Router;

/// The thread ends with the last clone.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    requests: mpsc::UnboundedSender<Request>,
    pub(crate) health: watch::Receiver<Health>,
}

impl Client {
    /// Starts connecting. `on_health` and `background` run on the thread.
    pub(crate) fn start<F: Future<Output = ()>>(
        urls: &RedisUrls,
        settings: &Cluster,
        on_health: impl Fn(&Health) + Send + Sync + 'static,
        background: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Self {
        let ((requests, inbox), (sender, health)) =
            (mpsc::unbounded_channel(), watch::channel(Health::Connecting));
        let tell = Arc::new(move |health: &Health| {
            on_health(health);
            sender.send_if_modified(|known| std::mem::replace(known, health.clone()) != *health);
        });
        let seeds = urls.expose().iter().filter_map(|url| Address::parse(url)).collect();
        let (client, settings, own_tell) =
            (Self { requests, health }, settings.clone(), Arc::clone(&tell));
        let own = client.clone();
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async {
                let router = Router::new(seeds, settings, Box::new(move |health| own_tell(health)));
                let _ = tokio::join!(tokio::spawn(router.run(inbox)), background(own));
            }),
            Err(error) => own_tell(&Health::Down(format!("cannot start a runtime: {error}"))),
        };
        if let Err(error) = std::thread::Builder::new().name("sentinel-redis".into()).spawn(run) {
            tell(&Health::Down(format!("cannot start a thread: {error}")));
        }
        client
    }

    pub(crate) fn send(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    /// Sends a command on `key`. It works on any executor.
    pub(crate) async fn query<T: FromRedisValue>(
        &self,
        key: &str,
        command: Cmd,
    ) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        self.send(Request::Command { key: key.to_owned(), command, reply });
        let value = answer.await.map_err(|_| Failure::Unreachable)??;
        T::from_redis_value(value).map_err(|_| {
            Failure::Rejected(format!("Redis's key {key} holds what is not ours").into())
        })
    }

    /// Says that `node` is alive, and returns how many have said so lately. `None` only counts.
    pub(crate) async fn heartbeat(
        &self,
        key: &str,
        node: Option<&str>,
        lasts_ms: u64,
    ) -> Result<u32, Failure> {
        let mut command = redis::cmd("EVAL");
        command.arg((
            include_str!("lua/heartbeat.lua"),
            1,
            key,
            node.unwrap_or_default(),
            lasts_ms,
        ));
        self.query(key, command).await
    }
}
