//! The rule model. Files, the typed builder and imports all make a [`RuleFile`], and
//! [`RuleSet::new`] is the one validation.

mod audience;
mod file;
mod identity;
mod key;
mod limits;
mod model;
mod path;
mod pattern;
mod rate;
mod regex;
mod set;
mod settings;
mod text;
mod validate;

pub use audience::{Access, Network, Origins, TrustedProxies};
pub use file::RuleFile;
pub use key::{Cost, Key, Keys, MissingKey};
pub use limits::{
    Breaker, Bucket, Concurrency, Overflow, Override, Queue, Strategy, WarmUp, Window,
};
pub use model::{Rule, Scope};
pub use path::{Method, PathPattern};
pub(crate) use path::{Segment, decode, segments};
pub use pattern::{Pattern, Resource};
pub use rate::{Period, Rate};
pub use regex::Regex;
pub use set::{Environment, MAX_RULES, RuleSet, ValidRule};
pub use settings::{Cluster, Http, OnOutage, Overload, RedisUrls, Statistics};
pub use text::{BadValue, Invalid, closest};
