//! Allow and deny lists.

use std::net::IpAddr;

use foldhash::HashSet;
use ipnet::IpNet;

use super::{Ask, Denial, Limiter};
use crate::refusal::{Reason, Retry};
use crate::rule::{Access, Network};
use crate::time::Nanos;

#[derive(Default)]
struct List {
    origins: HashSet<Box<str>>,
    /// Disjoint and sorted, so that a long blocklist is searched and not scanned.
    ranges: Vec<IpNet>,
}

impl List {
    fn new(entries: &[String]) -> Self {
        let names =
            entries.iter().map(|entry| entry.trim()).filter(|entry| !Network::is_meant(entry));
        let origins =
            names.map(|name| name.strip_prefix("origin:").unwrap_or(name).into()).collect();
        let ranges: Vec<IpNet> = entries
            .iter()
            .filter_map(|text| text.parse::<Network>().ok())
            .map(|network| network.0.trunc())
            .collect();
        let mut ranges = IpNet::aggregate(&ranges);
        ranges.sort_unstable();
        Self { origins, ranges }
    }

    fn holds(&self, origin: Option<&str>, address: Option<IpAddr>) -> bool {
        let in_range = |address: IpAddr| {
            let after = self.ranges.partition_point(|range| range.network() <= address);
            self.ranges[..after].last().is_some_and(|range| range.contains(&address))
        };
        origin.is_some_and(|origin| self.origins.contains(origin)) || address.is_some_and(in_range)
    }
}

pub(crate) struct Lists {
    allow: Option<List>,
    deny: List,
}

impl Lists {
    pub(crate) fn new(access: &Access) -> Self {
        Self {
            allow: (!access.allow.is_empty()).then(|| List::new(&access.allow)),
            deny: List::new(&access.deny),
        }
    }

    pub(crate) fn has_ranges(&self) -> bool {
        self.allow.iter().chain([&self.deny]).any(|list| !list.ranges.is_empty())
    }

    pub(crate) fn admit(&self, origin: Option<&str>, address: Option<IpAddr>) -> bool {
        !self.deny.holds(origin, address)
            && self.allow.as_ref().is_none_or(|allow| allow.holds(origin, address))
    }
}

/// An access rule applies only to the callers that its lists keep out, and refuses them all.
pub(crate) struct Forbid;

impl Limiter for Forbid {
    fn check(&self, _: &Ask<'_>) -> Result<Nanos, Denial> {
        Err(Denial::Refuse(Reason::Access, Retry::Never))
    }
}
