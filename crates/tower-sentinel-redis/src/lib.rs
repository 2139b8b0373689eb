//! Cluster-wide budgets, shared rules and shared statistics for
//! [`tower-sentinel`](https://docs.rs/tower-sentinel), on Redis or Valkey: one server, Redis Cluster
//! or Redis Sentinel. Turn on that crate's `redis` feature; nothing here is meant to be called directly.
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod address;
mod budget;
mod check;
mod client;
mod connection;
mod job;
mod link;
mod router;
mod server;
mod store;
mod tls;
mod topology;

pub use check::check;
pub use link::{connect, visit};
pub use store::{Publication, Report, Store};
