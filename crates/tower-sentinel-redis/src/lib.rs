//! Cluster-wide budgets for [`tower-sentinel`](https://docs.rs/tower-sentinel), on Redis, Valkey or
//! Redis Cluster. Turn on that crate's `redis` feature; nothing here is meant to be called directly.
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod address;
mod check;
mod connection;
mod link;
mod scripts;
mod tls;
mod worker;

pub use check::check;
pub use link::connect;
