//! Why a call was refused, and when it may come back.

use std::sync::Arc;
use std::time::Duration;

use crate::time::{Nanos, nanos};

/// The cause of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A window or bucket is spent.
    Rate,
    /// The wait would be longer than `max_wait`, or the queue holds `max_queued` requests.
    QueueFull,
    /// The wait would end after the request's deadline.
    Deadline,
    /// Too many calls are in flight.
    Concurrency,
    /// A breaker is open.
    Breaker,
    /// The caller is not allowed.
    Access,
    /// The service is overloaded.
    Overload,
    /// The cluster's budget could not be reached.
    Outage,
    /// A custom check said no.
    Check,
}

impl Reason {
    /// A short, stable name such as `queue_full`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::QueueFull => "queue_full",
            Self::Deadline => "deadline",
            Self::Concurrency => "concurrency",
            Self::Breaker => "breaker",
            Self::Access => "access",
            Self::Overload => "overload",
            Self::Outage => "outage",
            Self::Check => "check",
        }
    }
}

/// When a retry could pass. Of several, the greatest is the true one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retry {
    Unknown,
    After(Nanos),
    Never,
}

/// What refusals say about the rule that made them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) id: Arc<str>,
    pub(crate) status: Option<u16>,
    pub(crate) message: Option<String>,
}

/// A refused call: by which rule, why, and for how long.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("refused by `{}` ({})", self.rule(), self.reason().as_str())]
pub struct Refusal(Box<Details>);

/// Boxed, so that a decision fits in two registers.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    label: Arc<Label>,
    reason: Reason,
    retry: Retry,
    quota: Option<Box<Quota>>,
}

impl Refusal {
    pub(crate) fn new(label: Arc<Label>, reason: Reason, retry: Retry) -> Self {
        Self(Box::new(Details { label, reason, retry, quota: None }))
    }

    pub(crate) fn with_quota(mut self, quota: Option<Quota>) -> Self {
        self.0.quota = quota.map(Box::new);
        self
    }

    pub(crate) fn retry(&self) -> Retry {
        self.0.retry
    }

    /// A refusal by the custom check called `name`.
    pub fn by_check(name: &str, retry_after: Option<Duration>) -> Self {
        let label = Arc::new(Label { id: name.into(), status: None, message: None });
        Self::new(
            label,
            Reason::Check,
            retry_after.map_or(Retry::Unknown, |time| Retry::After(nanos(time))),
        )
    }

    /// The rule's `name`, or else a description that stays the same across reloads.
    pub fn rule(&self) -> &str {
        &self.0.label.id
    }

    /// Why the rule refused.
    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    /// When the same call would pass, if nobody else calls first. `None` if that cannot be known,
    /// or [is never](Self::is_final).
    pub fn retry_after(&self) -> Option<Duration> {
        match self.0.retry {
            Retry::After(time) => Some(Duration::from_nanos(time)),
            Retry::Unknown | Retry::Never => None,
        }
    }

    /// Whether the same call can never pass under these rules.
    pub fn is_final(&self) -> bool {
        self.0.retry == Retry::Never
    }

    /// The HTTP status: the rule's own, or else 403 for access, 503 for a breaker, overload or
    /// outage, and 429 for the rest.
    pub fn status(&self) -> u16 {
        self.0.label.status.unwrap_or(match self.0.reason {
            Reason::Access => 403,
            Reason::Breaker | Reason::Overload | Reason::Outage => 503,
            _ => 429,
        })
    }

    /// The text for the caller: the rule's own, or else the default.
    pub fn message(&self) -> &str {
        self.0.label.message.as_deref().unwrap_or(self.default_message())
    }

    #[doc(hidden)]
    pub fn default_message(&self) -> &'static str {
        match self.0.reason {
            Reason::Access => "Access denied.",
            _ => "System busy, please try again later.",
        }
    }

    #[doc(hidden)]
    pub fn quota(&self) -> Option<&Quota> {
        self.0.quota.as_deref()
    }
}

/// What is left of one rule's budget, for the `RateLimit` headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The rule's identity.
    pub rule: Arc<str>,
    /// The size of the budget.
    pub limit: u64,
    /// The time that the budget covers; `None` for a concurrency limit.
    pub period: Option<Duration>,
    /// What is left.
    pub remaining: u64,
    /// The time until more is available.
    pub reset: Duration,
}
