//! Whether the server supplies its peers' addresses, so that a reload cannot turn every request
//! into an error.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tower_sentinel_core::Reason;
use tower_sentinel_core::rule::{Pattern, RuleSet, ValidRule};

use crate::rules::RulesError;

const SOME_HAD_ONE: u8 = 1;
const SOME_HAD_NONE: u8 = 2;

#[derive(Default)]
pub(crate) struct Peers(AtomicU8);

impl Peers {
    /// Stops asking once a request has had an address.
    #[inline]
    pub(crate) fn note(&self, has_address: impl FnOnce() -> bool) {
        let seen = self.0.load(Relaxed);
        if seen & SOME_HAD_ONE == 0 {
            let now = if has_address() { SOME_HAD_ONE } else { SOME_HAD_NONE };
            if seen & now == 0 {
                self.0.fetch_or(now, Relaxed);
            }
        }
    }

    /// Refuses `new` if it adds a rule that no request so far could have satisfied. With
    /// `has_names`, an extractor may give a request any name.
    pub(crate) fn check(
        &self,
        old: &RuleSet,
        new: &RuleSet,
        has_names: bool,
    ) -> Result<(), RulesError> {
        if self.0.load(Relaxed) != SOME_HAD_NONE {
            return Ok(());
        }
        let known: std::collections::HashSet<_> =
            needing_peers(old, has_names).map(|rule| &rule.id).collect();
        needing_peers(new, has_names).find(|rule| !known.contains(&rule.id)).map_or(
            Ok(()),
            |rule| {
                let fix = Reason::MissingAddress.default_message();
                Err(RulesError::new(fix).in_rule(Some(format!("{:?}", rule.id))))
            },
        )
    }
}

/// The rules that fail requests whose peer has no address.
fn needing_peers(set: &RuleSet, has_names: bool) -> impl Iterator<Item = &ValidRule> {
    let proxies = set.http.trusted_proxies.as_ref();
    let headers_suffice = proxies.is_some_and(|proxies| proxies.trusts_peer(None));
    set.rules.iter().map(|rule| &**rule).filter(move |rule| {
        let is_for_requests = match &rule.pattern {
            Pattern::Any | Pattern::Path(_) | Pattern::Regex { .. } => true,
            Pattern::Name(_) => has_names,
            Pattern::Host { .. } => false,
        };
        let needs_peer =
            rule.needs_address() || (rule.needs_origin() && set.http.origin_header.is_some());
        let is_enforced = rule.is_enabled() && !rule.is_shadow() && rule.missing_key.is_none();
        is_for_requests && needs_peer && is_enforced && !headers_suffice
    })
}
