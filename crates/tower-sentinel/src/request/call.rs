//! An HTTP request as a call to the engine.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Request;
use tower_sentinel_core::rule::{Http, Key, Method};
use tower_sentinel_core::{Call, Direction, Entrance, KeyValue, Refusal, Target};

use super::view::{Deadline, RequestView};
use super::{client, current_entrance, values};
use crate::hooks::Hooks;
use crate::layer::SentinelLayer;
use crate::response::grpc;
use crate::rules::Loader;

#[derive(Clone, Debug)]
pub(crate) enum Side {
    Server,
    /// With the host of all its calls, if that is fixed.
    Client(Option<Arc<String>>),
}

impl Side {
    #[inline]
    pub(crate) fn is_server(&self) -> bool {
        matches!(self, Self::Server)
    }
}

pub(crate) struct HttpCall<'a> {
    pub(crate) request: RequestView<'a>,
    pub(crate) hooks: &'a Hooks,
    loader: Option<&'a ArcSwap<Loader>>,
    method: Method,
    grpc: bool,
    name: Option<Cow<'a, str>>,
    host: Cow<'a, str>,
}

impl SentinelLayer {
    #[inline]
    pub(crate) fn call<'a, B>(&'a self, request: &'a Request<B>) -> HttpCall<'a> {
        let shared = &*self.sentinel.0;
        HttpCall::new(
            RequestView::new(request, self.side.is_server()),
            &self.side,
            &shared.hooks,
            Some(&shared.loader),
        )
    }
}

/// Reads an inbound request as a layer with no extractors does.
pub fn call_of<B>(request: &Request<B>) -> impl Call {
    static NO_HOOKS: LazyLock<Hooks> = LazyLock::new(Hooks::default);
    HttpCall::new(RequestView::new(request, true), &Side::Server, &NO_HOOKS, None)
}

impl<'a> HttpCall<'a> {
    #[inline]
    fn new(
        request: RequestView<'a>,
        side: &'a Side,
        hooks: &'a Hooks,
        loader: Option<&'a ArcSwap<Loader>>,
    ) -> Self {
        let method = match *request.method() {
            http::Method::GET => Method::GET,
            ref other => Method::new(other.as_str()),
        };
        let host = match side {
            Side::Server => Cow::Borrowed(""),
            Side::Client(Some(host)) => Cow::Borrowed(host.as_str()),
            Side::Client(None) => lower_case_host(request),
        };
        let grpc = method == Method::POST && grpc::content_type(request.headers()).is_some();
        Self { request, hooks, loader, method, grpc, name: hooks.resource.extract(&request), host }
    }

    #[inline]
    pub(crate) fn is_grpc(&self) -> bool {
        self.grpc
    }

    pub(crate) fn as_entrance(&self) -> Entrance {
        Entrance {
            method: self.method,
            path: self.path().to_owned(),
            name: self.name.as_deref().map(str::to_owned),
        }
    }

    #[inline]
    fn peer(&self) -> Option<IpAddr> {
        let custom = self.hooks.peer.as_ref().and_then(|extract| extract(self.request));
        custom
            .or_else(|| client::peer(self.request.extensions()))
            .map(|address| address.to_canonical())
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
        Target {
            direction: if self.request.is_inbound() {
                Direction::Inbound
            } else {
                Direction::Outbound
            },
            method: self.method,
            name: self.name.as_deref(),
            template: self.request.template(),
            host: &self.host,
            grpc: self.grpc,
        }
    }

    #[inline]
    fn path(&self) -> &str {
        self.request.path()
    }

    #[inline]
    fn ip(&self, http: &Http) -> Option<IpAddr> {
        let peer = self.peer();
        match &http.trusted_proxies {
            Some(proxies) if proxies.trusts_peer(peer) => {
                client::forwarded(self.request.headers(), http, proxies, peer)
            }
            _ => peer,
        }
    }

    fn origin(&self, http: &Http) -> Option<Cow<'_, str>> {
        self.hooks.origin.extract(&self.request).or_else(|| {
            let header = http.origin_header.as_deref()?;
            http.trusted_proxies.as_ref()?.trusts_peer(self.peer()).then_some(())?;
            // A proxy that appends leaves the caller's own claim in front of its own.
            let value =
                self.request.headers().get_all(header).iter().next_back()?.as_bytes().trim_ascii();
            (!value.is_empty()).then(|| String::from_utf8_lossy(value))
        })
    }

    fn value(&self, key: &Key) -> KeyValue<'_> {
        match key {
            Key::Header(name) => values::header(self.request, name),
            Key::Query(name) => values::query(self.request, name),
            Key::Cookie(name) => values::cookie(self.request, name),
            Key::Custom(name) => {
                self.loader.and_then(|loader| loader.load().extract_key(name, self.request)).into()
            }
            _ => KeyValue::Missing,
        }
    }

    #[inline]
    fn cost(&self, extractor: Option<&str>) -> u32 {
        extractor.and_then(|name| self.loader?.load().extract_cost(name, self.request)).unwrap_or(1)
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

    #[inline]
    fn veto(&self) -> Option<Refusal> {
        if self.hooks.checks.is_empty() || !self.request.is_inbound() {
            return None;
        }
        self.hooks.checks.iter().find_map(|check| check.check(self.request).err())
    }
}
