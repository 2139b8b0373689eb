//! A whole rule file, as written.

use serde::{Deserialize, Serialize};

use super::model::Rule;
use super::settings::{Cluster, Http, Overload, Statistics};

/// The rules of a tower-sentinel layer, not yet validated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RuleFile {
    /// How inbound requests become resource entries.
    pub http: Option<Http>,
    /// The shape of the sliding-window statistics.
    pub stats: Option<Statistics>,
    /// Protection of the whole service against inbound overload.
    pub overload: Option<Overload>,
    /// The Redis that holds cluster budgets.
    pub cluster: Option<Cluster>,
    /// Every rule that matches a call applies to it.
    #[serde(default, rename = "rule")]
    pub rules: Vec<Rule>,
}
