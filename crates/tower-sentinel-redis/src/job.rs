//! One command on its way to the server that has its key.

use redis::{Cmd, Value};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tower_sentinel_core::cluster::Failure;

use crate::budget::{self, Call};

/// Dropping it tells whoever waits that Redis is unreachable.
pub(crate) enum Request {
    /// With its place in the backlog.
    Order(Call, OwnedSemaphorePermit),
    Command {
        key: String,
        command: Cmd,
        reply: oneshot::Sender<Result<Value, Failure>>,
    },
}

pub(crate) struct Job {
    request: Request,
    pub(crate) key: String,
    pub(crate) since: Instant,
    pub(crate) with_source: bool,
    /// It has been on a connection that was lost.
    pub(crate) is_resent: bool,
}

impl Job {
    pub(crate) fn new(mut request: Request, namespace: &str, now: Instant) -> Self {
        let key = match &mut request {
            Request::Order(call, _) => budget::key(&call.order, namespace),
            Request::Command { key, .. } => std::mem::take(key),
        };
        Self { request, key, since: now, with_source: false, is_resent: false }
    }

    pub(crate) fn command(&self, namespace: &str) -> Cmd {
        match &self.request {
            Request::Order(call, _) => call.command(&self.key, namespace, self.with_source),
            Request::Command { command, .. } => command.clone(),
        }
    }

    pub(crate) fn finish(self, value: Value) {
        match self.request {
            Request::Command { reply, .. } => drop(reply.send(Ok(value))),
            Request::Order(call, _place) => {
                let unreadable = || Failure::Rejected("Redis's reply is not the script's".into());
                call.order.finish(budget::read_reply(&value).ok_or_else(unreadable));
            }
        }
    }

    /// For an error that concerns this key alone.
    pub(crate) fn reject(self, error: &str) {
        // Redis adds the script's hash and line, which tell an operator nothing.
        let error = error.split(" script: ").next().unwrap_or(error);
        let failure = Failure::Rejected(format!("Redis's key {}: {error}", self.key).into());
        self.fail(failure);
    }

    pub(crate) fn fail(self, failure: Failure) {
        match self.request {
            Request::Command { reply, .. } => drop(reply.send(Err(failure))),
            Request::Order(call, _place) => call.order.finish(Err(failure)),
        }
    }
}
