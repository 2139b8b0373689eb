//! The one list of strategies.

use super::definition::{Definition, Override, Profile};
use crate::value::Invalid;

/// Calls a macro with each strategy's field in a rule, and its module and type.
macro_rules! with_strategies {
    ($then:ident) => {
        $then! {
            /// A sliding-window limit.
            window: Window,
            /// A leaky-bucket queue.
            queue: Queue,
            /// A token bucket.
            bucket: Bucket,
            /// A count that starts again with the calendar.
            quota: Quota,
            /// A cap on calls in flight.
            concurrency: Concurrency,
            /// A circuit breaker.
            breaker: Breaker,
            /// Allow and deny lists.
            access: Access,
            /// Obeys a partner's `Retry-After`.
            retry_after: RetryAfter,
            /// A retry budget.
            retries: Retries,
        }
    };
}

pub(crate) use with_strategies;

macro_rules! strategy {
    ($(#[doc = $doc:tt] $field:ident: $type:ident,)+) => {
        /// A rule's one strategy.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Strategy {
            $(#[doc = $doc] $type(super::$field::$type),)+
        }

        impl Strategy {
            pub(crate) const NAMES: &[&str] = &[$(stringify!($field)),+];

            /// Its field's name in the rule file.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$type(_) => stringify!($field),)+ }
            }

            pub(crate) fn definition(&self) -> &dyn Definition {
                match self { $(Self::$type(fields) => fields,)+ }
            }

            fn definition_mut(&mut self) -> &mut dyn Definition {
                match self { $(Self::$type(fields) => fields,)+ }
            }
        }
    };
}

with_strategies!(strategy);

impl Strategy {
    /// What it does, in one line.
    pub fn describe(&self) -> String {
        self.definition().describe()
    }

    /// Why it is probably not what was meant, for calls of this cost.
    pub fn warning(&self, cost: u32) -> Option<String> {
        self.definition().warning(cost)
    }

    /// Whether a call that one has forgotten can still count under the other.
    pub fn counts_over_other_period_than(&self, other: &Self) -> bool {
        let period = |it: &Self| (it.profile().period, it.profile().calendar_unit);
        matches!(self, Self::Window(_) | Self::Quota(_)) && period(self) != period(other)
    }

    pub(crate) fn profile(&self) -> Profile {
        self.definition().profile()
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        self.definition().validate().map_err(|mut invalid| {
            invalid.field.retain(|part| !part.is_empty());
            invalid.field.insert(0, self.name().to_owned());
            invalid
        })
    }

    /// This strategy with an override's fields, or `None` if one of them is not its own.
    pub(crate) fn overridden(&self, by: &Override) -> Option<Self> {
        let (mut strategy, mut left) = (self.clone(), by.clone());
        strategy.definition_mut().take_from(&mut left);
        (left == Override::default()).then_some(strategy)
    }
}
