//! A link's health, as requests and statistics read it.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::stats::ClusterStats;
use crate::sync::Mutex;

/// Which of the store's servers answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// The first connection is being made, and calls wait for it.
    #[default]
    Connecting,
    /// All do.
    Up,
    /// Some do not, for this cause.
    Partial(String),
    /// None does, for this cause.
    Down(String),
}

impl Health {
    /// What is wrong.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Connecting | Self::Up => None,
            Self::Partial(error) | Self::Down(error) => Some(error),
        }
    }
}

/// Each field stands alone.
#[derive(Debug, Default)]
pub struct Status {
    health: Mutex<Health>,
    /// A copy, for requests.
    down: AtomicBool,
    nodes: AtomicU32,
    outages: AtomicU64,
    pub(super) fetches: AtomicU64,
    pub(super) unanswered: AtomicU64,
    pub(super) backlogged: AtomicU64,
    pub(super) rejections: AtomicU64,
    pub(super) problem: Mutex<Option<String>>,
    /// The latest round trip, in nanoseconds.
    pub(super) round_trip: AtomicU64,
}

impl Status {
    /// Whether no server can be reached.
    #[inline]
    pub fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// The last known number of nodes.
    #[inline]
    pub fn nodes(&self) -> u32 {
        self.nodes.load(Relaxed).max(1)
    }

    pub(super) fn set_nodes(&self, nodes: u32) {
        self.nodes.store(nodes, Relaxed);
    }

    /// Returns whether that is news.
    pub(super) fn set_health(&self, new: &Health) -> bool {
        let mut health = self.health.lock();
        self.down.store(matches!(new, Health::Down(_)), Relaxed);
        self.outages.fetch_add((health.error().is_none() && new.error().is_some()).into(), Relaxed);
        std::mem::replace(&mut *health, new.clone()) != *new
    }

    pub(crate) fn report(&self) -> ClusterStats {
        let health = self.health.lock().clone();
        ClusterStats {
            connected: health == Health::Up,
            error: health.error().map(str::to_owned),
            nodes: self.nodes(),
            fetches: self.fetches.load(Relaxed),
            outages: self.outages.load(Relaxed),
            unanswered: self.unanswered.load(Relaxed),
            backlogged: self.backlogged.load(Relaxed),
            rejections: self.rejections.load(Relaxed),
            problem: self.problem.lock().clone(),
        }
    }
}
