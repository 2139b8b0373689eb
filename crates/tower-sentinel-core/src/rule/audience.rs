//! Who is calling: trusted proxies, and lists of origins.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::address::Network;
use crate::value::text::{BadValue, Form, NoTable, as_form, schema};

/// The peers that may tell us a client's address or origin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrustedProxies {
    any_peer: bool,
    networks: Vec<Network>,
}

impl TrustedProxies {
    /// Trusts whoever connects, for Unix sockets and closed networks.
    pub fn any() -> Self {
        Self { any_peer: true, networks: Vec::new() }
    }

    /// Whether the peer of a connection is trusted.
    #[doc(hidden)]
    #[inline]
    pub fn trusts_peer(&self, peer: Option<IpAddr>) -> bool {
        self.any_peer || peer.is_some_and(|peer| self.lists(peer))
    }

    /// Whether an address in a forwarded header is one of the proxies.
    #[doc(hidden)]
    #[inline]
    pub fn lists(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.0.contains(&address))
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.any_peer && self.networks.is_empty()
    }

    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        let (any, ranges): (Vec<String>, Vec<String>) = form
            .texts("[\"10.0.0.0/8\"]")?
            .into_iter()
            .partition(|text| text.trim().eq_ignore_ascii_case("any"));
        Ok(Self {
            any_peer: !any.is_empty(),
            networks: ranges.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
        })
    }

    fn to_form(&self) -> Form<NoTable> {
        let any = self.any_peer.then(|| "any".to_owned());
        Form::from_texts(
            any.into_iter().chain(self.networks.iter().map(Network::to_string)).collect(),
        )
    }
}

impl<const N: usize> From<[Network; N]> for TrustedProxies {
    fn from(networks: [Network; N]) -> Self {
        Vec::from(networks).into()
    }
}

impl From<Vec<Network>> for TrustedProxies {
    fn from(networks: Vec<Network>) -> Self {
        Self { any_peer: false, networks }
    }
}

as_form!(TrustedProxies);
schema!(TrustedProxies, { "type": ["string", "array"], "items": { "type": "string" }, "examples": ["any", ["10.0.0.0/8"]] });

/// The origins that a rule applies to. The empty name stands for calls with no origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origins {
    except: bool,
    /// Sorted, so that their order in the file is no part of the rule's identity.
    names: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Except {
    except: Vec<String>,
}

impl Origins {
    /// Only these origins.
    pub fn only(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut names: Vec<String> =
            names.into_iter().map(|name| name.into().trim().to_owned()).collect();
        names.sort_unstable();
        names.dedup();
        Self { except: false, names }
    }

    /// Every caller but these origins.
    pub fn except(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { except: true, ..Self::only(names) }
    }

    pub(crate) fn covers(&self, origin: Option<&str>) -> bool {
        let origin = origin.unwrap_or_default();
        self.names.binary_search_by(|name| name.as_str().cmp(origin)).is_ok() != self.except
    }

    /// Whether it speaks of calls with no origin.
    pub(crate) fn names_absence(&self) -> bool {
        self.names.first().is_some_and(String::is_empty)
    }

    pub(super) fn covers_nobody(&self) -> bool {
        !self.except && self.names.is_empty()
    }

    fn from_form(form: Form<Except>) -> Result<Self, BadValue> {
        match form {
            Form::Table(table) => Ok(Self::except(table.except)),
            other => other.texts("[\"billing\"] or { except = [\"vip\"] }").map(Self::only),
        }
    }

    fn to_form(&self) -> Form<Except> {
        let names = self.names.clone();
        if self.except { Form::Table(Except { except: names }) } else { Form::from_texts(names) }
    }
}

impl fmt::Display for Origins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> =
            self.names.iter().map(|name| if name.is_empty() { "(none)" } else { name }).collect();
        write!(f, "{}{}", if self.except { "all but " } else { "" }, names.join(","))
    }
}

as_form!(Origins);
schema!(Origins, {
    "type": ["string", "array", "object"], "items": { "type": "string" }, "additionalProperties": false,
    "properties": { "except": { "type": "array", "items": { "type": "string" } } }
});
