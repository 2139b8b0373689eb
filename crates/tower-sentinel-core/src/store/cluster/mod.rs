//! Budgets that several nodes share: the local half. A [`Link`] carries the other half to Redis.
//!
//! A node pays for tokens before it spends them, and spends them only within a lease's life,
//! counted on its own clock from when it asked. Redis counts each grant for the window plus
//! that life. So whatever is spent in any one window was granted within one span that Redis
//! held to the limit, and clocks need equal speeds, not equal readings.

mod divisible;
mod lease;
mod limiter;
mod link;

pub(super) use divisible::Divisible;
pub(crate) use limiter::ClusterRule;
pub use link::{Connector, Link, LinkEvents, Order, Reply, Status, Terms};
