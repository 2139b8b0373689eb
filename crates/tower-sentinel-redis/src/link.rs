//! The engine's end of the connection: orders, heartbeats, and the engine's errands.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tower_sentinel_core::cluster::{Failure, Health, Link, LinkEvents, Order};
use tower_sentinel_core::rule::{Cluster, RedisUrls};

use crate::budget::Call;
use crate::client::Client;
use crate::job::Request;

/// About a second's work for Redis. Past this, a call is refused rather than add to the backlog.
const LONGEST_BACKLOG: usize = 65_536;
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const SILENT_NODE_COUNTS_MS: u64 = 3500;
/// After a restart, Redis knows only of the nodes that have found it again.
const ALL_REJOIN_WITHIN: Duration = Duration::from_secs(3);

struct RedisLink {
    client: Client,
    places: Arc<Semaphore>,
    shared: Arc<Shared>,
}

struct Shared {
    events: LinkEvents,
    closed: Notify,
}

/// Starts connecting in the background, as one of the namespace's nodes.
pub fn connect(urls: &RedisUrls, settings: &Cluster, events: LinkEvents) -> Box<dyn Link> {
    let node = events.node().to_string();
    open(urls, settings, events, Some(node))
}

/// Like [`connect`], for a tool that serves no traffic and must not count as a node.
pub fn visit(urls: &RedisUrls, settings: &Cluster, events: LinkEvents) -> Box<dyn Link> {
    open(urls, settings, events, None)
}

pub(crate) fn nodes_key(namespace: &str) -> String {
    format!("{namespace}:v1:nodes")
}

fn open(
    urls: &RedisUrls,
    settings: &Cluster,
    events: LinkEvents,
    node: Option<String>,
) -> Box<dyn Link> {
    let shared = Arc::new(Shared { events, closed: Notify::new() });
    let (listener, own) = (Arc::clone(&shared), Arc::clone(&shared));
    let (key, patience) = (nodes_key(settings.prefix()), settings.patience());
    let background = async move |client: Client| {
        tokio::select! {
            () = beat(client.clone(), &key, node.as_deref(), &own.events) => {}
            () = run_errands(&own.events) => {}
            () = own.closed.notified() => {}
        }
        // What the last calls have settled is still on its way.
        sleep(patience).await;
        drop(client);
    };
    let client =
        Client::start(urls, settings, move |health| listener.events.set_health(health), background);
    Box::new(RedisLink { client, places: Arc::new(Semaphore::new(LONGEST_BACKLOG)), shared })
}

async fn run_errands(events: &LinkEvents) {
    let mut timer = pin!(sleep(Duration::ZERO));
    poll_fn(|context| {
        while let Some(time) = events.run_errands(context.waker()) {
            timer.as_mut().reset(Instant::now() + time);
            ready!(timer.as_mut().poll(context));
        }
        Poll::Pending
    })
    .await
}

async fn beat(mut client: Client, key: &str, node: Option<&str>, events: &LinkEvents) {
    let (mut joined, mut known_before) = (None, 0);
    loop {
        match client.heartbeat(key, node, SILENT_NODE_COUNTS_MS).await {
            Ok(nodes) => {
                if joined.is_none() {
                    known_before = events.status().nodes();
                }
                let is_new = joined.is_none();
                let is_early =
                    joined.get_or_insert_with(Instant::now).elapsed() < ALL_REJOIN_WITHIN;
                events.set_nodes(if is_early { nodes.max(known_before) } else { nodes });
                if is_new {
                    warn_of_eviction(&client, key, events).await;
                }
            }
            Err(Failure::Rejected(error)) => events.report(&error),
            Err(Failure::Unreachable | Failure::Backlog) => joined = None,
        }
        client.health.mark_unchanged();
        if let Ok(Ok(())) = timeout(HEARTBEAT_EVERY, client.health.changed()).await {
            joined = joined.filter(|_| *client.health.borrow() == Health::Up);
        }
    }
}

/// Where INFO is not allowed, there is no way to tell.
async fn warn_of_eviction(client: &Client, key: &str, events: &LinkEvents) {
    let about: String =
        client.query(key, redis::cmd("INFO").arg("memory").clone()).await.unwrap_or_default();
    let field = |name: &str| about.lines().find_map(|line| line.strip_prefix(name));
    if let (Some(policy), Some(most)) = (field("maxmemory_policy:"), field("maxmemory:"))
        && policy != "noeviction"
        && most != "0"
    {
        events.report(&format!(
            "Redis's maxmemory-policy is {policy}, so when it is full it forgets spent budgets; set it to noeviction"
        ));
    }
}

impl Link for RedisLink {
    /// A hash, so that no caller's text, secret or `{hash tag}` reaches a Redis key.
    fn digest(&self, rule: &str, key: &[u8]) -> [u8; 16] {
        let hash = Sha256::new()
            .chain_update((rule.len() as u64).to_be_bytes())
            .chain_update(rule)
            .chain_update(key)
            .finalize();
        std::array::from_fn(|at| hash[at])
    }

    fn send(&self, order: Order) {
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            return order.finish(Err(Failure::Backlog));
        };
        let (node, nodes) = (self.shared.events.node(), self.shared.events.status().nodes());
        self.client.send(Request::Order(Call { order, node, nodes }, place));
    }

    fn close(&self) {
        self.shared.closed.notify_one();
    }
}
