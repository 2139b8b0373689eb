//! A node's statistics as bytes.

use tower_sentinel_core::stats::{Snapshot, Stats};

/// The first byte. Nodes of another format are left out of each other's sums.
const FORMAT: u8 = 1;
const MOST_BYTES: usize = 256 << 10;
const MOST_ROWS: usize = 4096;

pub(super) fn encode(stats: &Stats) -> Vec<u8> {
    let encode = |rows| postcard::to_extend(&Snapshot::new(stats, rows), vec![FORMAT]).ok();
    let fewer_and_fewer =
        std::iter::successors(Some(MOST_ROWS), |rows| (*rows > 0).then(|| rows * 2 / 3));
    fewer_and_fewer.filter_map(encode).find(|bytes| bytes.len() <= MOST_BYTES).unwrap_or_default()
}

pub(super) fn decode(bytes: &[u8]) -> Option<Snapshot<'_>> {
    postcard::from_bytes(bytes.strip_prefix(&[FORMAT]).filter(|_| bytes.len() <= MOST_BYTES)?).ok()
}
