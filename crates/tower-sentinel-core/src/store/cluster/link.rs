//! What the engine needs from a store of shared budgets, and its end of the connection.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::agenda::Agenda;
use super::health::{Health, Status};
use super::order::Order;
use crate::event::{Event, Events};
use crate::rule::{Cluster, RedisUrls, RuleSet};
use crate::timeline::Timeline;

/// Opens a [`Link`] without blocking.
pub type Connector = fn(&RedisUrls, &Cluster, LinkEvents) -> Box<dyn Link>;

/// A connection to the store. No method may block.
pub trait Link: Send + Sync {
    /// A fixed-length name for a rule's key, the same on every node.
    fn digest(&self, rule: &str, key: &[u8]) -> [u8; 16];

    /// Takes an order, and soon finishes or drops it.
    fn send(&self, order: Order);

    /// Ends the connection for good, once what it has taken is sent.
    fn close(&self);
}

struct Connection {
    link: Box<dyn Link>,
    settings: (RedisUrls, Cluster),
    is_closed: Arc<AtomicBool>,
}

/// An engine's way to the store, through all changes of `[cluster]`.
pub(crate) struct Uplink {
    connection: ArcSwapOption<Connection>,
    pub(crate) status: Status,
    pub(super) agenda: Agenda,
    pub(super) timeline: Arc<Timeline>,
    events: Arc<Events>,
    node: u64,
}

impl Uplink {
    pub(crate) fn new(timeline: Arc<Timeline>, events: Arc<Events>) -> Self {
        let (connection, status, agenda) = Default::default();
        // Scripts hold numbers of 53 bits.
        Self {
            connection,
            status,
            agenda,
            timeline,
            events,
            node: RandomState::new().hash_one(0) >> 12,
        }
    }

    /// Opens the connection that these rules need, unless it is the one that is there.
    pub(crate) fn connect(self: &Arc<Self>, set: &RuleSet, connector: Option<Connector>) {
        let urls = set.redis.clone().filter(|_| set.has_cluster_rules());
        let Some((urls, connector)) = urls.zip(connector) else { return self.close() };
        let settings = (urls, set.cluster.for_connection());
        if self.connection.load().as_ref().is_some_and(|it| it.settings == settings) {
            return;
        }
        self.connection.load().iter().for_each(|old| old.is_closed.store(true, Relaxed));
        self.status.set_health(&Health::Connecting);
        self.status.set_nodes(set.cluster.nodes.unwrap_or(1));
        let is_closed = Arc::new(AtomicBool::new(false));
        let events = LinkEvents { uplink: Arc::clone(self), is_closed: Arc::clone(&is_closed) };
        let link = connector(&settings.0, &settings.1, events);
        self.replace(Some(Connection { link, settings, is_closed }));
    }

    pub(crate) fn close(&self) {
        self.replace(None);
    }

    fn replace(&self, new: Option<Connection>) {
        if let Some(old) = self.connection.swap(new.map(Arc::new)) {
            old.is_closed.store(true, Relaxed);
            old.link.close();
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.connection.load().is_some()
    }

    pub(super) fn digest(&self, rule: &str, key: &[u8]) -> [u8; 16] {
        self.connection.load().as_ref().map(|it| it.link.digest(rule, key)).unwrap_or_default()
    }

    /// An order that is not sent is dropped, which tells its callers so.
    pub(super) fn send(&self, order: Order) {
        if let Some(connection) = self.connection.load().as_ref().filter(|_| !self.status.is_down())
        {
            self.status.fetches.fetch_add(1, Relaxed);
            connection.link.send(order);
        }
    }

    /// Something is wrong with a store that answers.
    pub(super) fn report(&self, problem: &str) {
        *self.status.problem.lock() = Some(problem.to_owned());
        self.events.emit(&Event::ClusterProblem { problem }, self.timeline.now());
    }
}

/// How a link tells the engine about itself. Once it is closed, that is ignored.
pub struct LinkEvents {
    uplink: Arc<Uplink>,
    is_closed: Arc<AtomicBool>,
}

impl LinkEvents {
    fn open(&self) -> Option<&Uplink> {
        (!self.is_closed.load(Relaxed)).then_some(&self.uplink)
    }

    /// A number that no other node has.
    pub fn node(&self) -> u64 {
        self.uplink.node
    }

    /// What has been told so far.
    pub fn status(&self) -> &Status {
        &self.uplink.status
    }

    /// While the store is down, no request waits for it.
    pub fn set_health(&self, health: &Health) {
        if let Some(uplink) = self.open().filter(|it| it.status.set_health(health)) {
            uplink.events.emit(&Event::Cluster { error: health.error() }, uplink.timeline.now());
        }
    }

    /// So many nodes are alive.
    pub fn set_nodes(&self, nodes: u32) {
        self.open().into_iter().for_each(|uplink| uplink.status.set_nodes(nodes));
    }

    /// Something is wrong with a store that answers.
    pub fn report(&self, problem: &str) {
        self.open().into_iter().for_each(|uplink| uplink.report(problem));
    }

    /// Sends the orders whose time has come. Call it again when `waker` is woken, or after the time
    /// that it returns.
    pub fn run_errands(&self, waker: &Waker) -> Option<Duration> {
        let Uplink { agenda, timeline, .. } = self.open()?;
        let now = timeline.now();
        agenda
            .run(now, waker)
            .filter(|next| !timeline.wake_at(*next, waker))
            .map(|next| next.since(now))
    }
}

opaque_debug!(LinkEvents);
