//! An HTTP request as a call to the engine.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Request;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, COOKIE, ORIGIN};
use tower_sentinel_core::rule::{Http, Key, Method};
use tower_sentinel_core::{Call, Direction, Entrance, KeyValue, Refusal, Target};

use super::entrance::current_entrance;
use super::{client, values};
use crate::grpc;
use crate::hooks::Hooks;
use crate::view::{Deadline, RequestView};

pub(crate) struct HttpCall<'a> {
    view: RequestView<'a>,
    hooks: &'a Hooks,
    /// All but the name and host, which may be owned.
    target: Target<'a>,
    path: &'a str,
    /// An extractor's answer.
    name: Option<Cow<'a, str>>,
    host: Cow<'a, str>,
}

/// Reads an inbound request as a layer with no extractors does.
pub fn call_of<B>(request: &Request<B>) -> impl Call {
    static NO_HOOKS: LazyLock<Hooks> = LazyLock::new(Hooks::default);
    HttpCall::new(RequestView::new(request, true), &NO_HOOKS, None)
}

impl<'a> HttpCall<'a> {
    /// `host` replaces an outbound request's own.
    #[inline]
    pub(crate) fn new(view: RequestView<'a>, hooks: &'a Hooks, host: Option<&'a str>) -> Self {
        let (direction, host) = match host {
            _ if view.is_inbound() => (Direction::Inbound, "".into()),
            Some(host) => (Direction::Outbound, host.into()),
            None => (Direction::Outbound, lower_case_host(view)),
        };
        let target = Target {
            direction,
            template: view.template(),
            grpc: grpc::content_type(view).is_some(),
            ..Target::inbound(Method::new(view.method().as_str()))
        };
        Self { view, hooks, target, path: view.path(), name: hooks.resource.extract(view), host }
    }

    pub(crate) fn as_entrance(&self) -> Entrance {
        Entrance {
            method: self.target.method,
            path: self.path.to_owned(),
            routed_path: self.routed_path(),
            name: self.name.as_deref().map(str::to_owned),
        }
    }

    #[inline]
    pub(crate) fn peer(&self) -> Option<IpAddr> {
        let own = self.hooks.peer.as_ref().and_then(|extract| extract(self.view));
        own.or_else(|| client::peer(self.view.extensions())).map(|peer| peer.to_canonical())
    }

    /// What the origin header says, whoever sent it.
    fn claimed_origin(&self, http: &Http) -> Option<&'a [u8]> {
        // A proxy that appends leaves the caller's own claim in front of its own.
        let last =
            self.view.headers().get_all(http.origin_header.as_deref()?).iter().next_back()?;
        Some(last.as_bytes().trim_ascii()).filter(|value| !value.is_empty())
    }
}

fn lower_case_host(request: RequestView<'_>) -> Cow<'_, str> {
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

impl Call for HttpCall<'_> {
    #[inline]
    fn target(&self) -> Target<'_> {
        Target { name: self.name.as_deref(), host: &self.host, ..self.target }
    }

    #[inline]
    fn path(&self) -> &str {
        self.path
    }

    #[inline]
    fn routed_path(&self) -> Option<String> {
        self.view.routed_path(self.path)
    }

    #[inline]
    fn ip(&self, http: &Http) -> Option<IpAddr> {
        match &http.trusted_proxies {
            None => self.peer(),
            Some(proxies) => client::behind(proxies, self.peer(), self.view.headers(), http),
        }
    }

    fn origin(&self, http: &Http) -> Option<Cow<'_, str>> {
        self.hooks.origin.extract(self.view).or_else(|| {
            let claimed = self.claimed_origin(http)?;
            let is_trusted = http.trusted_proxies.as_ref()?.trusts_peer(self.peer());
            is_trusted.then(|| String::from_utf8_lossy(claimed))
        })
    }

    fn has_unverifiable_origin(&self, http: &Http) -> bool {
        self.view.is_inbound() && self.claimed_origin(http).is_some() && self.peer().is_none()
    }

    fn is_from_untrusted_proxy(&self, http: &Http) -> bool {
        let is_proxy = |peer: &IpAddr| client::looks_like_proxy(*peer, self.view.headers());
        self.peer().filter(is_proxy).is_some_and(|peer| self.ip(http) == Some(peer))
    }

    /// One with credentials or a body is no browser's.
    fn is_preflight(&self) -> bool {
        let has = |name| self.view.headers().contains_key(name);
        self.view.method() == http::Method::OPTIONS
            && has(ORIGIN)
            && has(ACCESS_CONTROL_REQUEST_METHOD)
            && !(has(AUTHORIZATION) || has(COOKIE) || self.view.declares_body())
    }

    fn value(&self, key: &Key) -> KeyValue<'_> {
        match key {
            Key::Header(name) => values::header(self.view, name),
            Key::Query(name) => values::query(self.view, name),
            Key::Cookie(name) => values::cookie(self.view, name),
            Key::Custom(name) => self.hooks.loader.load().extract_key(name, self.view).into(),
            _ => KeyValue::Missing,
        }
    }

    #[inline]
    fn cost(&self, extractor: Option<&str>) -> u32 {
        extractor
            .and_then(|name| self.hooks.loader.load().extract_cost(name, self.view))
            .unwrap_or(1)
    }

    fn time_left(&self) -> Option<Duration> {
        let deadline = self.view.extensions().get::<Deadline>();
        let by_extension = deadline.map(|deadline| {
            deadline.0.saturating_duration_since(tokio::time::Instant::now().into_std())
        });
        by_extension.into_iter().chain(grpc::timeout(self.view.headers())).min()
    }

    fn entrance(&self) -> Option<Arc<Entrance>> {
        current_entrance()
    }

    fn runtime(&self) -> u64 {
        super::runtime::current().map_or(0, |(id, _)| id)
    }

    #[inline]
    fn veto(&self) -> Option<Refusal> {
        let mut checks = self.hooks.checks.iter().filter(|_| self.view.is_inbound());
        checks.find_map(|check| check.check(self.view).err())
    }
}
