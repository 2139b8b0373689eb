//! The task that sends one master its jobs, as many together as are waiting.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep};
use tower_sentinel_core::cluster::Failure;
use tower_sentinel_core::rule::Cluster;

use crate::address::Address;
use crate::connection::{Connection, connect_limit, describe, probe, server_failure, within};
use crate::job::{self, Job};

/// Small enough that Redis works on one pipeline while the node reads the last and writes the next.
const MOST_IN_PIPELINE: usize = 64;
const MOST_IN_FLIGHT: usize = 4096;
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// A server that is silent for less than this is late, and not down.
const SHORTEST_OUTAGE: Duration = Duration::from_secs(1);
/// Silence is counted in so many steps, so that a pause of this process counts as one.
const STEPS: u32 = 4;

/// What a server's task tells the router.
pub(crate) enum Notice {
    Up(Address),
    /// The task has ended. Its jobs fail once the outage is known, so that no caller waits twice.
    Down(Address, String, Vec<Job>),
    /// Another master has this slot.
    Moved(Job, usize, Address),
    /// The job's slot is being moved.
    Again(Job),
}

pub(crate) struct Server {
    pub(crate) address: Address,
    pub(crate) settings: Arc<Cluster>,
    pub(crate) inbox: UnboundedReceiver<Job>,
    pub(crate) notices: UnboundedSender<Notice>,
}

enum End {
    /// The router has no more use for it.
    Dismissed,
    /// The connection broke, which a healthy server's may.
    Lost(String),
    Failed(String),
}

/// One connection's jobs.
#[derive(Default)]
struct Flight {
    unsent: Vec<Job>,
    /// By pipeline. A probe's has none, nor has one that was late.
    sent: VecDeque<Vec<Job>>,
    count: usize,
}

impl Flight {
    fn take_all(&mut self) -> Vec<Job> {
        self.count = 0;
        self.sent.iter_mut().flat_map(std::mem::take).chain(self.unsent.drain(..)).collect()
    }
}

impl Server {
    pub(crate) async fn run(mut self) {
        let (mut limit, mut flight) = (connect_limit(&self.settings), Flight::default());
        let mut is_retry = false;
        let error = loop {
            let began = Instant::now();
            let (connection, has_all_keys) =
                match within(limit, &self.address, self.connect()).await {
                    Ok(connected) => connected,
                    Err(error) => break error,
                };
            limit = self.settings.patience() + 2 * began.elapsed();
            self.tell(Notice::Up(self.address.clone()));
            match self.serve(connection, has_all_keys, &mut flight).await {
                End::Dismissed => return,
                End::Lost(_) if !is_retry || began.elapsed() > SHORTEST_OUTAGE => is_retry = true,
                End::Lost(error) | End::Failed(error) => {
                    break format!("{}: {error}", self.address);
                }
            }
            // A repeated order may waste tokens. It never adds any, and its amendments count once.
            let mut unsent = flight.take_all();
            unsent.retain_mut(|job| !std::mem::replace(&mut job.is_resent, true));
            flight = Flight { unsent, ..Flight::default() };
        };
        self.inbox.close();
        let mut jobs = flight.take_all();
        jobs.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()));
        self.tell(Notice::Down(self.address.clone(), error, jobs));
    }

    fn tell(&self, notice: Notice) {
        let _ = self.notices.send(notice);
    }

    /// Also says whether it is surely one plain server, and no part of a cluster or proxy for one.
    async fn connect(&self) -> Result<(Connection, bool), String> {
        let text = |error: redis::RedisError| error.to_string();
        let connection = Connection::open(&self.address, &self.settings).await.map_err(text)?;
        let questions = [probe(&self.settings), redis::cmd("CLUSTER").arg("MYID").clone()];
        let replies = connection.clone().send(questions).await.map_err(text)?;
        let has_all_keys = matches!(replies.last(), Some(Value::ServerError(error)) if describe(error).contains("cluster support disabled"));
        replies.iter().find_map(server_failure).map_or(Ok((connection, has_all_keys)), Err)
    }

    async fn serve(
        &mut self,
        connection: Connection,
        has_all_keys: bool,
        flight: &mut Flight,
    ) -> End {
        let (connected, patience) = (Instant::now(), self.settings.patience());
        let (step, longest_silence) =
            (patience / STEPS + Duration::from_nanos(1), patience.max(SHORTEST_OUTAGE));
        let (mut replies, mut timer) = (FuturesOrdered::new(), pin!(sleep(PROBE_EVERY)));
        let (mut silent_steps, mut is_open) = (0, true);
        loop {
            if silent_steps >= STEPS {
                // It is late. Nobody waits for it, and its next reply ends that.
                flight.take_all();
            }
            while !flight.unsent.is_empty() {
                if flight.sent.is_empty() {
                    timer.as_mut().reset(Instant::now() + step);
                }
                let jobs = self.next_pipeline(flight, connected, longest_silence);
                if !jobs.is_empty() {
                    let sending =
                        job::send(&jobs, &connection, self.settings.prefix(), has_all_keys);
                    replies.push_back(sending.left_future());
                    flight.count += jobs.len();
                    flight.sent.push_back(jobs);
                }
            }
            if !is_open && flight.sent.is_empty() {
                return End::Dismissed;
            }
            tokio::select! {
                biased;
                Some(reply) = replies.next() => {
                    let values = match reply {
                        Ok(values) => values,
                        Err(error) => return End::Lost(error.to_string()),
                    };
                    if let Err(error) = self.deliver(values, flight) {
                        return End::Failed(error);
                    }
                    silent_steps = 0;
                    timer.as_mut().reset(Instant::now() + if flight.sent.is_empty() { PROBE_EVERY } else { step });
                }
                () = &mut timer => {
                    if flight.sent.is_empty() {
                        replies.push_back(connection.clone().send([probe(&self.settings)]).right_future());
                        flight.sent.push_back(Vec::new());
                    } else {
                        silent_steps += 1;
                    }
                    if step * silent_steps >= longest_silence {
                        return End::Failed(format!("no answer within {longest_silence:?}"));
                    }
                    timer.as_mut().reset(Instant::now() + step);
                }
                count = self.inbox.recv_many(&mut flight.unsent, MOST_IN_PIPELINE),
                    if is_open && flight.count < MOST_IN_FLIGHT => is_open = count > 0,
            }
        }
    }

    /// Jobs that have waited too long behind others are turned away.
    fn next_pipeline(
        &self,
        flight: &mut Flight,
        connected: Instant,
        longest: Duration,
    ) -> Vec<Job> {
        let rest = flight.unsent.split_off(flight.unsent.len().min(MOST_IN_PIPELINE));
        let (mut jobs, now) = (std::mem::replace(&mut flight.unsent, rest), Instant::now());
        let overdue = jobs.extract_if(.., |job| now - job.since.max(connected) > longest);
        overdue.for_each(|job| job.fail(Failure::Backlog));
        jobs
    }

    /// Fails if the server can serve no key. Its unanswered jobs then stay in the flight.
    fn deliver(&self, values: Vec<Value>, flight: &mut Flight) -> Result<(), String> {
        let jobs = flight.sent.pop_front().unwrap_or_default();
        flight.count -= jobs.len();
        let failure = values.iter().find_map(server_failure);
        for (mut job, value) in jobs.into_iter().zip(values) {
            let Value::ServerError(error) = &value else {
                job.finish(value);
                continue;
            };
            match (error.code(), self.redirect(error.details().unwrap_or_default())) {
                _ if server_failure(&value).is_some() => flight.unsent.push(job),
                ("NOSCRIPT", _) if !job.with_source => {
                    job.with_source = true;
                    flight.unsent.push(job);
                }
                ("MOVED", Some((slot, owner))) => self.tell(Notice::Moved(job, slot, owner)),
                ("ASK" | "TRYAGAIN", _) => self.tell(Notice::Again(job)),
                _ => job.reject(&describe(error)),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Reads `3999 127.0.0.1:6381`.
    fn redirect(&self, details: &str) -> Option<(usize, Address)> {
        let (slot, owner) = details.split_once(' ')?;
        let (host, port) = owner.rsplit_once(':')?;
        Some((slot.parse().ok()?, self.address.beside(host, port.parse().ok()?)))
    }
}
