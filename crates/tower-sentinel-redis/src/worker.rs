//! The connection's thread: it fills orders, sends heartbeats, and reconnects unaided.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tower_sentinel_core::cluster::{LinkEvents, Order};
use tower_sentinel_core::rule::{Cluster, RedisUrls};

use crate::connection::{Connection, within};
use crate::scripts;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// After a restart, Redis knows only of the nodes that have found it again.
const ALL_REJOIN_WITHIN: Duration = Duration::from_secs(3);

pub(crate) struct Job {
    pub(crate) order: Order,
    pub(crate) _place: OwnedSemaphorePermit,
}

pub(crate) struct Worker {
    pub(crate) urls: RedisUrls,
    pub(crate) settings: Cluster,
    pub(crate) events: Arc<LinkEvents>,
    pub(crate) inbox: mpsc::UnboundedReceiver<Job>,
}

/// One node's way into one namespace.
#[derive(Clone)]
struct Session {
    connection: Connection,
    namespace: Arc<str>,
    node: u64,
    patience: Duration,
}

impl Worker {
    pub(crate) fn run_until(mut self, stop: &Notify) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        match (runtime, getrandom::u64()) {
            (Ok(runtime), Ok(node)) => runtime.block_on(async {
                tokio::select! {
                    () = self.run(node) => {}
                    () = stop.notified() => {}
                }
            }),
            (Err(error), _) => self.events.down(&error.to_string()),
            (_, Err(error)) => self.events.down(&error.to_string()),
        }
    }

    async fn run(&mut self, node: u64) {
        let (urls, mut pause) = (self.urls.expose().to_vec(), RETRY_AFTER.0);
        for url in urls.iter().cycle() {
            let error = match self.join(url, node).await {
                Ok((session, nodes)) => {
                    let since = Instant::now();
                    let error = self.serve(session, nodes).await;
                    // A connection that fails again at once is no reason to hurry back.
                    if since.elapsed() > RETRY_AFTER.1 {
                        pause = RETRY_AFTER.0;
                    }
                    error
                }
                Err(error) => error,
            };
            self.events.down(&error);
            self.turn_away_until(sleep(pause)).await;
            pause = (2 * pause).min(RETRY_AFTER.1);
        }
    }

    /// Orders wait for the first connection, but no longer than for any other answer.
    async fn join(&mut self, url: &str, node: u64) -> Result<(Session, u32), String> {
        let settings = self.settings.clone();
        let mut joining = std::pin::pin!(async {
            let connection = Connection::open(url, &settings).await?;
            let namespace = settings.namespace.as_deref().unwrap_or("sentinel").into();
            let mut session =
                Session { connection, namespace, node, patience: settings.patience() };
            // On a cluster this goes to every master, so we do not rejoin while one is missing.
            within(session.patience, session.connection.query::<()>(&redis::cmd("PING"))).await?;
            let nodes = session.clone().heartbeat().await?;
            Ok((session, nodes))
        });
        if !self.events.status.is_down() {
            let overdue = async {
                while self.inbox.is_empty() {
                    sleep(settings.patience() / 10).await;
                }
                sleep(settings.patience() * 9 / 10).await;
            };
            tokio::select! {
                joined = &mut joining => return joined,
                () = overdue => self.events.down("no connection within the timeout"),
            }
        }
        self.turn_away_until(joining).await
    }

    /// Drops the orders that were sent just before the outage became known.
    async fn turn_away_until<T>(&mut self, done: impl Future<Output = T>) -> T {
        let mut done = std::pin::pin!(done);
        loop {
            tokio::select! {
                output = &mut done => return output,
                Some(_) = self.inbox.recv() => {}
            }
        }
    }

    /// Returns the first failure. The calls still in flight are then dropped, and stop waiting.
    async fn serve(&mut self, session: Session, nodes: u32) -> String {
        let (joined, known_before) = (Instant::now(), self.events.status.nodes());
        self.events.up(nodes.max(known_before));
        let (mut calls, mut heartbeats) =
            (JoinSet::new(), interval_at(joined + HEARTBEAT_EVERY, HEARTBEAT_EVERY));
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(job) = self.inbox.recv() => drop(calls.spawn(session.clone().fill(job, Arc::clone(&self.events)))),
                _ = heartbeats.tick() => {
                    let heartbeat = session.clone().heartbeat();
                    calls.spawn(async { heartbeat.await.map(Some) });
                }
                Some(Ok(result)) = calls.join_next() => match result {
                    Ok(Some(_)) if self.events.status.is_down() => {}
                    Ok(Some(nodes)) if joined.elapsed() < ALL_REJOIN_WITHIN => self.events.up(nodes.max(known_before)),
                    Ok(Some(nodes)) => self.events.up(nodes),
                    Ok(None) => {}
                    Err(error) => {
                        self.events.down(&error);
                        return error;
                    }
                },
            }
        }
    }
}

impl Session {
    async fn heartbeat(mut self) -> Result<u32, String> {
        within(self.patience, scripts::heartbeat(self.node, &self.namespace, &mut self.connection))
            .await
    }

    /// The outage is announced before the order is dropped, so its caller's next request does not wait.
    async fn fill(mut self, job: Job, events: Arc<LinkEvents>) -> Result<Option<u32>, String> {
        let reply = within(
            self.patience,
            scripts::place(&job.order, &self.namespace, &mut self.connection),
        )
        .await;
        job.order.fill(reply.inspect_err(|error| events.down(error))?);
        Ok(None)
    }
}
