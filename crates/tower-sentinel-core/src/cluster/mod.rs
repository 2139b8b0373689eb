//! Budgets that several nodes share: the local half. A [`Link`] carries the other half to Redis.
//!
//! A node pays for tokens before it spends them, and spends them only within a lease's life,
//! counted on its own clock from when it asked. The store counts each grant for the window plus
//! that life. So whatever is spent in any one window was granted within one span that the store
//! held to the limit, and clocks need equal speeds, not equal readings.

mod lease;
mod limiter;
mod link;
mod terms;
mod ticket;

pub(crate) use limiter::Shared;
pub use link::{Connector, Link, LinkEvents, Order, Reply, Status, Terms};
pub(crate) use terms::Divisible;
pub(crate) use ticket::{Answer, Ticket};
