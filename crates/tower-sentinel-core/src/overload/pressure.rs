//! The signals of overload: where probes report them, and the gates read them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::cpu::CpuGate;
use super::downstream::Downstream;
use super::scheduler::Runtimes;
use crate::rule::Overload;
use crate::stats::OverloadStats;
use crate::store::Factory;
use crate::sync::Mutex;
use crate::timeline::Timeline;

/// Where probes report what they see.
pub struct Pressure {
    timeline: Arc<Timeline>,
    runtimes: Arc<Runtimes>,
    pub(crate) downstream: Arc<Downstream>,
    pub(crate) cpu: CpuGate,
    load_is_high: AtomicBool,
    /// What requests never read.
    slow: Mutex<(Overload, OverloadStats)>,
}

opaque_debug!(Pressure);

impl Pressure {
    pub(crate) fn new(timeline: Arc<Timeline>) -> Self {
        let (runtimes, downstream, cpu, load_is_high, slow) = Default::default();
        Self { timeline, runtimes, downstream, cpu, load_is_high, slow }
    }

    pub(crate) fn configure(&self, settings: &Overload) {
        let mut slow = self.slow.lock();
        if slow.0 != *settings {
            *slow = (settings.clone(), OverloadStats::default());
        }
    }

    pub(crate) fn scheduler_gate(&self) -> Factory {
        self.runtimes.gate()
    }

    /// Whether the scheduler's delay is wanted, and whether CPU and load are.
    pub fn wanted(&self) -> (bool, bool) {
        let settings = &self.slow.lock().0;
        (settings.adaptive == Some(true), settings.max_cpu.is_some() || settings.max_load.is_some())
    }

    /// Call this every 5 ms or so with the [runtimes](crate::Call::runtime) that serve requests.
    /// Any other is forgotten. Send a task through the queues of each one that it returns, from
    /// outside, and call [`probe_ran`](Self::probe_ran) when that is through.
    pub fn tick(&self, runtimes: &[u64]) -> Vec<u64> {
        let (ready, delay) = self.runtimes.tick(runtimes, self.timeline.now());
        self.slow.lock().1.scheduler_delay = delay.map(Duration::from_nanos);
        ready
    }

    /// The probe has run, or was dropped.
    pub fn probe_ran(&self, runtime: u64) {
        self.runtimes.probe_ran(runtime, self.timeline.now());
    }

    /// Call this about four times a second with the share of the CPU quota used since the last
    /// call, and the load average. `None` opens the gate.
    pub fn report_host(&self, cpu: Option<f64>, load: Option<f64>) {
        let (settings, readings) = &mut *self.slow.lock();
        self.cpu.correct(cpu.zip(settings.max_cpu));
        let is_high = load.zip(settings.max_load).is_some_and(|(load, max)| load > max);
        self.load_is_high.store(is_high, Relaxed);
        (readings.cpu, readings.load) = (cpu, load);
    }

    pub(crate) fn report(&self) -> OverloadStats {
        let (is_adaptive, _) = self.wanted();
        OverloadStats {
            scheduler_limit: self
                .runtimes
                .tolerated()
                .filter(|_| is_adaptive)
                .map(Duration::from_nanos),
            downstream: self.downstream.report().filter(|_| is_adaptive),
            ..self.slow.lock().1.clone()
        }
    }

    pub(super) fn load_is_high(&self) -> bool {
        self.load_is_high.load(Relaxed)
    }
}
