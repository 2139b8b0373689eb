//! The handle to a layer's engine.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use tower_sentinel_core::stats::{Second, Stats};
use tower_sentinel_core::{Clock, Engine, Event, Listener};

use crate::hooks::Hooks;
use crate::log::Log;
use crate::peers::Peers;
use crate::rules::{Loader, Rules, RulesError};

#[cfg(feature = "redis")]
const CONNECTOR: Option<tower_sentinel_core::cluster::Connector> =
    Some(tower_sentinel_redis::connect);
#[cfg(not(feature = "redis"))]
const CONNECTOR: Option<tower_sentinel_core::cluster::Connector> = None;

/// Replaces a layer's rules, reads its statistics, and guards other code, such as a query.
///
/// ```
/// # use tower_sentinel::{Rules, SentinelLayer};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sentinel = SentinelLayer::new(Rules::default()).handle();
/// sentinel.replace(Rules::from_toml("rule = [{ resource = 'db.query', concurrency = { limit = 1 } }]")?)?;
///
/// let entry = sentinel.enter("db.query").await?;
/// assert!(sentinel.enter("db.query").await.is_err());
/// drop(entry);
///
/// assert_eq!(sentinel.stats().resource("db.query").map(|db| db.total.refused), Some(1));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Sentinel(pub(crate) Arc<Shared>);

/// Aligned away from its reference count, which a router raises for every request.
#[repr(align(128))]
pub(crate) struct Shared {
    pub(crate) engine: Engine,
    pub(crate) hooks: Hooks,
    pub(crate) peers: Peers,
    #[cfg(feature = "overload")]
    pub(crate) probes: crate::probes::Probes,
    /// Also held while rules are replaced, so that it always agrees with the engine.
    in_force: Mutex<Rules>,
    pub(crate) watched: OnceLock<Vec<PathBuf>>,
}

impl Sentinel {
    pub(crate) fn new(rules: Rules, hooks: Hooks, clock: Option<Arc<dyn Clock>>) -> Self {
        hooks.add_extractors(&rules.loader);
        let log = Log::default();
        let log: Listener = Arc::new(move |event, now| log.write(event, now));
        let engine = Engine::new(Arc::clone(&rules.set), clock, CONNECTOR, Some(log));
        Self(Arc::new(Shared {
            #[cfg(feature = "overload")]
            probes: crate::probes::Probes::new(engine.pressure(), &rules.set.overload),
            engine,
            peers: Peers::default(),
            hooks,
            in_force: Mutex::new(rules),
            watched: OnceLock::new(),
        }))
    }

    /// Replaces the rules at once, without holding up requests. What was spent stays spent, and
    /// calls in flight release what they took.
    ///
    /// # Errors
    ///
    /// If they add a rule that needs the client's address, and no request so far has had one. The
    /// old rules stay, and that is reported like any failed reload.
    pub fn replace(&self, rules: Rules) -> Result<(), RulesError> {
        let mut in_force = self.0.in_force.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = self.check(&rules) {
            drop(in_force);
            self.0.engine.reload_failed(&error.to_string());
            return Err(error);
        }
        let extractors = self.0.hooks.add_extractors(&rules.loader);
        self.0.engine.replace_and_then(Arc::clone(&rules.set), || {
            #[cfg(feature = "overload")]
            self.0.probes.configure(&rules.set.overload);
            // These hold the user's closures, so they are dropped after the lock.
            let _old = (extractors, std::mem::replace(&mut *in_force, rules));
            drop(in_force);
        });
        Ok(())
    }

    /// Whether [`replace`](Self::replace) would take these rules. It changes nothing.
    pub fn check(&self, rules: &Rules) -> Result<(), RulesError> {
        self.0.peers.check(&self.0.engine.rules(), &rules.set, !self.0.hooks.resource.is_empty())
    }

    /// The rules in force.
    pub fn rules(&self) -> Rules {
        self.0.in_force.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A loader that knows the extractors that this layer has been given.
    pub fn loader(&self) -> Loader {
        Loader::clone(&self.0.hooks.loader.load())
    }

    /// Everything that has been measured.
    pub fn stats(&self) -> Stats {
        self.0.engine.stats()
    }

    /// The seconds of the last minute in which a resource saw traffic, oldest first.
    pub fn history(&self, resource: &str) -> Option<Vec<Second>> {
        self.0.engine.history(resource)
    }

    /// Calls `listener` with every event, for as long as the layer lives. It runs on the thread
    /// where the event happens, once for each refusal, so it should be quick.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.engine.subscribe(move |event, _| listener(event));
    }

    /// The files that the layer follows.
    #[doc(hidden)]
    pub fn watched_files(&self) -> &[PathBuf] {
        self.0.watched.get().map_or(&[], Vec::as_slice)
    }

    /// Excludes these paths, whatever any rules say from now on.
    #[doc(hidden)]
    pub fn reserve_paths(&self, patterns: &[String]) -> Result<(), RulesError> {
        let parsed: Result<Vec<_>, _> = patterns.iter().map(|pattern| pattern.parse()).collect();
        self.0.engine.reserve(parsed.map_err(RulesError::new)?);
        Ok(())
    }

    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.0)
    }
}

impl fmt::Debug for Sentinel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sentinel").finish_non_exhaustive()
    }
}
