//! The circuit breaker's fields.

pub(crate) mod circuit;

use std::time::Duration;

use super::definition::{Definition, Override, Profile};
use crate::time::SECOND;
use crate::value::text::{require, section};
use crate::value::{Invalid, Period, at, check_period, check_ratio};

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
    fn window_or_default(&self) -> Period {
        self.window.unwrap_or(Period(10 * SECOND))
    }

    fn open_for_or_default(&self) -> Period {
        self.open_for.unwrap_or(Period(5 * SECOND))
    }

    fn min_requests_or_default(&self) -> u32 {
        self.min_requests.unwrap_or(5)
    }
}

impl Definition for Breaker {
    fn validate(&self) -> Result<(), Invalid> {
        let Self { max_error_ratio, max_errors, max_slow_ratio, slow_above, .. } = *self;
        check_ratio("max_error_ratio", max_error_ratio)?;
        check_ratio("max_slow_ratio", max_slow_ratio)?;
        let (has_ratio, has_time) = (max_slow_ratio.is_some(), slow_above.is_some());
        require! {
            !has_ratio || has_time => "max_slow_ratio", "needs `slow_above`, such as \"1s\"";
            has_ratio || !has_time => "slow_above", "needs `max_slow_ratio`, such as 0.5";
        }
        let has_threshold = max_error_ratio.is_some() || max_errors.is_some() || has_ratio;
        require! {
            has_threshold => "", "needs `max_error_ratio`, `max_errors` or `max_slow_ratio`";
            self.min_requests != Some(0) => "min_requests", "must be at least 1";
            self.probes != Some(0) => "probes", "must be at least 1";
        }
        at("slow_above", slow_above.map_or(Ok(()), |limit| limit.check(true)))?;
        check_period("window", self.window)?;
        check_period("open_for", self.open_for)?;
        check_period("probe_timeout", self.probe_timeout)
    }

    fn describe(&self) -> String {
        let share = |ratio: f64| match (ratio * 1e6).round() / 1e4 {
            100.0 => "all".to_owned(),
            percent => format!("over {percent}%"),
        };
        let slow = self.max_slow_ratio.zip(self.slow_above);
        let thresholds = [
            self.max_error_ratio.map(|ratio| format!("{} fail", share(ratio))),
            self.max_errors.map(|count| format!("over {count} fail")),
            slow.map(|(ratio, time)| format!("{} take over {time}", share(ratio))),
        ];
        format!(
            "refused for {} when {} within {}, of at least {}",
            self.open_for_or_default(),
            thresholds.into_iter().flatten().collect::<Vec<_>>().join(" or "),
            self.window_or_default(),
            self.min_requests_or_default(),
        )
    }

    fn profile(&self) -> Profile {
        Profile {
            takes_key: true,
            period: Some(self.window_or_default()),
            memory: self.window_or_default().max(self.open_for_or_default()).0,
            ..Profile::default()
        }
    }

    fn take_from(&mut self, fields: &mut Override) {
        self.max_error_ratio = fields.max_error_ratio.take().or(self.max_error_ratio);
        self.max_errors = fields.max_errors.take().or(self.max_errors);
        self.max_slow_ratio = fields.max_slow_ratio.take().or(self.max_slow_ratio);
        self.slow_above = fields.slow_above.take().or(self.slow_above);
        self.min_requests = fields.min_requests.take().or(self.min_requests);
        self.open_for = fields.open_for.take().or(self.open_for);
    }
}
