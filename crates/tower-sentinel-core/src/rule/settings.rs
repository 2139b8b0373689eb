//! The sections of the rule file that are not rules.

use std::fmt;
use std::time::Duration;

use super::audience::TrustedProxies;
use super::key::{FairBy, Key};
use crate::style::{RateLimitHeaders, RefusalFormat, Style};
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::value::text::{BadValue, Form, NoTable, as_form, keywords, schema, section};
use crate::value::{Period, Rate};

section! {
    /// How inbound requests become resource entries.
    #[derive(Default)]
    Http {
        required {}
        optional {
            /// The peers that may tell us a client's address or origin.
            trusted_proxies: TrustedProxies,
            /// The header in which they give the address: X-Forwarded-For by default.
            client_ip_header: String,
            /// The header in which they give the origin.
            origin_header: String,
            /// Tells callers what is left: true for the IETF's headers, "x-ratelimit", or "both".
            ratelimit_headers: RateLimitHeaders,
            /// The body of a refusal: "text" by default, or "json" for RFC 9457's problem details.
            refusal_format: RefusalFormat,
        }
        lists {
            /// If there are any, only these paths are covered.
            include,
            /// These paths are neither limited nor measured.
            exclude,
            /// Route templates, where no router supplies them.
            routes,
        }
    }
}

impl Http {
    #[inline]
    pub(crate) fn style(&self) -> Style {
        let headers = self.ratelimit_headers.unwrap_or_default();
        Style { headers, format: self.refusal_format.unwrap_or_default() }
    }
}

section! {
    /// The shape of the sliding-window statistics.
    #[derive(Default)]
    Statistics {
        required {}
        optional {
            /// The window's length: 1 s by default.
            window: Period as Duration,
            /// How many buckets it has: 10 by default.
            buckets: u32 as u32,
            /// How many names each source but the routes may add. By default 10,000 for hand-made
            /// entries and hosts, and 2,000 for those that callers can influence.
            max_resources: u32 as u32,
        }
    }
}

impl Statistics {
    pub(crate) fn length(&self) -> Nanos {
        self.window.map_or(SECOND, |window| window.0)
    }

    pub(crate) fn bucket_width(&self) -> Nanos {
        self.length() / u64::from(self.buckets.unwrap_or(10).max(1))
    }
}

section! {
    /// Protection of the whole service against inbound overload.
    #[derive(Default)]
    Overload {
        required {}
        optional {
            /// Sheds when the runtime or a dependency builds a queue, with no limit to choose.
            adaptive: bool as bool,
            /// Who is who, when `adaptive` sheds those who ask for most first: any key, or "none". "ip" by default.
            fair_by: FairBy,
            /// Reports when this section would have begun to shed, and refuses nothing.
            shadow: bool as bool,
            /// The rate of all inbound requests together.
            max_rate: Rate,
            /// How many inbound requests may be in flight.
            max_in_flight: u32 as u32,
            /// Refuses while the mean latency of the last second is above this.
            max_latency: Period as Duration,
            /// Sheds gradually above this share of the container's CPU quota, from 0 to 1.
            max_cpu: f64 as f64,
            /// Above this one-minute load average, refuses what would only queue.
            max_load: f64 as f64,
        }
        lists {
            /// Paths that adaptive and CPU shedding refuse first.
            shed_first,
            /// Paths that they refuse last.
            shed_last,
            /// Paths that this section never refuses or measures, such as long polls.
            never_shed,
        }
    }
}

impl Overload {
    /// The parts of `fair_by`, or of its default.
    #[doc(hidden)]
    pub fn client_key(&self) -> &[Key] {
        self.fair_by.as_ref().map_or(&[Key::Ip], |fair_by| &fair_by.0)
    }

    /// Whether it needs readings from the runtime or the operating system.
    #[doc(hidden)]
    pub fn needs_probes(&self) -> bool {
        self.adaptive == Some(true) || self.max_cpu.is_some() || self.max_load.is_some()
    }
}

keywords! {
    /// What cluster rules do while Redis cannot be reached.
    OnOutage {
        /// Each node enforces its share of the limit.
        #[default]
        Share = "share",
        /// Everything is refused.
        Refuse = "refuse",
        /// Everything passes.
        Allow = "allow",
    }
}

keywords! {
    /// What the nodes of a namespace can share.
    Shared {
        /// An edit on one node holds on all.
        #[default]
        Rules = "rules",
        /// Any node can show the whole fleet's.
        Statistics = "statistics",
    }
}

/// One Redis URL, or several to try in turn. `Debug` hides them, since they may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrls(Vec<String>);

impl RedisUrls {
    #[doc(hidden)]
    pub fn expose(&self) -> &[String] {
        &self.0
    }

    /// Reads $SENTINEL_REDIS_URL: URLs with commas or spaces between them. A password may hold both.
    #[doc(hidden)]
    pub fn from_list(text: &str) -> Option<Self> {
        let is_separator = |letter: char| letter == ',' || letter.is_whitespace();
        let mut urls: Vec<String> = Vec::new();
        for piece in text.split_inclusive(is_separator) {
            match urls.last_mut().filter(|_| !has_redis_scheme(piece)) {
                Some(url) => url.push_str(piece),
                None => urls.push(piece.to_owned()),
            }
        }
        let urls =
            urls.iter().map(|url| url.trim_matches(is_separator)).filter(|url| !url.is_empty());
        Some(Self(urls.map(str::to_owned).collect())).filter(|urls| !urls.0.is_empty())
    }

    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        let urls = form.texts("\"redis://127.0.0.1:6379\"")?;
        Ok(Self(urls.iter().map(|url| url.trim().to_owned()).collect()))
    }

    fn to_form(&self) -> Form<NoTable> {
        Form::from_texts(self.0.clone())
    }
}

pub(super) fn has_redis_scheme(url: &str) -> bool {
    let scheme = url.split_once(":/").unwrap_or_default().0.to_ascii_lowercase();
    ["redis", "valkey", "unix"].iter().any(|name| scheme.starts_with(name))
}

impl From<&str> for RedisUrls {
    fn from(url: &str) -> Self {
        Self(vec![url.trim().to_owned()])
    }
}

impl From<Vec<String>> for RedisUrls {
    fn from(urls: Vec<String>) -> Self {
        Self(urls)
    }
}

impl fmt::Debug for RedisUrls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RedisUrls(..)")
    }
}

as_form!(RedisUrls);
schema!(RedisUrls, { "type": ["string", "array"], "items": { "type": "string" }, "examples": ["redis://127.0.0.1:6379"] });

section! {
    /// The Redis that holds the budgets of rules with `cluster = true`, and what the nodes share.
    #[derive(Default)]
    Cluster {
        required {}
        optional {
            /// Its URL, or several of a Redis Cluster's or of Redis Sentinels. By default $SENTINEL_REDIS_URL.
            redis: RedisUrls,
            /// Which master to use, if the URLs are of Redis Sentinels that watch several.
            sentinel_master: String,
            /// A PEM file of the authorities to trust for rediss://, in place of the system's.
            ca_file: String,
            /// A PEM file with this node's certificate, for a Redis that asks for one.
            cert_file: String,
            /// A PEM file with its private key, unless that is in `cert_file`.
            key_file: String,
            /// The start of every Redis key: "sentinel" by default. Give each service its own.
            namespace: String,
            /// How long Redis may be silent before requests stop waiting for it: 500 ms by default.
            timeout: Period as Duration,
            /// What cluster rules do while Redis cannot be reached: "share" by default.
            on_outage: OnOutage,
            /// How many nodes to assume until Redis has told: 1 by default.
            nodes: u32 as u32,
            /// What the nodes share besides budgets: "rules", "statistics", both, or by default neither.
            share: Vec<Shared>,
        }
    }
}

impl Cluster {
    /// `timeout`, or its default.
    #[doc(hidden)]
    pub fn patience(&self) -> Duration {
        self.timeout.unwrap_or(Period(500 * MILLISECOND)).duration()
    }

    /// `namespace`, or its default.
    #[doc(hidden)]
    pub fn prefix(&self) -> &str {
        self.namespace.as_deref().unwrap_or("sentinel")
    }

    /// Whether `share` lists it.
    #[doc(hidden)]
    pub fn shares(&self, what: Shared) -> bool {
        self.share.as_ref().is_some_and(|shared| shared.contains(&what))
    }

    /// Whether `share` lists anything.
    #[doc(hidden)]
    pub fn shares_any(&self) -> bool {
        self.share.as_ref().is_some_and(|shared| !shared.is_empty())
    }

    /// Without the fields that a connection does not depend on.
    #[doc(hidden)]
    pub fn for_connection(&self) -> Self {
        Self { on_outage: None, share: None, ..self.clone() }
    }
}
