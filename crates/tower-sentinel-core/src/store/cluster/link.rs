//! What the engine needs from a store of shared budgets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::rule::{Cluster, RedisUrls};
use crate::stats::ClusterStats;

/// Opens a [`Link`] without blocking.
pub type Connector = fn(&RedisUrls, &Cluster, LinkEvents) -> Arc<dyn Link>;

/// A connection to the store. No method may block.
pub trait Link: Send + Sync {
    /// A fixed-length name for a rule's key, the same on every node.
    fn digest(&self, rule: &str, key: &[u8]) -> Arc<str>;

    /// Takes an order, and soon fills or drops it.
    fn send(&self, order: Order);

    /// Ends the connection for good.
    fn close(&self);
}

/// A budget's limits, as the store applies them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Terms {
    Window { limit: u64, period: Duration },
    Bucket { per_second: f64, burst: f64 },
    Queue { gap_seconds: f64, longest_wait: Duration },
}

/// A request for tokens, or for one turn in a queue. Dropping it reports a failure.
pub struct Order {
    /// From [`Link::digest`].
    pub digest: Arc<str>,
    /// The budget's limits.
    pub terms: Terms,
    /// Fewer than this are of no use.
    pub least: u64,
    /// For calls that are waiting.
    pub needed: u64,
    /// To keep for calls yet to come.
    pub extra: u64,
    /// How long after now the tokens may be spent.
    pub life: Duration,
    pub(super) on_reply: Option<Box<dyn FnOnce(Option<Reply>) + Send + Sync>>,
}

/// The store's answer to an [`Order`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// How much was granted.
    pub granted: u64,
    /// The time until the queue's next turn, or until `least` more tokens are free.
    pub wait: Duration,
}

impl Order {
    /// Hands the store's answer to the calls that wait for it.
    pub fn fill(mut self, reply: Reply) {
        if let Some(on_reply) = self.on_reply.take() {
            on_reply(Some(reply));
        }
    }
}

opaque_debug!(Order);

impl Drop for Order {
    fn drop(&mut self) {
        if let Some(on_reply) = self.on_reply.take() {
            on_reply(None);
        }
    }
}

/// A link's health, as requests read it. Each field stands alone.
#[derive(Debug, Default)]
pub struct Status {
    /// Neither holds while the first connection is being made.
    connected: AtomicBool,
    down: AtomicBool,
    nodes: AtomicU32,
    outages: AtomicU64,
    pub(super) fetches: AtomicU64,
    /// The latest round trip, in nanoseconds.
    pub(super) round_trip: AtomicU64,
}

impl Status {
    pub(crate) fn new(nodes: u32) -> Self {
        Self { nodes: nodes.into(), ..Self::default() }
    }

    /// Whether the store is known to be unreachable.
    pub fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// The last known number of nodes.
    pub fn nodes(&self) -> u32 {
        self.nodes.load(Relaxed).max(1)
    }

    pub(crate) fn report(&self) -> ClusterStats {
        ClusterStats {
            connected: self.connected.load(Relaxed),
            nodes: self.nodes(),
            fetches: self.fetches.load(Relaxed),
            outages: self.outages.load(Relaxed),
        }
    }
}

type OnChange = Box<dyn Fn(Option<&str>) + Send + Sync>;

/// How a link tells the engine about its health.
pub struct LinkEvents {
    /// What has been told so far.
    pub status: Arc<Status>,
    pub(crate) on_change: OnChange,
}

impl LinkEvents {
    /// The store answered a heartbeat.
    pub fn up(&self, nodes: u32) {
        self.status.nodes.store(nodes, Relaxed);
        self.status.down.store(false, Relaxed);
        if !self.status.connected.swap(true, Relaxed) {
            (self.on_change)(None);
        }
    }

    /// The store failed. From now on no request waits for it.
    pub fn down(&self, error: &str) {
        self.status.connected.store(false, Relaxed);
        if !self.status.down.swap(true, Relaxed) {
            self.status.outages.fetch_add(1, Relaxed);
            (self.on_change)(Some(error));
        }
    }
}

opaque_debug!(LinkEvents);
