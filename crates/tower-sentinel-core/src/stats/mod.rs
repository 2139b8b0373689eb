//! Sliding-window statistics for every resource, and the reports made from them.

mod counters;
mod registry;
mod report;
mod resource;
mod tally;
mod top_keys;

#[cfg(all(test, sentinel_loom))]
pub(crate) use counters::Totals;
pub(crate) use counters::{Counter, Shard, Writer};
pub use counters::{Counts, Histogram};
pub(crate) use registry::{Registry, SHARED_NAME};
pub use report::{
    ClusterStats, KeyStats, OverloadStats, ReloadStats, ResourceStats, RuleStats, Second, Stats,
};
pub(crate) use resource::{Resource, Shape};
pub(crate) use tally::Tally;
pub(crate) use top_keys::TopKeys;
