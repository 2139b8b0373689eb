//! Budgets that several nodes share: the local half. A [`Link`] carries the other half to Redis.
//!
//! A node pays for tokens before it spends them, and spends them only within a lease's life,
//! counted on its own clock from when it asked. Redis counts each grant for the window plus
//! that life. So whatever is spent in any one window was granted within one span that Redis
//! held to the limit, and clocks need equal speeds, not equal readings.
//!
//! Nothing that Redis says is trusted for as long as a second, so no node has to be told of what
//! another has changed.

mod agenda;
mod books;
mod divisible;
mod exchange;
mod health;
mod heard;
mod holding;
mod key;
mod lease;
mod limiter;
mod link;
mod order;
mod outbox;
mod permits;
mod rule;
mod turns;

pub(super) use divisible::Divisible;
pub use health::{Health, Status};
pub(super) use holding::Holding;
pub(super) use lease::Lease;
pub(super) use limiter::ClusterLimiter;
pub(crate) use link::Uplink;
pub use link::{Connector, Link, LinkEvents};
pub use order::{Amendment, Ask, Demand, Edit, Failure, Order, Parcel, Reply, Terms};
pub(super) use permits::HeldPermits;
pub(super) use rule::Budgets;
pub(crate) use rule::{ClusterRule, plan_tag};
pub(super) use turns::NextTurn;
