//! The engine's end of the connection.

use std::fmt::Write;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::{Notify, Semaphore, mpsc};
use tower_sentinel_core::cluster::{Link, LinkEvents, Order, Status};
use tower_sentinel_core::rule::{Cluster, RedisUrls};

use crate::worker::{Job, Worker};

/// Past this, a call follows `on_outage` rather than add to a backlog.
const MOST_IN_FLIGHT: usize = 4096;

struct RedisLink {
    jobs: mpsc::UnboundedSender<Job>,
    places: Arc<Semaphore>,
    closed: Arc<Notify>,
    status: Arc<Status>,
}

/// Starts connecting in the background.
///
/// The connection has a thread of its own, so that it needs no runtime to start, and so that a
/// busy service does not mistake its own delay for Redis's.
pub fn connect(urls: &RedisUrls, settings: &Cluster, events: LinkEvents) -> Arc<dyn Link> {
    let ((jobs, inbox), closed, events) =
        (mpsc::unbounded_channel(), Arc::new(Notify::new()), Arc::new(events));
    let worker = Worker {
        urls: urls.clone(),
        settings: settings.clone(),
        events: Arc::clone(&events),
        inbox,
    };
    let stop = Arc::clone(&closed);
    if let Err(error) = std::thread::Builder::new()
        .name("sentinel-redis".into())
        .spawn(move || worker.run_until(&stop))
    {
        events.down(&format!("cannot start a thread: {error}"));
    }
    Arc::new(RedisLink {
        jobs,
        places: Arc::new(Semaphore::new(MOST_IN_FLIGHT)),
        closed,
        status: Arc::clone(&events.status),
    })
}

impl Link for RedisLink {
    /// A hash, so that no caller's text, secret or `{hash tag}` reaches a Redis key.
    fn digest(&self, rule: &str, key: &[u8]) -> Arc<str> {
        let hash = Sha256::new()
            .chain_update((rule.len() as u64).to_be_bytes())
            .chain_update(rule)
            .chain_update(key)
            .finalize();
        let mut hex = String::with_capacity(32);
        // Writing to a `String` cannot fail.
        hash[..16].iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
        hex.into()
    }

    /// An order that is not sent is dropped, which tells its callers so.
    fn send(&self, order: Order) {
        if let (false, Ok(place)) =
            (self.status.is_down(), Arc::clone(&self.places).try_acquire_owned())
        {
            let _ = self.jobs.send(Job { order, _place: place });
        }
    }

    fn close(&self) {
        self.closed.notify_one();
    }
}
