//! What lasts as long as the engine, or as its last entry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fingerprint::Fingerprints;
use crate::clock::Clock;
use crate::event::{Event, Events};
use crate::overload::Pressure;
use crate::stats::Registry;
use crate::store::cluster::Uplink;
use crate::timeline::Timeline;
use crate::wall_clock::WallClock;

/// Aligned away from its reference count.
#[repr(align(64))]
pub(super) struct Common {
    pub(super) timeline: Arc<Timeline>,
    pub(super) fingerprints: Fingerprints,
    pub(super) is_replay: AtomicBool,
    pub(super) events: Arc<Events>,
    pub(super) uplink: Arc<Uplink>,
    pub(super) registry: Registry,
    pub(super) pressure: Arc<Pressure>,
    pub(super) wall: Arc<WallClock>,
}

impl Common {
    pub(super) fn new(clock: Option<Arc<dyn Clock>>) -> Self {
        let timeline = Arc::new(Timeline::new(clock.clone()));
        let events = Arc::new(Events::default());
        Self {
            uplink: Arc::new(Uplink::new(Arc::clone(&timeline), Arc::clone(&events))),
            pressure: Arc::new(Pressure::new(Arc::clone(&timeline))),
            timeline,
            wall: Arc::new(WallClock::new(clock)),
            fingerprints: Fingerprints::new(),
            is_replay: AtomicBool::new(false),
            events,
            registry: Registry::default(),
        }
    }

    /// The tag that stands for a key which may be a secret. A replay's reader has the keys anyway.
    pub(super) fn mask(&self, key: u64) -> Option<u16> {
        (!self.is_replay.load(Relaxed)).then_some((key >> 24) as u16)
    }

    pub(super) fn emit(&self, event: &Event<'_>) {
        self.events.emit(event, self.timeline.now());
    }
}
