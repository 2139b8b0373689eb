//! Where requests meet the engine, on the server's side or a client's.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use tower_sentinel_core::{Decision, Entry, Fetch, Refusal};

use crate::forwarded;
use crate::handle::Sentinel;
use crate::hooks::Hooks;
use crate::request::{EntranceScope, HttpCall, Names, lower_case_host};
use crate::response;
use crate::view::RequestView;

#[derive(Clone, Debug)]
pub(crate) enum Side {
    Server,
    /// With the host of all its calls, if that is fixed.
    Client(Option<Arc<String>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    pub(crate) sentinel: Sentinel,
    pub(crate) side: Side,
    /// A server's, with no hook that takes part in deciding or forwarding.
    is_plain: bool,
}

impl Checkpoint {
    pub(crate) fn new(sentinel: Sentinel, side: Side) -> Self {
        let Hooks { resource, peer, checks, classifier, .. } = &sentinel.0.hooks;
        let has_hooks =
            !resource.is_empty() || peer.is_some() || !checks.is_empty() || classifier.is_some();
        Self { is_plain: matches!(side, Side::Server) && !has_hooks, sentinel, side }
    }

    /// Out of line, where it has the registers to itself.
    #[inline(never)]
    pub(crate) fn decide<B>(&self, request: &Request<B>) -> Decision {
        let shared = &*self.sentinel.0;
        #[cfg(feature = "overload")]
        shared.probes.note_request();
        if self.is_plain {
            shared.engine.decide(&HttpCall::inbound(request, &shared.hooks))
        } else {
            self.with_call(request, |call| shared.engine.decide(call))
        }
    }

    pub(crate) fn decide_again<B>(&self, request: &Request<B>, fetched: &Fetch) -> Decision {
        self.with_call(request, |call| self.sentinel.0.engine.decide_again(call, fetched))
    }

    /// Readies an entry for the inner service, which must be called within the scope returned.
    #[inline(always)]
    pub(crate) fn forward<B>(
        &self,
        request: &Request<B>,
        entry: &mut Entry,
    ) -> Option<EntranceScope> {
        let forwarder = &self.sentinel.0.forwarder;
        if (self.is_plain && entry.is_plain()) || !forwarder.is_needed(entry) {
            return None;
        }
        self.with_call(request, |call| forwarder.prepare(entry, call));
        forwarded::entrance(entry).map(EntranceScope::enter)
    }

    pub(crate) fn refuse<B>(&self, request: &Request<B>, refusal: Refusal) -> Response<Bytes> {
        let view = RequestView::new(request, self.is_server());
        response::refuse(refusal, view, &self.sentinel.0.hooks)
    }

    #[inline(always)]
    fn is_server(&self) -> bool {
        matches!(self.side, Side::Server)
    }

    /// Runs `act` on the request as the engine sees it.
    #[inline(never)]
    fn with_call<B, R>(&self, request: &Request<B>, act: impl FnOnce(&HttpCall<'_, B>) -> R) -> R {
        let (hooks, view) = (&self.sentinel.0.hooks, RequestView::new(request, self.is_server()));
        let host = match &self.side {
            Side::Server => None,
            Side::Client(Some(host)) => Some(Cow::Borrowed(host.as_str())),
            Side::Client(None) => Some(lower_case_host(view)),
        };
        let names = Names { resource: hooks.resource.extract(view), host };
        act(&HttpCall::named(request, hooks, &names))
    }
}
