//! What the engine asks about a call. Everything but the target is read only if a rule needs it.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use crate::refusal::Refusal;
use crate::rule::{Http, Key, Method};

/// Where a call comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// A request that this service serves.
    Inbound,
    /// A request that this service sends.
    Outbound,
    /// A hand-made entry.
    Internal,
}

/// What is being called.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// Where the call comes from.
    pub direction: Direction,
    /// The request's method.
    pub method: Method,
    /// A hand-made entry's name, or an extractor's answer.
    pub name: Option<&'a str>,
    /// The route template that a router matched the path to.
    pub template: Option<&'a str>,
    /// The host of an outbound call.
    pub host: &'a str,
    /// Whether this is a gRPC call.
    pub grpc: bool,
}

impl<'a> Target<'a> {
    /// The target of a hand-made entry.
    pub fn named(name: &'a str) -> Self {
        Self { direction: Direction::Internal, name: Some(name), ..Self::inbound(Method::OTHER) }
    }

    /// The target of a request that no router has seen.
    pub fn inbound(method: Method) -> Self {
        Self {
            direction: Direction::Inbound,
            method,
            name: None,
            template: None,
            host: "",
            grpc: false,
        }
    }
}

/// IPv4 addresses are kept among the /64s of multicast, which no client can have.
pub(crate) const IPV4_GROUPS: u64 = 0xFFFF_FFFF << 32;

/// A client's address as numbers, which stay in registers where an `IpAddr` does not. An
/// IPv4-mapped address equals its IPv4 one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    bits: u128,
    /// What counts as one client: an IPv4 address or an IPv6 /64.
    pub(crate) group: u64,
}

impl From<IpAddr> for Address {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(four) => Self {
                bits: four.to_ipv6_mapped().to_bits(),
                group: IPV4_GROUPS | u64::from(four.to_bits()),
            },
            IpAddr::V6(six) => Self { bits: six.to_bits(), group: (six.to_bits() >> 64) as u64 },
        }
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from_bits(address.bits).to_canonical()
    }
}

/// What a call has for one part of a rule's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyValue<'a> {
    /// Nothing.
    Missing,
    /// Several different values. The service might read any of them, so all such calls share one
    /// budget, and `missing_key = "skip"` does not exempt them.
    Ambiguous,
    /// One value.
    Present(Cow<'a, [u8]>),
}

impl<'a> From<Option<Cow<'a, str>>> for KeyValue<'a> {
    fn from(text: Option<Cow<'a, str>>) -> Self {
        match text {
            None => Self::Missing,
            Some(Cow::Borrowed(text)) => Self::Present(text.as_bytes().into()),
            Some(Cow::Owned(text)) => Self::Present(text.into_bytes().into()),
        }
    }
}

/// The request during which a call is made, for rules with `via`.
#[derive(Clone, Debug)]
pub struct Entrance {
    /// Its method.
    pub method: Method,
    /// Its path.
    pub path: String,
    /// The name that an extractor gave it.
    pub name: Option<String>,
}

/// How an admitted call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was served, even if the answer was the caller's own mistake.
    Success,
    /// The service failed.
    Failure,
    /// It ended with no verdict on the service's health.
    Cancelled,
}

/// A borrowed view of one call.
#[allow(unused_variables)]
pub trait Call {
    /// What is being called.
    fn target(&self) -> Target<'_>;

    /// The whole path, undecoded and without the query.
    fn path(&self) -> &str {
        ""
    }

    /// The client's address.
    fn ip(&self, http: &Http) -> Option<Address> {
        None
    }

    /// The calling service's name, never empty.
    fn origin(&self, http: &Http) -> Option<Cow<'_, str>> {
        None
    }

    /// The value of a header, query, cookie or custom key.
    fn value(&self, key: &Key) -> KeyValue<'_> {
        KeyValue::Missing
    }

    /// The arguments. With `None`, the path's parameters stand in for them.
    fn args(&self) -> Option<&[Option<Cow<'_, str>>]> {
        None
    }

    /// The call's weight, by the named extractor if a rule names one.
    fn cost(&self, extractor: Option<&str>) -> u32 {
        1
    }

    /// The time until the caller gives up.
    fn time_left(&self) -> Option<Duration> {
        None
    }

    /// The request during which this call is made.
    fn entrance(&self) -> Option<std::sync::Arc<Entrance>> {
        None
    }

    /// Whether any custom check must be asked for its [veto](Self::veto).
    fn is_checked(&self) -> bool {
        false
    }

    /// A custom check's objection. Asked only of a call that [is checked](Self::is_checked).
    fn veto(&self) -> Option<Refusal> {
        None
    }

    /// Told of each rule that applies, by its place in [`Stats::rules`](crate::stats::Stats::rules).
    fn applies(&self, rule: usize) {}
}

/// A call with nothing but a target.
impl Call for Target<'_> {
    fn target(&self) -> Target<'_> {
        *self
    }
}
