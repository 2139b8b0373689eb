//! The strategies' fields, and their defaults.

use std::time::Duration;

use super::audience::Access;
use super::rate::{Period, Rate};
use super::text::{keywords, section};
use crate::time::{MILLISECOND, Nanos, SECOND};

section! {
    /// Starts a rule below its rate, and raises it while traffic keeps coming.
    WarmUp {
        required {
            /// How long it takes to reach the full rate, and to go cold again.
            over: Period,
        }
        optional {
            /// The cold rate. By default a third of the full one.
            from: Rate,
        }
    }
}

section! {
    /// A sliding window: no span of the rate's period ever holds more than its count.
    Window {
        required {
            /// The limit, such as "100/s".
            rate: Rate,
        }
        optional {
            /// Into how many slices the period is counted: 50 by default, 20 under a key.
            buckets: u32 as u32,
            /// Starts below the rate.
            warm_up: WarmUp,
        }
    }
}

keywords! {
    /// What a queue does with a call that would wait too long.
    Overflow {
        /// Refuses it.
        #[default]
        Refuse = "refuse",
        /// Forwards it at once.
        Pass = "pass",
    }
}

section! {
    /// A leaky bucket: calls leave evenly spaced, in the order they came.
    Queue {
        required {
            /// The pace, such as "100/s".
            rate: Rate,
        }
        optional {
            /// The longest wait: 500 ms by default.
            max_wait: Period as Duration,
            /// What happens past `max_wait`: "refuse" by default.
            overflow: Overflow,
            /// Refuses at once a call that would wait longer than this, whatever `overflow` says.
            timeout: Period as Duration,
            /// How many calls may wait, over all keys: 100,000 by default.
            max_queued: u32 as u32,
            /// Starts below the rate.
            warm_up: WarmUp,
        }
    }
}

impl Queue {
    /// `max_wait`, or its default.
    #[doc(hidden)]
    pub fn longest_wait(&self) -> Period {
        self.max_wait.unwrap_or(Period(500 * MILLISECOND))
    }
}

section! {
    /// A token bucket: it starts full, and refills at the rate.
    Bucket {
        required {
            /// The refill, such as "100/s".
            rate: Rate,
        }
        optional {
            /// How many tokens it holds. By default the rate's count.
            burst: u64 as u64,
            /// Starts below the rate, and with a smaller burst.
            warm_up: WarmUp,
        }
    }
}

impl Bucket {
    /// `burst`, or its default.
    #[doc(hidden)]
    pub fn capacity(&self) -> u64 {
        self.burst.unwrap_or(self.rate.count.ceil() as u64)
    }
}

section! {
    /// A cap on calls in flight. A permit lasts until the response's body ends.
    Concurrency {
        required {
            /// How many may be in flight.
            limit: u32,
        }
        optional {}
    }
}

section! {
    /// A circuit breaker. It opens when any one of its thresholds is exceeded.
    #[derive(Default)]
    Breaker {
        required {}
        optional {
            /// The share of calls that may fail, from 0 to 1. At 1 it opens when all do.
            max_error_ratio: f64 as f64,
            /// How many calls may fail in the window.
            max_errors: u32 as u32,
            /// The share of calls that may be slow, from 0 to 1. At 1 it opens when all are.
            max_slow_ratio: f64 as f64,
            /// A call is slow if its response's head takes longer than this.
            slow_above: Period as Duration,
            /// How many calls the window must hold before it is judged: 5 by default.
            min_requests: u32 as u32,
            /// How far back it looks: 10 s by default.
            window: Period as Duration,
            /// How long it stays open before probing: 5 s by default.
            open_for: Period as Duration,
            /// How many probes must succeed to close it: 1 by default.
            probes: u32 as u32,
            /// How long a probe may take before another is let through: 10 s by default.
            probe_timeout: Period as Duration,
        }
    }
}

impl Breaker {
    /// `window`, or its default.
    #[doc(hidden)]
    pub fn look_back(&self) -> Period {
        self.window.unwrap_or(Period(10 * SECOND))
    }

    /// `open_for`, or its default.
    #[doc(hidden)]
    pub fn pause(&self) -> Period {
        self.open_for.unwrap_or(Period(5 * SECOND))
    }
}

section! {
    /// Other limits for one key. Each field replaces the strategy's field of the same name.
    #[derive(Default)]
    Override {
        required {}
        optional {
            /// For a window, queue or bucket.
            rate: Rate,
            /// For a bucket.
            burst: u64 as u64,
            /// For a queue.
            max_wait: Period as Duration,
            /// For a queue.
            overflow: Overflow,
            /// For a concurrency limit.
            limit: u32 as u32,
            /// For a breaker.
            max_error_ratio: f64 as f64,
            /// For a breaker.
            max_errors: u32 as u32,
            /// For a breaker.
            max_slow_ratio: f64 as f64,
            /// For a breaker.
            slow_above: Period as Duration,
            /// For a breaker.
            min_requests: u32 as u32,
            /// For a breaker.
            open_for: Period as Duration,
        }
    }
}

/// A rule's one strategy.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Strategy {
    Window(Window),
    Queue(Queue),
    Bucket(Bucket),
    Concurrency(Concurrency),
    Breaker(Box<Breaker>),
    Access(Access),
}

impl Strategy {
    /// Its field's name in the rule file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Window(_) => "window",
            Self::Queue(_) => "queue",
            Self::Bucket(_) => "bucket",
            Self::Concurrency(_) => "concurrency",
            Self::Breaker(_) => "breaker",
            Self::Access(_) => "access",
        }
    }

    /// The rate and warm-up of the strategies that have them.
    pub fn pace(&self) -> Option<(Rate, Option<&WarmUp>)> {
        match self {
            Self::Window(Window { rate, warm_up, .. })
            | Self::Queue(Queue { rate, warm_up, .. })
            | Self::Bucket(Bucket { rate, warm_up, .. }) => Some((*rate, warm_up.as_ref())),
            _ => None,
        }
    }

    /// The cold rate as a share of the full one; 1 without a warm-up.
    pub(crate) fn cold_share(&self) -> f64 {
        match self.pace() {
            Some((rate, Some(WarmUp { from: Some(from), .. }))) => {
                (from.each_second() / rate.each_second()).min(1.0)
            }
            Some((_, Some(_))) => 1.0 / 3.0,
            _ => 1.0,
        }
    }

    /// The longest time for which it remembers a call.
    pub(crate) fn memory(&self) -> Nanos {
        match self {
            Self::Window(window) => window.rate.whole().1,
            Self::Queue(queue) => queue.rate.whole().1.saturating_add(queue.longest_wait().0),
            Self::Bucket(bucket) if bucket.rate.count > 0.0 => {
                (bucket.capacity() as f64 / bucket.rate.count * bucket.rate.period.0 as f64)
                    as Nanos
            }
            Self::Breaker(breaker) => breaker.look_back().max(breaker.pause()).0,
            _ => 0,
        }
    }

    /// This strategy with an override's fields, or `None` if one of them is not its own.
    pub(super) fn overridden(&self, by: &Override) -> Option<Self> {
        let (mut strategy, mut left) = (self.clone(), by.clone());
        macro_rules! replace {
            ($own:ident: $($required:ident)? ; $($optional:ident),*) => {{
                $($own.$required = left.$required.take().unwrap_or($own.$required);)?
                $($own.$optional = left.$optional.take().or($own.$optional);)*
            }};
        }
        match &mut strategy {
            Self::Window(own) => replace!(own: rate;),
            Self::Queue(own) => replace!(own: rate; max_wait, overflow),
            Self::Bucket(own) => replace!(own: rate; burst),
            Self::Concurrency(own) => replace!(own: limit;),
            Self::Breaker(own) => {
                replace!(own: ; max_error_ratio, max_errors, max_slow_ratio, slow_above, min_requests, open_for);
            }
            Self::Access(_) => {}
        }
        (left == Override::default()).then_some(strategy)
    }
}
