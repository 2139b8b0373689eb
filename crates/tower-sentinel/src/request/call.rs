//! An HTTP request as a call to the engine.

use std::borrow::Cow;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Request;
use tower_sentinel_core::rule::{Http, Key, Method};
use tower_sentinel_core::{Address, Call, Direction, Entrance, KeyValue, Refusal, Target};

use super::{client, current_entrance, values};
use crate::hooks::Hooks;

use crate::response::grpc;
use crate::view::{Deadline, RequestView};

/// Without `HOOKED` it is inbound and has no names, checks or peer extractor, and no code for them.
pub(crate) struct HttpCall<'a, B, const HOOKED: bool = true> {
    request: &'a Request<B>,
    pub(crate) hooks: &'a Hooks,
    names: Option<&'a Names<'a>>,
}

/// What most calls lack.
pub(crate) struct Names<'a> {
    /// An extractor's answer.
    pub(crate) resource: Option<Cow<'a, str>>,
    /// Only an outbound call has one.
    pub(crate) host: Option<Cow<'a, str>>,
}

/// Reads an inbound request as a layer with no extractors does.
pub fn call_of<B>(request: &Request<B>) -> impl Call {
    static NO_HOOKS: LazyLock<Hooks> = LazyLock::new(Hooks::default);
    HttpCall::inbound(request, &NO_HOOKS)
}

impl<'a, B> HttpCall<'a, B, false> {
    #[inline(always)]
    pub(crate) fn inbound(request: &'a Request<B>, hooks: &'a Hooks) -> Self {
        Self { request, hooks, names: None }
    }
}

impl<'a, B> HttpCall<'a, B> {
    pub(crate) fn named(request: &'a Request<B>, hooks: &'a Hooks, names: &'a Names<'a>) -> Self {
        Self { request, hooks, names: Some(names) }
    }
}

impl<'a, B, const HOOKED: bool> HttpCall<'a, B, HOOKED> {
    #[inline(always)]
    fn names(&self) -> Option<&'a Names<'a>> {
        self.names.filter(|_| HOOKED)
    }

    #[inline(always)]
    fn host(&self) -> Option<&'a str> {
        self.names()?.host.as_deref()
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> RequestView<'a> {
        RequestView::new(self.request, self.host().is_none())
    }

    pub(crate) fn as_entrance(&self) -> Entrance {
        let Target { method, name, .. } = self.target();
        Entrance { method, path: self.path().to_owned(), name: name.map(str::to_owned) }
    }

    #[inline(always)]
    fn peer(&self) -> Option<Address> {
        if HOOKED
            && let Some(extract) = &self.hooks.peer
            && let Some(address) = extract(self.view())
        {
            return Some(address.into());
        }
        client::peer(self.request.extensions())
    }
}

/// Out of line, or every request would pay for a jump through a table.
#[inline(never)]
fn rarer_method(method: &http::Method) -> Method {
    Method::new(method.as_str())
}

pub(crate) fn lower_case_host(request: RequestView<'_>) -> Cow<'_, str> {
    let from_header = || {
        request.header("host").map(|host| {
            host.rsplit_once(':')
                .filter(|(_, port)| !port.ends_with(']'))
                .map_or(host, |(name, _)| name)
        })
    };
    let host = request.uri().host().or_else(from_header).unwrap_or_default();
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    }
}

impl<B, const HOOKED: bool> Call for HttpCall<'_, B, HOOKED> {
    #[inline(always)]
    fn target(&self) -> Target<'_> {
        let method = match *self.request.method() {
            http::Method::GET => Method::GET,
            http::Method::POST => Method::POST,
            ref other => rarer_method(other),
        };
        Target {
            direction: if self.view().is_inbound() {
                Direction::Inbound
            } else {
                Direction::Outbound
            },
            method,
            name: self.names().and_then(|names| names.resource.as_deref()),
            template: self.view().template(),
            host: self.host().unwrap_or_default(),
            grpc: method == Method::POST && grpc::content_type(self.request.headers()).is_some(),
        }
    }

    #[inline(always)]
    fn path(&self) -> &str {
        self.view().path()
    }

    #[inline(always)]
    fn ip(&self, http: &Http) -> Option<Address> {
        let peer = self.peer();
        match &http.trusted_proxies {
            None => peer,
            Some(proxies) => {
                client::behind(proxies, peer.map(Into::into), self.request.headers(), http)
                    .map(Address::from)
            }
        }
    }

    fn origin(&self, http: &Http) -> Option<Cow<'_, str>> {
        self.hooks.origin.extract(self.view()).or_else(|| {
            let header = http.origin_header.as_deref()?;
            http.trusted_proxies.as_ref()?.trusts_peer(self.peer().map(Into::into)).then_some(())?;
            // A proxy that appends leaves the caller's own claim in front of its own.
            let value =
                self.request.headers().get_all(header).iter().next_back()?.as_bytes().trim_ascii();
            (!value.is_empty()).then(|| String::from_utf8_lossy(value))
        })
    }

    fn value(&self, key: &Key) -> KeyValue<'_> {
        match key {
            Key::Header(name) => values::header(self.view(), name),
            Key::Query(name) => values::query(self.view(), name),
            Key::Cookie(name) => values::cookie(self.view(), name),
            Key::Custom(name) => self.hooks.loader.load().extract_key(name, self.view()).into(),
            _ => KeyValue::Missing,
        }
    }

    #[inline(always)]
    fn cost(&self, extractor: Option<&str>) -> u32 {
        extractor
            .and_then(|name| self.hooks.loader.load().extract_cost(name, self.view()))
            .unwrap_or(1)
    }

    fn time_left(&self) -> Option<Duration> {
        let deadline = self.request.extensions().get::<Deadline>();
        let by_extension = deadline.map(|deadline| {
            deadline.0.saturating_duration_since(tokio::time::Instant::now().into_std())
        });
        by_extension.into_iter().chain(grpc::timeout(self.request.headers())).min()
    }

    fn entrance(&self) -> Option<Arc<Entrance>> {
        current_entrance()
    }

    #[inline(always)]
    fn is_checked(&self) -> bool {
        HOOKED && !self.hooks.checks.is_empty() && self.view().is_inbound()
    }

    fn veto(&self) -> Option<Refusal> {
        self.hooks.checks.iter().find_map(|check| check.check(self.view()).err())
    }
}
