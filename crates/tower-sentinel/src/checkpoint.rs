//! Where requests meet the engine, on the server's side or a client's.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use tower_sentinel_core::{Decision, Entry, Refusal, Waiting};

use crate::current_entry::CurrentEntry;
use crate::exchange::Exchange;
use crate::handle::Sentinel;
use crate::request::HttpCall;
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
}

impl Checkpoint {
    #[inline]
    fn view<'a, B>(&self, request: &'a Request<B>) -> RequestView<'a> {
        RequestView::new(request, matches!(self.side, Side::Server))
    }

    #[inline]
    fn call<'a>(&'a self, view: RequestView<'a>) -> HttpCall<'a> {
        let host = if let Side::Client(host) = &self.side { host.as_deref() } else { None };
        HttpCall::new(view, &self.sentinel.0.hooks, host.map(String::as_str))
    }

    #[inline]
    pub(crate) fn decide<B>(&self, request: &Request<B>) -> Decision {
        self.decide_on(self.view(request))
    }

    /// Not generic, so that the engine is compiled once for all services.
    fn decide_on(&self, view: RequestView<'_>) -> Decision {
        let (shared, call) = (&*self.sentinel.0, self.call(view));
        if view.is_inbound() {
            #[cfg(feature = "overload")]
            shared.probes.note_request();
            shared.peers.note(|| call.peer().is_some());
        }
        shared.engine.decide(&call)
    }

    pub(crate) fn resume<B>(&self, request: &Request<B>, waiting: Box<Waiting>) -> Decision {
        self.sentinel.0.engine.resume(&self.call(self.view(request)), waiting)
    }

    /// Readies an admitted request for the inner service.
    #[inline]
    pub(crate) fn forward<B>(&self, request: &mut Request<B>, mut entry: Entry) -> Exchange {
        if entry.ending().is_some_and(|it| it.asks_handler) && matches!(self.side, Side::Server) {
            CurrentEntry::provide(&mut entry, request.extensions_mut());
        }
        let (view, hooks) = (self.view(request), &self.sentinel.0.hooks);
        if view.is_inbound() && entry.ending().is_some() {
            hooks.checks.iter().for_each(|check| check.admitted(view));
        }
        let mut exchange = Exchange::new(entry, view, hooks, || self.call(view).as_entrance());
        exchange.intercept_upgrade(request.extensions_mut());
        exchange
    }

    #[cold]
    pub(crate) fn refuse<B>(&self, request: &Request<B>, refusal: Refusal) -> Response<Bytes> {
        response::refuse(refusal, self.view(request), &self.sentinel.0.hooks)
    }
}
