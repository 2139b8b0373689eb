//! What a node asks of the store about one key's budget, and what it answers.

use std::sync::Arc;
use std::time::Duration;

/// A budget's limits, as the store applies them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Terms {
    Window {
        limit: u64,
        period: Duration,
    },
    Bucket {
        per_second: f64,
        burst: f64,
    },
    Queue {
        gap_seconds: f64,
        longest_wait: Duration,
    },
    Quota {
        limit: u64,
        mean_period: Duration,
        /// Of the periods before, at and after the node's date, since the Unix epoch. The store's
        /// clock picks one.
        bounds: [Duration; 4],
    },
    Concurrency {
        limit: u64,
    },
}

/// What an order wants, besides the state of the budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ask {
    /// No more than that.
    #[default]
    Nothing,
    /// Whether a call would fit.
    Room,
    /// Tokens, permits or a turn.
    Tokens,
}

/// How much to ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// What for.
    pub ask: Ask,
    /// Fewer than this are of no use.
    pub least: u64,
    /// For calls that are waiting.
    pub needed: u64,
    /// To keep for calls yet to come.
    pub extra: u64,
    /// How long after now the tokens may be spent.
    pub life: Duration,
    /// The permits that the node holds.
    pub held: u64,
    /// Those that the first call in its line waits for.
    pub wanted: u64,
}

/// A kind of [`Amendment`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Of what calls took.
    Refund,
    /// Of what a lease did not use.
    Return,
    /// Traffic that a rule counts and does not limit.
    Count,
    /// What does not fit is a debt.
    Charge,
    /// It pays debt, and the rest is credit.
    Grant,
    /// Of the count, debt and credit.
    Reset,
    /// For so many microseconds. Zero lifts it.
    Ban,
    /// So much that was reserved is now final, or back.
    Release,
}

/// A change to a budget, other than by admitting a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amendment {
    /// Its kind.
    pub edit: Edit,
    /// Its size.
    pub amount: u64,
    /// For a refund or return: from the [`Reply`] that granted it.
    pub ticket: u64,
}

/// Amendments that travel together.
#[derive(Clone, Debug)]
pub struct Parcel {
    /// Of the first order that carried it.
    pub serial: u64,
    /// In order.
    pub amendments: Arc<[Amendment]>,
}

type OnReply = Box<dyn FnOnce(Result<Reply, Failure>) + Send + Sync>;

/// One round trip for one key. Dropping it reports that the store is unreachable.
pub struct Order {
    /// From [`Link::digest`](super::Link::digest).
    pub digest: [u8; 16],
    /// The budget's limits.
    pub terms: Terms,
    /// What is wanted.
    pub demand: Demand,
    /// Stands for the call's plan, or is 0.
    pub plan: u64,
    /// The rule's `ban`, or zero.
    pub ban: Duration,
    /// What calls take is not final until it is released.
    pub reserves: bool,
    /// It rises with each of a node's orders.
    pub serial: u64,
    /// To apply first, and only once.
    pub parcel: Option<Parcel>,
    pub(super) on_reply: Option<OnReply>,
}

/// The store's answer to an [`Order`]. The figures are as of after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// How much was granted; `None` if `least` did not fit.
    pub granted: Option<u64>,
    /// The time until the queue's turn, or until `least` more fits. Zero if nobody knows.
    pub wait: Duration,
    /// How long after the order its tokens may be spent.
    pub life: Duration,
    /// For refunds.
    pub ticket: u64,
    /// For returns.
    pub lease_ticket: u64,
    /// What is left.
    pub remaining: u64,
    /// The time until there is more.
    pub reset: Duration,
    /// What later periods must pay.
    pub debt: u64,
    /// What is left of the key's ban.
    pub ban: Duration,
    /// Whether this order began it.
    pub begins_ban: bool,
    /// The plan of the key's last call.
    pub plan: u64,
}

/// Why an [`Order`] has no reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The store did not answer in time. It may have filled the order.
    Unreachable,
    /// It answers, and more orders wait than it can fill in time.
    Backlog,
    /// It answered this order with an error.
    Rejected(Arc<str>),
}

impl Order {
    /// Hands the outcome to the calls that wait for it.
    pub fn finish(mut self, outcome: Result<Reply, Failure>) {
        if let Some(on_reply) = self.on_reply.take() {
            on_reply(outcome);
        }
    }
}

opaque_debug!(Order);

impl Drop for Order {
    fn drop(&mut self) {
        if let Some(on_reply) = self.on_reply.take() {
            on_reply(Err(Failure::Unreachable));
        }
    }
}
