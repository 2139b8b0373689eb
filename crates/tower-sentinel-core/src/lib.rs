//! The engine behind [`tower-sentinel`](https://docs.rs/tower-sentinel). Depend on that crate;
//! this one is the part that needs no runtime, no HTTP types and no I/O.
//!
//! An [`Engine`] holds validated [rules](rule::RuleSet) and answers each [`Call`] with a
//! [`Decision`]:
//!
//! ```
//! use tower_sentinel_core::rule::{Environment, Rate, Rule, RuleFile, RuleSet, Window};
//! use tower_sentinel_core::{Decision, Engine, Target};
//!
//! let file = RuleFile::default().rule(Rule::new("db.query").window(Window::new(Rate::per_minute(1))));
//! let engine = Engine::new(RuleSet::new(file, &Environment::default())?, None, None);
//!
//! assert!(matches!(engine.decide(&Target::named("db.query")), Decision::Pass(_)));
//! assert!(matches!(engine.decide(&Target::named("db.query")), Decision::Refuse(_)));
//! # Ok::<(), tower_sentinel_core::rule::Invalid>(())
//! ```
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod call;
mod clock;
pub mod cluster;
mod engine;
mod event;
#[cfg(all(test, sentinel_loom))]
mod loom_tests;
mod matching;
pub mod overload;
mod priority;
mod refusal;
pub mod rule;
pub mod stats;
mod strategy;
mod sync;
mod table;
mod time;

pub use call::{Address, Call, Direction, Entrance, KeyValue, Outcome, Target};
pub use clock::{Clock, ManualClock};
pub use engine::{Decision, Engine, Entry, Fetch, Waiting};
pub use event::{BreakerState, Event};
pub use refusal::{Quota, Reason, Refusal};
pub use time::Timestamp;
