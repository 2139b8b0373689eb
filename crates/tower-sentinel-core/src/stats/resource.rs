//! One resource's sliding window and history.
//!
//! The ring holds prefix sums: the running totals as they stood when each bucket began. A window
//! is then the totals now less the oldest prefix in it, and a request only adds to its own shard.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::counters::{Counts, Histogram, Shard, Totals, Writer, mean};
use super::report::{ResourceStats, Second};
use crate::rule::Statistics;
use crate::sync::Mutex;
use crate::time::{Nanos, SECOND, Timestamp};

const HISTORY_SECONDS: u64 = 60;

/// The window's length and its buckets' width.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    length: Nanos,
    width: Nanos,
}

impl Shape {
    pub(crate) fn new(settings: &Statistics) -> Self {
        Self { length: settings.length(), width: settings.bucket_width() }
    }
}

pub(crate) struct Resource {
    pub(crate) name: Arc<str>,
    /// For calls that end on another thread than they began on. Made on first use.
    guests: OnceLock<Box<Shard>>,
    ring: Mutex<Ring>,
}

#[derive(Default)]
struct Ring {
    /// By the number of the owning thread.
    shards: Vec<(usize, Arc<Shard>)>,
    /// Only buckets that saw traffic, oldest first.
    prefixes: VecDeque<Prefix>,
    current_until: Timestamp,
    open_second: Option<u64>,
    /// The totals when the open second began.
    second_base: (Counts, Histogram),
    history: VecDeque<Second>,
}

struct Prefix {
    start: Timestamp,
    counts: Counts,
    latency_units: u64,
    timed: u64,
}

impl Resource {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self { name, guests: OnceLock::new(), ring: Mutex::default() }
    }

    pub(crate) fn as_guest(&self) -> Writer<'_> {
        self.guests.get_or_init(|| Box::new(Shard::new())).as_guest()
    }

    fn totals(&self, ring: &Ring) -> Totals {
        // Looked for on each pass, since a guest may make it between the ends and the starts.
        let guests = std::iter::once(&self.guests).filter_map(OnceLock::get).map(|shard| &**shard);
        Totals::of(ring.shards.iter().map(|(_, shard)| &**shard).chain(guests))
    }

    pub(crate) fn shard(&self, thread: usize) -> Arc<Shard> {
        let mut ring = self.ring.lock();
        if let Some((_, shard)) = ring.shards.iter().find(|(owner, _)| *owner == thread) {
            return Arc::clone(shard);
        }
        let shard = Arc::new(Shard::new());
        ring.shards.push((thread, Arc::clone(&shard)));
        shard
    }

    /// Opens the bucket that holds `now`, unless another thread has.
    #[cold]
    pub(crate) fn turn(&self, shard: &Shard, now: Timestamp, shape: Shape) {
        let mut ring = self.ring.lock();
        if now >= ring.current_until {
            let totals = self.totals(&ring);
            ring.expire(now, shape, &totals);
            let start = now.floor(shape.width);
            if ring.prefixes.back().is_none_or(|newest| newest.start < start) {
                let Totals { counts, latency, .. } = &totals;
                ring.prefixes.push_back(Prefix {
                    start,
                    counts: *counts,
                    latency_units: latency.units,
                    timed: latency.count(),
                });
            }
            ring.open_second.get_or_insert(now.0 / SECOND);
            ring.current_until = (start + shape.width).min(now.floor(SECOND) + SECOND);
        }
        shard.timed.store(0, Relaxed);
        shard.current_until.store(ring.current_until.0, Relaxed);
    }

    pub(crate) fn report(&self, now: Timestamp, shape: Shape) -> ResourceStats {
        let mut ring = self.ring.lock();
        let totals = self.totals(&ring);
        ring.expire(now, shape, &totals);
        let Totals { counts, in_flight, latency } = totals;
        let oldest = ring.prefixes.front();
        ResourceStats {
            name: Arc::clone(&self.name),
            window: oldest.map(|prefix| counts.minus(prefix.counts)).unwrap_or_default(),
            mean_latency: oldest.and_then(|prefix| {
                mean(
                    latency.units.wrapping_sub(prefix.latency_units),
                    latency.count() - prefix.timed,
                )
            }),
            last_second: ring.history.back().filter(|last| last.at + 1 == now.0 / SECOND).copied(),
            total: counts,
            in_flight,
            latency,
        }
    }

    pub(crate) fn history(&self, now: Timestamp, shape: Shape) -> Vec<Second> {
        let mut ring = self.ring.lock();
        let totals = self.totals(&ring);
        ring.expire(now, shape, &totals);
        ring.history.iter().copied().collect()
    }
}

impl Ring {
    /// Drops what has left the window and the history, and closes a second that is over.
    fn expire(&mut self, now: Timestamp, shape: Shape, totals: &Totals) {
        let oldest = (now.floor(shape.width) + shape.width).back(shape.length);
        while self.prefixes.front().is_some_and(|prefix| prefix.start < oldest) {
            self.prefixes.pop_front();
        }
        let this_second = now.0 / SECOND;
        if let Some(at) = self.open_second.take_if(|open| *open < this_second) {
            let latency = totals.latency.minus(&self.second_base.1);
            let counts = totals.counts.minus(self.second_base.0);
            self.history.push_back(Second {
                at,
                counts,
                p50: latency.quantile(0.5),
                p99: latency.quantile(0.99),
            });
            self.second_base = (totals.counts, totals.latency.clone());
        }
        while self.history.front().is_some_and(|second| second.at + HISTORY_SECONDS < this_second) {
            self.history.pop_front();
        }
    }
}
