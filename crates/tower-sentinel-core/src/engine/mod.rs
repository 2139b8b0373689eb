//! The engine: it compiles rules, decides, and records.

mod active;
mod binding;
mod cache;
mod claim;
mod compile;
mod decide;
mod entry;
mod gates;
mod keys;
mod record;
mod report;
mod settle;
mod shortcut;
mod waiting;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
pub use decide::Decision;
pub use entry::Entry;
use thread_local::ThreadLocal;
pub use waiting::{Fetch, Waiting};

use self::active::Common;
use self::cache::Cache;
use self::compile::{Compiled, Connection};
use crate::clock::{Clock, Timeline};
use crate::cluster::Connector;
use crate::event::Event;
use crate::overload::Pressure;
use crate::rule::{PathPattern, RuleSet};
use crate::stats::ReloadStats;
use crate::sync::Mutex;

/// Rules, their state, and the statistics of every resource.
pub struct Engine {
    common: Arc<Common>,
    timeline: Timeline,
    current: ArcSwap<Compiled>,
    /// Raised after `current` is replaced, so a thread that sees it also sees the new rules.
    generation: AtomicU64,
    caches: ThreadLocal<CachePadded<RefCell<Cache>>>,
    threads: AtomicU32,
    connector: Option<Connector>,
    /// Requests never take this lock.
    admin: Mutex<Admin>,
}

#[derive(Default)]
struct Admin {
    reserved: Vec<PathPattern>,
    reloads: ReloadStats,
    /// Kept until the next reload, so that no request is the one to free it.
    retired: Option<Arc<Compiled>>,
}

impl Engine {
    /// An engine on `clock`, or else on the system's. Without a `connector`, cluster rules act as
    /// if this were the only node.
    pub fn new(
        rules: impl Into<Arc<RuleSet>>,
        clock: Option<Arc<dyn Clock>>,
        connector: Option<Connector>,
    ) -> Self {
        let (common, rules) = (Arc::new(Common::new(clock)), rules.into());
        let connection = Connection::for_rules(&rules, None, connector, &common);
        Self {
            current: ArcSwap::from_pointee(Compiled::new(rules, &[], None, connection, &common)),
            timeline: common.timeline.clone(),
            common,
            generation: AtomicU64::new(0),
            caches: ThreadLocal::new(),
            threads: AtomicU32::new(0),
            connector,
            admin: Mutex::default(),
        }
    }

    /// Replaces the rules at once. Those that keep their identity keep their state.
    pub fn replace(&self, rules: impl Into<Arc<RuleSet>>) {
        let (rules, mut admin) = (rules.into(), self.admin.lock());
        self.install(rules, &mut admin);
        admin.reloads.applied += 1;
        admin.reloads.error = None;
    }

    /// Tells listeners of a [`replace`](Self::replace), once the caller holds no lock they may need.
    pub fn announce_reload(&self) {
        self.common.emit(&Event::Reloaded { rules: self.rules().rules.len() });
    }

    /// Records that new rules could not be loaded.
    pub fn reload_failed(&self, error: &str) {
        let mut admin = self.admin.lock();
        admin.reloads.failed += 1;
        let is_news =
            admin.reloads.error.replace(error.to_owned()).is_none_or(|last| last != error);
        drop(admin);
        if is_news {
            self.common.emit(&Event::ReloadFailed { error });
        }
    }

    /// Records that the rules' source is good again, and unchanged.
    pub fn reload_recovered(&self) {
        self.admin.lock().reloads.error = None;
    }

    /// Excludes these paths, whatever any rules say from now on.
    pub fn reserve(&self, paths: impl IntoIterator<Item = PathPattern>) {
        let mut admin = self.admin.lock();
        admin.reserved.extend(paths);
        self.install(self.rules(), &mut admin);
    }

    fn install(&self, rules: Arc<RuleSet>, admin: &mut Admin) {
        let old = self.current.load_full();
        let connection =
            Connection::for_rules(&rules, old.connection.as_ref(), self.connector, &self.common);
        let new =
            Arc::new(Compiled::new(rules, &admin.reserved, Some(&old), connection, &self.common));
        self.current.store(Arc::clone(&new));
        self.generation.fetch_add(1, Ordering::Release);
        if let Some(before) = &old.connection
            && !new
                .connection
                .as_ref()
                .is_some_and(|after| Arc::ptr_eq(&before.status, &after.status))
        {
            before.link.close();
        }
        admin.retired = Some(old);
    }

    /// The rules in force.
    pub fn rules(&self) -> Arc<RuleSet> {
        Arc::clone(&self.current.load().set)
    }

    /// Calls `listener` with every event, on the thread where it happens.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.common.events.subscribe(Arc::new(listener));
    }

    /// Where overload probes report.
    pub fn pressure(&self) -> &Arc<Pressure> {
        &self.common.pressure
    }

    /// Stops masking refused keys that may be secrets, for traffic that the reader has anyway.
    pub fn reveal_keys(&self) {
        self.common.reveals_keys.store(true, Ordering::Relaxed);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some(connection) = &self.current.load().connection {
            connection.link.close();
        }
    }
}
