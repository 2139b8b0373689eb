//! A forwarded request, from its admission to the end of its response.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Extensions, HeaderMap, Method, Response, StatusCode, Uri};
use http_body::{Body, Frame};
use tower_sentinel_core::rule::Reply;
use tower_sentinel_core::{Entrance, Entry, Outcome, Refusal};

use crate::grpc;
use crate::hooks::{Classifier, Hooks};
use crate::request::EntranceScope;
use crate::retry_after;
use crate::upgrade::Upgrade;
use crate::view::RequestView;

/// A body this short is as good as sent. Unless its route says otherwise, the call ends at its head.
const SHORT_BODY: u64 = 16 << 10;
/// A length that no body reaches.
const UNKNOWN: u64 = u64::MAX;

/// The default has ended, and records nothing.
#[derive(Default)]
pub(crate) struct Exchange {
    entry: Entry,
    /// What is left of a body of known length. Servers do not poll one past its last byte.
    unsent: u64,
    is_head: bool,
    is_connect: bool,
    extras: Option<Box<Extras>>,
}

/// What few requests have.
#[derive(Default)]
struct Extras {
    classifier: Option<Arc<dyn Classifier>>,
    entrance: Option<Arc<Entrance>>,
    /// A gRPC method that has no name yet.
    unnamed: Option<Uri>,
    upgrade: Option<Upgrade>,
}

impl Exchange {
    #[inline]
    pub(crate) fn new(
        entry: Entry,
        request: RequestView<'_>,
        hooks: &Hooks,
        entrance: impl FnOnce() -> Entrance,
    ) -> Self {
        let (is_entrance, is_unnamed) =
            entry.ending().map_or((false, false), |it| (it.is_entrance, it.is_unnamed));
        let extras = (hooks.classifier.is_some() || is_entrance || is_unnamed).then(|| {
            Box::new(Extras {
                classifier: hooks.classifier.clone(),
                entrance: is_entrance.then(|| Arc::new(entrance())),
                unnamed: is_unnamed.then(|| request.uri().clone()),
                upgrade: None,
            })
        });
        let method = request.method();
        let (is_head, is_connect) = (method == Method::HEAD, method == Method::CONNECT);
        Self { entry, unsent: UNKNOWN, is_head, is_connect, extras }
    }

    /// A server leaves the means to upgrade in the request, and a client in the response.
    #[inline]
    pub(crate) fn intercept_upgrade(&mut self, extensions: &mut Extensions) {
        if self.entry.ending().is_some_and(|it| it.with_connection)
            && let Some(upgrade) = Upgrade::intercept(extensions)
        {
            self.extras.get_or_insert_default().upgrade = Some(upgrade);
        }
    }

    /// The inner service must be called and polled within this.
    #[inline]
    pub(crate) fn scope(&self) -> Option<EntranceScope> {
        self.extras.as_ref()?.entrance.as_ref().map(EntranceScope::enter)
    }

    /// If the inner service's poll panics, the call has failed, even where the panic is caught
    /// before the exchange is dropped. Returns the outcome so far.
    #[inline]
    pub(crate) fn begin_poll(&mut self) -> Outcome {
        self.entry.set_outcome(Outcome::Failure)
    }

    #[inline]
    pub(crate) fn end_poll(&mut self, so_far: Outcome) {
        self.entry.set_outcome(so_far);
    }

    #[inline]
    pub(crate) fn end(&mut self, outcome: Outcome) {
        std::mem::take(&mut self.entry).set_outcome(outcome);
    }

    fn classifier(&self) -> Option<&dyn Classifier> {
        self.extras.as_ref()?.classifier.as_deref()
    }

    /// Ends the call, or returns it for the body to carry.
    #[inline(always)]
    pub(crate) fn on_head<B: Body>(&mut self, response: &mut Response<B>) -> Self {
        self.read_head(response);
        if self.has_ended() { Self::default() } else { std::mem::take(self) }
    }

    fn read_head<B: Body>(&mut self, response: &mut Response<B>) {
        if self.has_ended() {
            return;
        }
        self.entry.add_ratelimit_headers(response.headers_mut());
        let status = response.status();
        // A refusal by one of our own layers or entries says nothing about the service.
        if response.extensions().get::<Refusal>().is_some() {
            self.hear_reply(Some(status), response.headers(), true);
            return std::mem::take(&mut self.entry).disregard();
        }
        self.hear_pause(status, response.headers());
        if status == StatusCode::SWITCHING_PROTOCOLS || (self.is_connect && status.is_success()) {
            self.hear_reply(Some(status), response.headers(), false);
            return self.on_upgrade(response.extensions_mut());
        }
        let outcome = self.judge_head(status, response.headers());
        let lacks_cost =
            self.hear_reply(Some(status), response.headers(), outcome == Outcome::Failure);
        let length = response.body().size_hint().exact();
        let is_short = length.is_some_and(|length| length <= SHORT_BODY);
        let has_no_body = || {
            self.is_head
                || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
                || response.body().is_end_stream()
        };
        if is_short && self.settles() && !has_no_body() {
            self.entry.promised(length.unwrap_or_default());
        }
        let follows_body = lacks_cost || self.entry.ending().is_some_and(|it| it.with_body);
        if (is_short && !follows_body) || has_no_body() {
            return self.end(outcome);
        }
        self.entry.answered(outcome == Outcome::Failure);
        let declared = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        self.unsent = length.or_else(declared).unwrap_or(UNKNOWN);
        if outcome == Outcome::Success && !is_short && self.unsent > 0 {
            self.entry.set_outcome(Outcome::Cancelled);
        }
    }

    #[inline]
    fn settles(&self) -> bool {
        self.entry.ending().is_some_and(|it| it.settles)
    }

    /// For the rules that settle. `status` is `None` for trailers. Returns whether a cost
    /// may be in the trailers yet.
    #[inline]
    fn hear_reply(
        &mut self,
        status: Option<StatusCode>,
        fields: &HeaderMap,
        has_failed: bool,
    ) -> bool {
        if !self.settles() {
            return false;
        }
        let lacks_cost =
            self.entry.hear_fields(|name| Some(fields.get(name)?.to_str().unwrap_or_default()));
        // A gRPC call's head says 200, whatever becomes of it.
        let is_grpc = self.entry.ending().is_some_and(|it| it.is_grpc);
        let own = status.filter(|status| !is_grpc || *status != StatusCode::OK).map(u16::from);
        match own.or_else(|| grpc::as_http_status(fields).filter(|_| is_grpc)) {
            status @ Some(_) => self.entry.replied(Reply { status, has_failed }),
            None if has_failed => self.entry.body_failed(),
            None => {}
        }
        lacks_cost
    }

    #[inline]
    fn hear_pause(&self, status: StatusCode, fields: &HeaderMap) {
        if self.entry.ending().is_some_and(|it| it.obeys_retry_after)
            && let Some(time) = retry_after::asked(status, fields)
        {
            self.entry.pause(time);
        }
    }

    fn judge_head(&self, status: StatusCode, headers: &HeaderMap) -> Outcome {
        self.learn_name(headers);
        let failed = match self.classifier() {
            Some(classifier) => classifier.head_failed(status, headers),
            // An inner timeout has given up on the call.
            None if status == StatusCode::REQUEST_TIMEOUT => true,
            None => {
                status.is_server_error()
                    || (self.entry.ending().is_some_and(|it| it.is_grpc)
                        && grpc::is_server_fault(headers))
            }
        };
        if failed { Outcome::Failure } else { Outcome::Success }
    }

    fn learn_name(&self, fields: &HeaderMap) {
        let unnamed = self.extras.as_ref().and_then(|extras| extras.unnamed.as_ref());
        if let Some(uri) = unnamed.filter(|_| grpc::is_ok(fields)) {
            self.entry.learn_name(uri.path());
        }
    }

    #[cold]
    fn on_upgrade(&mut self, extensions: &mut Extensions) {
        self.intercept_upgrade(extensions);
        let mut entry = std::mem::take(&mut self.entry);
        entry.upgraded();
        if let Some(upgrade) = self.extras.as_mut().and_then(|extras| extras.upgrade.take()) {
            upgrade.carry(entry);
        }
    }

    /// Ends the call with the body's last frame.
    #[inline]
    pub(crate) fn on_frame<E>(
        &mut self,
        frame: Option<&Result<Frame<Bytes>, E>>,
        is_last: impl FnOnce() -> bool,
    ) {
        let frame = match frame {
            None => return self.on_sent(true),
            Some(Err(_)) => {
                self.entry.body_failed();
                return self.end(Outcome::Failure);
            }
            Some(Ok(frame)) => frame,
        };
        if let Some(trailers) = frame.trailers_ref() {
            self.learn_name(trailers);
            let failed = self.classifier().map_or_else(
                || grpc::is_server_fault(trailers),
                |classifier| classifier.trailers_failed(trailers),
            );
            self.hear_reply(None, trailers, failed);
            self.hear_pause(StatusCode::OK, trailers);
            return if failed { self.end(Outcome::Failure) } else { self.on_sent(true) };
        }
        self.entry.flowing();
        let sent = frame.data_ref().map_or(0, |data| data.len() as u64);
        self.entry.sent(sent);
        self.unsent = self.unsent.saturating_sub(sent);
        let is_over = is_last();
        if is_over || self.unsent == 0 {
            self.on_sent(is_over);
        }
    }

    /// All the data is out. Unless the body is over, trailers may yet follow.
    fn on_sent(&mut self, is_over: bool) {
        if self.entry.set_outcome(Outcome::Success) == Outcome::Failure {
            self.entry.set_outcome(Outcome::Failure);
        }
        if is_over {
            self.entry = Entry::default();
        }
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.entry.ending().is_none()
    }
}
