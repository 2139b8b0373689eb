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
#[repr(C)]
struct Ring {
    /// By the number of the owning thread.
    shards: Vec<(usize, Arc<Shard>)>,
    /// Only buckets that saw traffic, oldest first.
    prefixes: VecDeque<Prefix>,
    current_until: Timestamp,
    open_second: Option<u64>,
    history: VecDeque<Second>,
    /// The totals when the open second began.
    second_base: (Counts, Histogram),
}

struct Prefix {
    start: Timestamp,
    totals: Totals,
}

impl Resource {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self { name, guests: OnceLock::new(), ring: Mutex::default() }
    }

    pub(crate) fn as_guest(&self) -> Writer<'_> {
        self.guests.get_or_init(|| Box::new(Shard::new())).as_guest()
    }

    fn shards<'a>(&'a self, ring: &'a Ring) -> impl Iterator<Item = &'a Shard> + Clone {
        // Looked for on each pass, since a guest may make it between the ends and the starts.
        let guests = std::iter::once(&self.guests).filter_map(OnceLock::get).map(|shard| &**shard);
        ring.shards.iter().map(|(_, shard)| &**shard).chain(guests)
    }

    /// Drops what has left the window and the history, closes a second that is over, and returns
    /// the totals.
    fn catch_up(&self, ring: &mut Ring, now: Timestamp, shape: Shape) -> Totals {
        let (totals, this_second) = (Totals::of(self.shards(ring)), now.0 / SECOND);
        let oldest = (now.floor(shape.width) + shape.width).back(shape.length);
        while ring.prefixes.front().is_some_and(|prefix| prefix.start < oldest) {
            ring.prefixes.pop_front();
        }
        if let Some(at) = ring.open_second.take_if(|open| *open < this_second) {
            let base = (totals.counts, Histogram::of(self.shards(ring)));
            let (counts, latency) =
                (base.0.minus(ring.second_base.0), base.1.minus(&ring.second_base.1));
            ring.history.push_back(Second {
                at,
                counts,
                p50: latency.quantile(0.5),
                p99: latency.quantile(0.99),
            });
            ring.second_base = base;
        }
        while ring.history.front().is_some_and(|second| second.at + HISTORY_SECONDS < this_second) {
            ring.history.pop_front();
        }
        totals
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
            let totals = self.catch_up(&mut ring, now, shape);
            let start = now.floor(shape.width);
            if ring.prefixes.back().is_none_or(|newest| newest.start < start) {
                ring.prefixes.push_back(Prefix { start, totals });
            }
            ring.open_second.get_or_insert(now.0 / SECOND);
            ring.current_until = (start + shape.width).min(now.floor(SECOND) + SECOND);
        }
        shard.sampled.store(0, Relaxed);
        shard.current_until.store(ring.current_until.0, Relaxed);
    }

    pub(crate) fn report(&self, now: Timestamp, shape: Shape) -> ResourceStats {
        let mut ring = self.ring.lock();
        let totals = self.catch_up(&mut ring, now, shape);
        let Totals { counts, in_flight, answered, latency_units } = totals;
        let oldest = ring.prefixes.front().map(|prefix| prefix.totals);
        ResourceStats {
            name: Arc::clone(&self.name),
            window: oldest.map(|prefix| counts.minus(prefix.counts)).unwrap_or_default(),
            mean_latency: oldest.and_then(|prefix| {
                mean(latency_units.wrapping_sub(prefix.latency_units), answered - prefix.answered)
            }),
            last_second: ring.history.back().filter(|last| last.at + 1 == now.0 / SECOND).copied(),
            total: counts,
            in_flight,
            latency: Histogram::of(self.shards(&ring)),
        }
    }

    pub(crate) fn history(&self, now: Timestamp, shape: Shape) -> Vec<Second> {
        let mut ring = self.ring.lock();
        self.catch_up(&mut ring, now, shape);
        ring.history.iter().copied().collect()
    }
}
