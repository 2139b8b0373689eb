//! A count that a flood on many threads can raise without sharing a cache line.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

const STRIPES: usize = 16;

/// Takes no memory until it is raised.
#[derive(Default)]
pub(crate) struct Tally(OnceLock<Box<[CachePadded<AtomicU64>; STRIPES]>>);

impl Tally {
    pub(crate) fn raise(&self, thread: u32) {
        self.0.get_or_init(Box::default)[thread as usize % STRIPES].fetch_add(1, Relaxed);
    }

    pub(crate) fn sum(&self) -> u64 {
        self.0.get().map_or(0, |stripes| stripes.iter().map(|stripe| stripe.load(Relaxed)).sum())
    }
}
