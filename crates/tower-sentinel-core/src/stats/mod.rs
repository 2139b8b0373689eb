//! Sliding-window statistics for every resource, and the reports made from them.

mod counters;
mod registry;
mod report;
mod resource;
mod top_keys;

pub(crate) use counters::Counter;
pub use counters::{Counts, Histogram};
pub(crate) use registry::{MAX_NAME_BYTES, NameSource, Registry, SHARED_NAME};
pub use report::{
    BanStats, BudgetStats, ClusterStats, DownstreamStats, KeyStats, OverloadStats, QueueSign,
    ReloadStats, ResourceStats, RuleStats, Second, Stats,
};
pub(crate) use resource::{Recorder, Resource, Shape};
pub(crate) use top_keys::TopKeys;
