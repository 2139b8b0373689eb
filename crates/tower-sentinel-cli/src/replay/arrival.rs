//! One recorded request, and how the engine sees it.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{HeaderMap, Method, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tower_sentinel_core::rule::{Http, Key, Reply};
use tower_sentinel_core::{Call, Entrance, Entry, KeyValue, Target};

/// What a log may show decoded, and a URI may not hold.
const NOT_IN_URIS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'\\');

pub(super) struct Arrival {
    /// Its place among the requests of the input.
    pub(super) number: u64,
    pub(super) at: Duration,
    /// Only its second is known.
    pub(super) is_coarse: bool,
    pub(super) method: Method,
    /// `None` for a request that has only a name.
    pub(super) uri: Option<Uri>,
    pub(super) peer: Option<IpAddr>,
    pub(super) answer: Answer,
    pub(super) latency: Duration,
    pub(super) given: Option<Box<Given>>,
}

/// What the service made of it.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) status: Option<u16>,
    /// What it was settled to, by the handler or a header.
    pub(super) real_cost: Option<u32>,
    pub(super) bytes: u64,
    pub(super) retry_after: Option<Duration>,
}

impl Answer {
    /// Ends the call as the layer would.
    pub(super) fn end(self, mut entry: Entry) {
        let has_failed = self.status >= Some(500);
        // nginx's status for a caller who hung up.
        if entry.ending().is_some_and(|it| it.settles) && self.status != Some(499) {
            entry.replied(Reply { status: self.status.or(Some(200)), has_failed });
            entry.sent(self.bytes);
            let text = self.real_cost.map(|cost| cost.to_string());
            entry.hear_fields(|_| text.as_deref());
            entry.meter().zip(self.real_cost).inspect(|(meter, cost)| meter.charge((*cost).into()));
        }
        self.retry_after.into_iter().for_each(|time| entry.pause(time));
        entry.answered(has_failed);
    }
}

/// What stands in for a layer's extractors, and the headers.
#[derive(Default)]
pub(super) struct Given {
    pub(super) name: Option<String>,
    pub(super) origin: Option<String>,
    pub(super) headers: HeaderMap,
    pub(super) args: Option<Vec<Option<Cow<'static, str>>>>,
    pub(super) custom: BTreeMap<String, String>,
    pub(super) cost: Option<u32>,
    pub(super) via: Option<Arc<Entrance>>,
}

pub(super) fn parse_uri(target: &str) -> anyhow::Result<Uri> {
    let encoded = || Cow::from(utf8_percent_encode(target, NOT_IN_URIS)).parse();
    target.parse().or_else(|_| encoded()).context("the path is not valid")
}

/// The layer's own reading of the request, with what the traffic file adds.
pub(super) struct Recorded<'a, C> {
    pub(super) request: C,
    pub(super) has_path: bool,
    pub(super) given: &'a Given,
    /// How many requests each rule has applied to.
    pub(super) applied: &'a [Cell<u64>],
}

impl<C: Call> Call for Recorded<'_, C> {
    fn target(&self) -> Target<'_> {
        match (&self.given.name, &self.given.via) {
            (Some(name), Some(_)) => Target::named(name),
            (name, _) => Target { name: name.as_deref(), ..self.request.target() },
        }
    }

    fn path(&self) -> &str {
        if self.has_path { self.request.path() } else { "" }
    }

    fn ip(&self, http: &Http) -> Option<IpAddr> {
        self.request.ip(http)
    }

    fn origin(&self, http: &Http) -> Option<Cow<'_, str>> {
        self.given.origin.as_deref().map(Cow::Borrowed).or_else(|| self.request.origin(http))
    }

    fn is_preflight(&self) -> bool {
        self.request.is_preflight()
    }

    fn value(&self, key: &Key) -> KeyValue<'_> {
        match key {
            Key::Custom(name) => {
                self.given.custom.get(name).map(|value| Cow::Borrowed(value.as_str())).into()
            }
            _ => self.request.value(key),
        }
    }

    fn args(&self) -> Option<&[Option<Cow<'_, str>>]> {
        self.given.args.as_deref()
    }

    fn cost(&self, _: Option<&str>) -> u32 {
        self.given.cost.unwrap_or(1)
    }

    fn time_left(&self) -> Option<Duration> {
        self.request.time_left()
    }

    fn entrance(&self) -> Option<Arc<Entrance>> {
        self.given.via.clone()
    }

    fn applies(&self, rule: usize) {
        self.applied[rule].update(|count| count + 1);
    }
}
