//! Why a call was refused, and when it may come back.

use std::sync::Arc;
use std::time::Duration;

use crate::style::Style;
use crate::time::{Nanos, nanos};

/// The cause of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A window, bucket, quota or retry budget is spent.
    Rate,
    /// The key is banned.
    Banned,
    /// The partner has asked for a pause, with `Retry-After`.
    RetryAfter,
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
    /// The rule needs the client's address, and the server supplied none.
    MissingAddress,
    /// The rule is for a host, and the outbound call names none.
    MissingHost,
}

impl Reason {
    /// A short, stable name such as `queue_full`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::Banned => "banned",
            Self::RetryAfter => "retry_after",
            Self::QueueFull => "queue_full",
            Self::Deadline => "deadline",
            Self::Concurrency => "concurrency",
            Self::Breaker => "breaker",
            Self::Access => "access",
            Self::Overload => "overload",
            Self::Outage => "outage",
            Self::Check => "check",
            Self::MissingAddress => "missing_address",
            Self::MissingHost => "missing_host",
        }
    }

    /// Whether the service's set-up is at fault, and not the caller or the load.
    pub fn is_setup_error(self) -> bool {
        matches!(self, Self::MissingAddress | Self::MissingHost)
    }

    #[doc(hidden)]
    pub fn default_message(self) -> &'static str {
        match self {
            Self::Access => "Access denied.",
            Self::MissingAddress => {
                "A tower-sentinel rule needs the client's address, and the server supplied none. \
                 In axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`; in its \
                 tests, add `MockConnectInfo` as the outermost layer. In tonic, turn on the \
                 `tonic` feature. In hyper, insert the peer's `SocketAddr` as a request extension. \
                 On a Unix socket, set `trusted_proxies = \"any\"` and have the proxy send \
                 X-Forwarded-For. On a hand-made entry, call `.ip(address)`. To let such calls \
                 through, give the rule `missing_key = \"skip\"` or `\"share\"`."
            }
            Self::MissingHost => {
                "A tower-sentinel rule is for a host, and this outbound call names none. A tonic \
                 `Channel` adds its host too late: use `layer.outbound_to(\"HOST\")`."
            }
            _ => "System busy, please try again later.",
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
    /// What callers may be told. An identity can show a rule's key and pattern.
    pub(crate) public_name: Arc<str>,
    pub(crate) status: Option<u16>,
    pub(crate) message: Option<String>,
}

impl Label {
    pub(crate) fn plain(id: Arc<str>) -> Self {
        Self { public_name: Arc::clone(&id), id, status: None, message: None }
    }
}

/// A refused call: by which rule, why, and for how long.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("refused by `{}` ({})", self.rule(), self.reason().as_str())]
pub struct Refusal(Box<Details>);

/// Boxed, so that a `Result` with a refusal in it stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    label: Arc<Label>,
    reason: Reason,
    retry: Retry,
    balance: Option<Balance>,
    style: Style,
}

impl Refusal {
    pub(crate) fn new(
        label: Arc<Label>,
        reason: Reason,
        retry: Retry,
        balance: Option<Balance>,
    ) -> Self {
        Self(Box::new(Details { label, reason, retry, balance, style: Style::default() }))
    }

    pub(crate) fn styled(mut self, style: Style) -> Self {
        self.0.style = style;
        self
    }

    pub(crate) fn style(&self) -> Style {
        self.0.style
    }

    pub(crate) fn public_name(&self) -> &str {
        &self.0.label.public_name
    }

    /// The budget that refused the call, if the rule is a window, bucket, quota or
    /// concurrency limit.
    pub fn balance(&self) -> Option<Balance> {
        self.0.balance
    }

    pub(crate) fn retry(&self) -> Retry {
        self.0.retry
    }

    /// A refusal by the custom check called `name`.
    pub fn by_check(name: &str, retry_after: Option<Duration>) -> Self {
        let label = Arc::new(Label::plain(name.into()));
        let retry = retry_after.map_or(Retry::Unknown, |time| Retry::After(nanos(time)));
        Self::new(label, Reason::Check, retry, None)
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

    /// The HTTP status: 500 for [an error in the set-up](Reason::is_setup_error), or else the
    /// rule's own, or else 403 for access, 503 for a breaker, overload or outage, and 429.
    pub fn status(&self) -> u16 {
        match (self.0.reason, self.0.label.status) {
            (reason, _) if reason.is_setup_error() => 500,
            (_, Some(own)) => own,
            (Reason::Access, None) => 403,
            (Reason::Breaker | Reason::Overload | Reason::Outage, None) => 503,
            (_, None) => 429,
        }
    }

    /// The text for the caller: the rule's own, or else the default. An error in the set-up always
    /// gives its fix.
    pub fn message(&self) -> &str {
        let own = self.0.label.message.as_deref().filter(|_| !self.0.reason.is_setup_error());
        own.unwrap_or(self.0.reason.default_message())
    }
}

/// What is left of one budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Balance {
    /// The size of the budget.
    pub limit: u64,
    /// The time that the budget covers; `None` for a concurrency limit.
    pub period: Option<Duration>,
    /// What is left.
    pub remaining: u64,
    /// The time until more is available.
    pub reset: Duration,
    /// What calls have cost beyond the budget, which later periods pay.
    pub debt: u64,
}

impl Balance {
    /// As it is for a key with so much left of a ban.
    pub(crate) fn under_ban(self, ban: Duration) -> Self {
        let reset = if self.remaining > 0 { ban } else { ban.max(self.reset) };
        if ban.is_zero() { self } else { Self { remaining: 0, reset, ..self } }
    }
}
