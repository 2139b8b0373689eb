//! Allow and deny lists.

use std::sync::Arc;

use foldhash::HashSet;

use super::claim::{Algorithm, Caller, Claim, Commit, Denial};
use super::definition::{Definition, Profile};
use crate::address::{Network, Ranges};
use crate::refusal::{Reason, Retry};
use crate::time::Nanos;
use crate::value::text::{require, section};
use crate::value::{Invalid, at};

section! {
    /// Lists of origins and address ranges. `deny` wins over `allow`. An origin that looks like an
    /// address is written `origin:10.0.0.1`.
    #[derive(Default)]
    Access {
        required {}
        optional {}
        lists {
            /// If there are any, everyone else is refused.
            allow,
            /// These are refused.
            deny,
        }
    }
}

impl Definition for Access {
    fn validate(&self) -> Result<(), Invalid> {
        let is_empty = self.allow.is_empty() && self.deny.is_empty();
        require!(!is_empty => "", "needs someone in `allow` or `deny`");
        for (field, entries) in [("allow", &self.allow), ("deny", &self.deny)] {
            for entry in entries.iter().map(|entry| entry.trim()) {
                require! {
                    !entry.is_empty() => field, "has an empty entry";
                    entry != "*"
                        => field, "has no wildcard; for every address write \"0.0.0.0/0\" and \"::/0\"";
                }
                if Network::is_meant(entry) {
                    at(field, entry.parse::<Network>())?;
                }
            }
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let lists = [("only", &self.allow), ("never", &self.deny)].into_iter();
        let written = lists.filter(|(_, entries)| !entries.is_empty());
        let clauses = written.map(|(word, entries)| format!("{word} {}", entries.join(", ")));
        clauses.collect::<Vec<_>>().join("; ")
    }

    fn profile(&self) -> Profile {
        let are_ranges =
            || self.allow.iter().chain(&self.deny).map(|entry| Network::is_meant(entry.trim()));
        Profile {
            needs_address: are_ranges().any(|is_range| is_range),
            needs_origin: are_ranges().any(|is_range| !is_range),
            ..Profile::default()
        }
    }
}

#[derive(Default)]
struct List {
    origins: HashSet<Box<str>>,
    ranges: Ranges,
}

impl List {
    fn new(entries: &[String]) -> Self {
        let names =
            entries.iter().map(|entry| entry.trim()).filter(|entry| !Network::is_meant(entry));
        let origins =
            names.map(|name| name.strip_prefix("origin:").unwrap_or(name).into()).collect();
        Self { origins, ranges: Ranges::new(entries.iter().filter_map(|text| text.parse().ok())) }
    }

    fn holds(&self, caller: &Caller<'_>) -> bool {
        caller.origin.as_deref().is_some_and(|origin| self.origins.contains(origin))
            || caller.address.is_some_and(|address| self.ranges.contain(address))
    }
}

#[derive(Clone)]
pub(crate) struct AccessLists {
    allow: Option<Arc<List>>,
    deny: Arc<List>,
}

impl AccessLists {
    pub(crate) fn new(access: &Access) -> Self {
        Self {
            allow: (!access.allow.is_empty()).then(|| Arc::new(List::new(&access.allow))),
            deny: Arc::new(List::new(&access.deny)),
        }
    }
}

impl Algorithm for AccessLists {
    type State = ();

    const COMMIT: Commit = Commit::Never;

    fn check(&self, (): &mut (), claim: &Claim<'_>) -> Result<Nanos, Denial> {
        const DENIED: Denial = Denial::Refuse(Reason::Access, Retry::Never);
        let caller = claim.caller;
        if self.deny.holds(caller) {
            return Err(DENIED);
        }
        let unmet = self.allow.as_ref().filter(|allow| !allow.holds(caller));
        let turns_on_address =
            || unmet.into_iter().chain([&self.deny]).any(|list| !list.ranges.is_empty());
        if claim.requires_address && caller.address.is_none() && turns_on_address() {
            return Err(Denial::Refuse(Reason::MissingAddress, Retry::Unknown));
        }
        unmet.map_or(Ok(0), |_| Err(DENIED))
    }
}
