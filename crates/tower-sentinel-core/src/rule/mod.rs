//! The rule model. Files, the typed builder and imports all make a [`RuleFile`], and
//! [`RuleSet::new`] is the one validation.

mod audience;
mod budgets;
mod conditions;
mod file;
mod heritage;
mod identity;
mod key;
mod model;
mod path;
mod pattern;
mod plans;
mod regex;
mod set;
mod settings;
mod settling;
mod validate;
mod version;

pub use audience::{Origins, TrustedProxies};
pub(crate) use conditions::Condition;
pub use conditions::Conditions;
pub use file::RuleFile;
pub(crate) use heritage::Heritage;
pub(crate) use key::fold;
pub use key::{Cost, FairBy, Key, Keys, MissingKey};
pub use model::{Rule, Scope};
pub use path::{Method, PathPattern};
pub(crate) use path::{Segment, decode, segments};
pub use pattern::{Pattern, Resource};
pub use plans::Plan;
pub use regex::Regex;
pub use set::{MAX_RULES, RuleSet};
pub use settings::{Cluster, Http, OnOutage, Overload, RedisUrls, Shared, Statistics};
pub use settling::{Answer, Answers, Reply, Settle};
pub use validate::ValidRule;
pub use version::{KEPT_VERSIONS, Version};

pub use crate::address::Network;
pub use crate::strategy::warm_up::WarmUp;
pub use crate::strategy::{Overflow, Override, Strategy};
pub use crate::style::{RateLimitHeaders, RefusalFormat};
pub use crate::value::{BadValue, Invalid, Period, Rate, closest, hint};

/// Each strategy's table in the rule file.
pub mod strategies {
    macro_rules! export {
        ($(#[doc = $doc:tt] $field:ident: $type:ident,)+) => {
            $(pub use crate::strategy::$field::$type;)+
        };
    }

    crate::strategy::with_strategies!(export);
}

pub use strategies::*;
