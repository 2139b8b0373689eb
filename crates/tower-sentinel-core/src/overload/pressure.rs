//! The signals of overload, and the two gates that shed a share of requests by them.
//!
//! Every atomic here is an independent reading; none guards another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::SHED;
use super::scheduler::{Controller, Signals};
use crate::rule::Overload;
use crate::stats::OverloadStats;
use crate::strategy::{Algorithm, Claim, Commit, Denial};
use crate::sync::Mutex;
use crate::time::{Nanos, Timestamp};
use crate::timeline::Timeline;

const NONE: u64 = u64::MAX;
/// Work that is not requests can hold the CPU high; refusing everything would not lower it.
const LEAST_ADMITTED: f64 = 0.05;

/// Where probes report what they see.
pub struct Pressure {
    timeline: Arc<Timeline>,
    /// When the probe that is waiting for the runtime was sent.
    probe_sent: AtomicU64,
    tolerated_delay: AtomicU64,
    time_for_each: AtomicU64,
    /// While armed, since a probe last ran.
    admitted: CachePadded<AtomicU64>,
    /// The share of requests that the CPU gate admits, as the bits of an `f64`.
    admitted_share: AtomicU64,
    /// One request passes the CPU gate after each reading, so that no second goes without.
    free_pass: AtomicBool,
    load_is_high: AtomicBool,
    /// When routes last lowered their limits together; see `recheck`.
    pub(super) recheck: AtomicU64,
    pub(super) answered: CachePadded<AtomicU64>,
    shed: CachePadded<AtomicU64>,
    draws: CachePadded<AtomicU64>,
    slow: Mutex<Slow>,
}

opaque_debug!(Pressure);

/// What requests never read.
#[derive(Default)]
struct Slow {
    controller: Controller,
    last_delay: Nanos,
    settings: Overload,
    readings: OverloadStats,
}

impl Pressure {
    pub(crate) fn new(timeline: Arc<Timeline>) -> Self {
        Self {
            timeline,
            probe_sent: NONE.into(),
            tolerated_delay: NONE.into(),
            time_for_each: 0.into(),
            admitted: CachePadded::default(),
            admitted_share: 1f64.to_bits().into(),
            free_pass: false.into(),
            load_is_high: false.into(),
            recheck: 0.into(),
            answered: CachePadded::default(),
            shed: CachePadded::default(),
            draws: CachePadded::default(),
            slow: Mutex::default(),
        }
    }

    pub(crate) fn configure(&self, settings: &Overload) {
        let mut slow = self.slow.lock();
        if slow.settings != *settings {
            (slow.settings, slow.readings) = (settings.clone(), OverloadStats::default());
        }
    }

    /// Whether the scheduler's delay is wanted, and whether CPU and load are.
    pub fn wanted(&self) -> (bool, bool) {
        let settings = &self.slow.lock().settings;
        (settings.adaptive == Some(true), settings.max_cpu.is_some() || settings.max_load.is_some())
    }

    /// Call this every 5 ms or so. If it returns `true`, send a task through the runtime's queues
    /// from outside, and call [`probe_ran`](Self::probe_ran) when it is through.
    pub fn tick(&self) -> bool {
        let (now, mut slow) = (self.timeline.now(), self.slow.lock());
        let delay = self.probe_age(now).max(slow.last_delay);
        let signals = Signals {
            now,
            delay,
            answered: self.answered.load(Relaxed),
            shed: self.shed.load(Relaxed),
        };
        let tolerance = slow.controller.tick(signals);
        self.time_for_each.store(tolerance.map_or(0, |tolerance| tolerance.each), Relaxed);
        self.tolerated_delay.store(tolerance.map_or(NONE, |tolerance| tolerance.delay), Relaxed);
        slow.readings.scheduler_delay = Some(Duration::from_nanos(delay));
        self.probe_sent.compare_exchange(NONE, now.0, Relaxed, Relaxed).is_ok()
    }

    /// The probe has run, or was dropped.
    pub fn probe_ran(&self) {
        self.admitted.store(0, Relaxed);
        let sent = Timestamp(self.probe_sent.swap(NONE, Relaxed));
        self.slow.lock().last_delay = self.timeline.now() - sent;
    }

    /// Call this about four times a second with the share of the CPU quota used since the last
    /// call, and the load average. `None` opens the gate.
    pub fn report_host(&self, cpu: Option<f64>, load: Option<f64>) {
        let mut slow = self.slow.lock();
        let share = match (cpu, slow.settings.max_cpu) {
            // Less than the whole correction, since each reading is noisy and a little old.
            (Some(cpu), Some(max)) => {
                let correction = (max / cpu.max(0.01)).powf(0.7).clamp(0.5, 1.5);
                (f64::from_bits(self.admitted_share.load(Relaxed)) * correction)
                    .clamp(LEAST_ADMITTED, 1.0)
            }
            _ => 1.0,
        };
        self.admitted_share.store(share.to_bits(), Relaxed);
        self.free_pass.store(true, Relaxed);
        self.load_is_high
            .store(load.zip(slow.settings.max_load).is_some_and(|(load, max)| load > max), Relaxed);
        (slow.readings.cpu, slow.readings.load) = (cpu, load);
    }

    pub(crate) fn report(&self) -> OverloadStats {
        self.slow.lock().readings.clone()
    }

    pub(super) fn load_is_high(&self) -> bool {
        self.load_is_high.load(Relaxed)
    }

    fn probe_age(&self, now: Timestamp) -> Nanos {
        now - Timestamp(self.probe_sent.load(Relaxed))
    }

    /// Steps by the golden ratio, which spreads the admitted requests more evenly than chance.
    fn admits(&self, share: f64) -> bool {
        share >= 1.0
            || (self.draws.fetch_add(0x9E37_79B9_7F4A_7C15, Relaxed) as f64)
                < share * u64::MAX as f64
    }
}

#[derive(Clone)]
pub(crate) struct SchedulerGate(pub(crate) Arc<Pressure>);

impl Algorithm for SchedulerGate {
    type State = ();

    const COMMIT: Commit = Commit::Never;

    fn check(&self, (): &mut (), claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let tolerated = self.0.tolerated_delay.load(Relaxed);
        if tolerated == NONE {
            return Ok(0);
        }
        // From all at the tolerated delay to none at one and a half times it.
        let work_ahead =
            self.0.admitted.load(Relaxed).saturating_mul(self.0.time_for_each.load(Relaxed));
        let lateness = self.0.probe_age(claim.now).max(work_ahead) as f64
            / (tolerated as f64 * claim.priority.patience());
        if self.0.admits(3.0 - 2.0 * lateness) {
            self.0.admitted.fetch_add(1, Relaxed);
            return Ok(0);
        }
        self.0.shed.fetch_add(1, Relaxed);
        Err(SHED)
    }
}

#[derive(Clone)]
pub(crate) struct CpuGate(pub(crate) Arc<Pressure>);

impl Algorithm for CpuGate {
    type State = ();

    const COMMIT: Commit = Commit::Never;

    fn check(&self, (): &mut (), claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let share = f64::from_bits(self.0.admitted_share.load(Relaxed));
        let passes = share >= 1.0
            || self.0.admits(share.powf(claim.priority.patience().powi(-2)))
            || self.0.free_pass.swap(false, Relaxed);
        if passes { Ok(0) } else { Err(SHED) }
    }
}
