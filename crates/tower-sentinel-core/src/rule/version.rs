//! One of the texts that a node's or a fleet's rules have had.

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::clock::system_time;

/// How many versions are kept.
pub const KEPT_VERSIONS: usize = 20;

/// A version of the rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Version {
    /// Each edit's is one more than the last.
    pub number: u64,
    /// When it was made.
    #[serde(serialize_with = "rfc_3339")]
    pub time: SystemTime,
    /// Who made it, in their own words.
    pub author: String,
}

impl Version {
    /// With no `time`, it is made now.
    #[doc(hidden)]
    pub fn new(number: u64, time: Option<SystemTime>, author: String) -> Self {
        Self { number, time: time.unwrap_or_else(system_time), author }
    }

    /// Its time in UTC, such as `2027-01-04T14:30:00Z`.
    pub fn date(&self) -> String {
        date(self.time)
    }
}

fn date(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map(|time| format!("{time:.0}")).unwrap_or_default()
}

fn rfc_3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    date(*time).serialize(serializer)
}
