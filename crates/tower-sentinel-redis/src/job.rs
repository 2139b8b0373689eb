//! One command on its way to the server that has its key.

use redis::{Cmd, RedisResult, Value};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tower_sentinel_core::cluster::Failure;

use crate::budget::{self, Call};
use crate::connection::Connection;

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

    fn call(&self) -> Option<&Call> {
        if let Request::Order(call, _) = &self.request { Some(call) } else { None }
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

/// Sends the jobs together, and gives a value for each. A server that has all keys can fill
/// neighbouring orders in one call of their script, which halves its work.
pub(crate) fn send(
    jobs: &[Job],
    connection: &Connection,
    namespace: &str,
    has_all_keys: bool,
) -> impl Future<Output = RedisResult<Vec<Value>>> + use<> {
    let belong_together = |one: &Job, next: &Job| {
        let share_script =
            one.call().zip(next.call()).is_some_and(|(one, next)| one.shares_script(next));
        has_all_keys && share_script && one.with_source == next.with_source
    };
    // Each with its number of orders.
    let command = |group: &[Job]| match &group[0].request {
        Request::Command { command, .. } => (command.clone(), 0),
        Request::Order(..) => {
            let calls: Vec<_> =
                group.iter().filter_map(|job| Some((job.call()?, &*job.key))).collect();
            (budget::command(&calls, namespace, group[0].with_source), calls.len())
        }
    };
    let (commands, counts): (Vec<Cmd>, Vec<usize>) =
        jobs.chunk_by(belong_together).map(command).unzip();
    let replies = connection.clone().send(commands);
    async move {
        let each = |(value, orders): (Value, usize)| match value {
            Value::Array(values) if orders > 0 && values.len() == orders => values,
            value => vec![value; orders.max(1)],
        };
        Ok(replies.await?.into_iter().zip(counts).flat_map(each).collect())
    }
}
