//! An HTTP request as a call to the engine.

use std::borrow::Cow;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Request;
use tower_sentinel_core::rule::{Http, Key, Method};
use tower_sentinel_core::{Address, Call, Direction, Entrance, KeyValue, Refusal, Target};

use super::{client, current_entrance, values};
use crate::hooks::Hooks;
use crate::layer::SentinelLayer;
use crate::response::grpc;
use crate::view::{Deadline, RequestView};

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

/// Little more than two references, so that it is never copied through memory.
pub(crate) struct HttpCall<'a, B> {
    request: &'a Request<B>,
    side: &'a Side,
    pub(crate) hooks: &'a Hooks,
    method: Method,
    grpc: bool,
    /// An extractor's answer and an outbound call's host, which most calls lack.
    names: Option<&'a Names<'a>>,
}

struct Names<'a> {
    resource: Option<Cow<'a, str>>,
    host: Cow<'a, str>,
}

impl SentinelLayer {
    /// Runs `act` on the request as the engine sees it.
    #[inline(always)]
    pub(crate) fn with_call<B, R>(
        &self,
        request: &Request<B>,
        act: impl FnOnce(&HttpCall<'_, B>) -> R,
    ) -> R {
        let hooks = &self.sentinel.0.hooks;
        if self.side.is_server() && hooks.resource.is_empty() {
            act(&HttpCall::new(request, &Side::Server, hooks, None))
        } else {
            self.with_named_call(request, act)
        }
    }

    #[inline(never)]
    fn with_named_call<B, R>(
        &self,
        request: &Request<B>,
        act: impl FnOnce(&HttpCall<'_, B>) -> R,
    ) -> R {
        let (hooks, view) =
            (&self.sentinel.0.hooks, RequestView::new(request, self.side.is_server()));
        let host = match &self.side {
            Side::Server => Cow::Borrowed(""),
            Side::Client(Some(host)) => Cow::Borrowed(host.as_str()),
            Side::Client(None) => lower_case_host(view),
        };
        act(&HttpCall::new(
            request,
            &self.side,
            hooks,
            Some(&Names { resource: hooks.resource.extract(view), host }),
        ))
    }
}

/// Reads an inbound request as a layer with no extractors does.
pub fn call_of<B>(request: &Request<B>) -> impl Call {
    static NO_HOOKS: LazyLock<Hooks> = LazyLock::new(Hooks::default);
    HttpCall::new(request, &Side::Server, &NO_HOOKS, None)
}

impl<'a, B> HttpCall<'a, B> {
    #[inline(always)]
    fn new(
        request: &'a Request<B>,
        side: &'a Side,
        hooks: &'a Hooks,
        names: Option<&'a Names<'a>>,
    ) -> Self {
        let method = match *request.method() {
            http::Method::GET => Method::GET,
            http::Method::POST => Method::POST,
            ref other => Method::new(other.as_str()),
        };
        let grpc = method == Method::POST && grpc::content_type(request.headers()).is_some();
        Self { request, side, hooks, method, grpc, names }
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> RequestView<'a> {
        RequestView::new(self.request, self.side.is_server())
    }

    pub(crate) fn as_entrance(&self) -> Entrance {
        Entrance {
            method: self.method,
            path: self.path().to_owned(),
            name: self.target().name.map(str::to_owned),
        }
    }

    #[inline(always)]
    fn peer(&self) -> Option<Address> {
        let custom =
            self.hooks.peer.as_ref().and_then(|extract| extract(self.view()).map(Address::from));
        custom.or_else(
            #[inline(always)]
            || client::peer(self.request.extensions()),
        )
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

impl<B> Call for HttpCall<'_, B> {
    #[inline(always)]
    fn target(&self) -> Target<'_> {
        Target {
            direction: if self.view().is_inbound() {
                Direction::Inbound
            } else {
                Direction::Outbound
            },
            method: self.method,
            name: self.names.and_then(|names| names.resource.as_deref()),
            template: self.view().template(),
            host: self.names.map_or("", |names| &names.host),
            grpc: self.grpc,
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
            Some(proxies) if proxies.trusts_peer(peer.map(Into::into)) => {
                client::forwarded(self.request.headers(), http, proxies, peer.map(Into::into))
                    .map(Address::from)
            }
            _ => peer,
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
    fn veto(&self) -> Option<Refusal> {
        if self.hooks.checks.is_empty() || !self.view().is_inbound() {
            return None;
        }
        self.hooks.checks.iter().find_map(|check| check.check(self.view()).err())
    }
}
