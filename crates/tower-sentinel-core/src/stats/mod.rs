//! Sliding-window statistics for every resource, and the reports made from them.

mod counters;
mod milliseconds;
mod registry;
mod report;
mod resource;
mod snapshot;
mod top_keys;

pub(crate) use counters::Counter;
pub use counters::{Counts, Histogram};
pub(crate) use registry::{MAX_NAME_BYTES, NameSource, Registry, SHARED_NAME};
pub use report::{
    BanStats, BudgetStats, ClusterStats, DownstreamStats, FleetStats, KeyStats, NodeStats,
    OverloadStats, QueueSign, ReloadStats, ResourceStats, RuleStats, Second, Stats,
};
pub(crate) use resource::{Recorder, Resource, Shape};
#[doc(hidden)]
pub use snapshot::Snapshot;
pub(crate) use top_keys::TopKeys;
