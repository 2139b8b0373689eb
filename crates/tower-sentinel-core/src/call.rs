//! What the engine asks about a call. Everything but the target is read only if a rule needs it.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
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
        let direction = Direction::Inbound;
        Self { direction, method, name: None, template: None, host: "", grpc: false }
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
    /// Its [routed path](Call::routed_path).
    pub routed_path: Option<String>,
    /// The name that an extractor gave it.
    pub name: Option<String>,
}

/// A borrowed view of one call.
#[allow(unused_variables)]
pub trait Call {
    /// What is being called.
    fn target(&self) -> Target<'_>;

    /// The whole path as it was sent: undecoded, and without the query.
    fn path(&self) -> &str {
        ""
    }

    /// The whole path as the router saw it, if a layer has rewritten it.
    fn routed_path(&self) -> Option<String> {
        None
    }

    /// The client's address.
    fn ip(&self, http: &Http) -> Option<IpAddr> {
        None
    }

    /// The calling service's name, never empty.
    fn origin(&self, http: &Http) -> Option<Cow<'_, str>> {
        None
    }

    /// Whether it names an origin that only the peer's address, which is missing, could vouch for.
    fn has_unverifiable_origin(&self, http: &Http) -> bool {
        false
    }

    /// Whether its address seems to be that of a proxy, and not of the client behind it.
    fn is_from_untrusted_proxy(&self, http: &Http) -> bool {
        false
    }

    /// Whether it is a CORS preflight, which carries no credentials.
    fn is_preflight(&self) -> bool {
        false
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
    fn entrance(&self) -> Option<Arc<Entrance>> {
        None
    }

    /// Tells apart the async runtimes that serve calls.
    fn runtime(&self) -> u64 {
        0
    }

    /// A custom check's objection.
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
