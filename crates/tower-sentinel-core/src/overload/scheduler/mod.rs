//! The gate for the runtime's own queue. Each runtime is judged by itself.
//!
//! While armed, a request is shed if the current probe has already waited too long. Refusals drain
//! the queue, the probe runs and the gate opens, so the CPU never idles while requests are refused.
//! A server may hand over a whole batch before any of it has run, so the work admitted since the
//! last probe counts as delay too.

mod controller;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

use self::controller::{Controller, Signals, Tolerance};
use super::demand::{Applicant, Demand};
use super::{SHED, Sieve};
use crate::store::{Alert, Factory, Limiter};
use crate::strategy::{Claim, Commit, Denial, Grant, Interest, Progress};
use crate::sync::Mutex;
use crate::time::{Nanos, Timestamp};

#[derive(Default)]
pub(super) struct Runtimes {
    all: ArcSwap<Vec<(u64, Arc<Mutex<Runtime>>)>>,
    /// Some runtime is late or armed. Until then, requests pass the gate by.
    is_awake: AtomicBool,
}

#[derive(Default)]
struct Runtime {
    /// When the probe that is on its way was sent.
    probe_sent: Option<Timestamp>,
    last_delay: Nanos,
    admitted_since_probe: u64,
    answered: u64,
    shed: u64,
    controller: Controller,
    /// While it is armed.
    tolerance: Option<Tolerance>,
    demand: Demand,
    sieve: Sieve,
}

impl Runtime {
    fn probe_age(&self, now: Timestamp) -> Nanos {
        self.probe_sent.map_or(0, |sent| now - sent)
    }

    /// A refusal is recorded.
    fn check(&mut self, claim: &Claim<'_>) -> Result<(), Denial> {
        let Some(Tolerance { delay, each }) = self.tolerance else { return Ok(()) };
        let (who, work_ahead) =
            (Applicant::of(claim), self.admitted_since_probe.saturating_mul(each));
        let lateness = self.probe_age(claim.now).max(work_ahead) as f64
            / (delay as f64 * self.demand.headroom(who));
        // From all at the tolerated delay to none at one and a half times it.
        if self.sieve.admits(3.0 - 2.0 * lateness) {
            return Ok(());
        }
        self.shed += 1;
        self.demand.record(who, false);
        Err(SHED)
    }
}

impl Runtimes {
    pub(super) fn gate(self: &Arc<Self>) -> Factory {
        let runtimes = Arc::clone(self);
        let make = Box::new(move |_: &mut _| -> Box<dyn Limiter> {
            Box::new(Gate(Arc::clone(&runtimes)))
        });
        Factory { commit: Commit::OnStart, interest: Interest::Work, make }
    }

    /// Returns those that need a new probe, and the longest delay.
    pub(super) fn tick(&self, ids: &[u64], now: Timestamp) -> (Vec<u64>, Option<Nanos>) {
        let known = self.all.load_full();
        if !known.iter().map(|(id, _)| id).eq(ids) {
            let kept = |id: &u64| known.iter().find(|it| it.0 == *id).cloned();
            let all = ids.iter().map(|id| kept(id).unwrap_or_else(|| (*id, Arc::default())));
            self.all.store(Arc::new(all.collect()));
        }
        let (mut ready, mut longest, mut is_awake) = (Vec::new(), None, false);
        for (id, runtime) in self.all.load().iter() {
            let runtime = &mut *runtime.lock();
            let delay = runtime.probe_age(now).max(runtime.last_delay);
            let signals = Signals { now, delay, answered: runtime.answered, shed: runtime.shed };
            runtime.tolerance = runtime.controller.tick(signals);
            is_awake |= runtime.tolerance.is_some() || signals.is_late();
            longest = longest.max(Some(delay));
            if runtime.probe_sent.is_none() {
                runtime.probe_sent = Some(now);
                ready.push(*id);
            }
        }
        if self.is_awake.load(Relaxed) != is_awake {
            self.is_awake.store(is_awake, Relaxed);
        }
        (ready, longest)
    }

    pub(super) fn probe_ran(&self, id: u64, now: Timestamp) {
        self.with(id, |runtime| {
            (runtime.last_delay, runtime.admitted_since_probe) = (runtime.probe_age(now), 0);
            runtime.probe_sent = None;
        });
    }

    /// The shortest delay at which an armed runtime sheds.
    pub(super) fn tolerated(&self) -> Option<Nanos> {
        self.all.load().iter().filter_map(|(_, it)| Some(it.lock().tolerance?.delay)).min()
    }

    fn with<R>(&self, id: u64, act: impl FnOnce(&mut Runtime) -> R) -> Option<R> {
        self.all.load().iter().find(|it| it.0 == id).map(|(_, runtime)| act(&mut runtime.lock()))
    }
}

/// A ticket is the call's runtime.
struct Gate(Arc<Runtimes>);

impl Limiter for Gate {
    fn alert(&self) -> Alert {
        if self.0.is_awake.load(Relaxed) { Alert::Choosing } else { Alert::Asleep }
    }

    /// Each look may refuse by chance, so only `take` looks.
    fn check(&self, _: &Claim<'_>) -> Result<Nanos, Denial> {
        Ok(0)
    }

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let admit = |runtime: &mut Runtime| {
            runtime.check(claim)?;
            runtime.admitted_since_probe += 1;
            runtime.demand.record(Applicant::of(claim), true);
            Ok(())
        };
        self.0.with(claim.runtime, admit).unwrap_or(Ok(()))?;
        Ok(Grant { wait: 0, ticket: Timestamp(claim.runtime) })
    }

    fn undo(&self, _: &Claim<'_>, Timestamp(id): Timestamp) {
        self.0.with(id, |it| it.admitted_since_probe = it.admitted_since_probe.saturating_sub(1));
    }

    fn observe(&self, _: &Claim<'_>, Timestamp(id): Timestamp, progress: Progress) -> Interest {
        if !matches!(progress, Progress::Dropped { .. }) {
            self.0.with(id, |runtime| runtime.answered += 1);
        }
        Interest::Nothing
    }
}
