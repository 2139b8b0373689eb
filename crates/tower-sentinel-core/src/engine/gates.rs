//! The options of `[overload]`, as rules on every inbound request.

use std::sync::Arc;

use super::active::{ActiveRule, Blueprint, Common, Stage};

use crate::overload::{CpuGate, Downstream, SchedulerGate, System};
use crate::refusal::Label;
use crate::rule::Overload;
use crate::strategy::concurrency::Concurrency;
use crate::strategy::stocked_window::StockedWindow;
use crate::strategy::warm_up::Ramp;
use crate::strategy::window::{BUCKETS, Window};
use crate::strategy::{Limiter, Limits, Single, Strategy};

const DOWNSTREAM: &str = "overload: downstream";

fn single<S: Strategy>(strategy: S) -> Blueprint {
    let limits = Limits::new(strategy);
    Box::new(move |store| Single::boxed(&limits, store))
}

fn stateless(gate: impl Limiter + Clone + 'static) -> Blueprint {
    Box::new(move |_| Box::new(gate.clone()))
}

pub(super) fn build(
    settings: &Overload,
    first_place: usize,
    old: &[Arc<ActiveRule>],
    common: &Common,
) -> Vec<Arc<ActiveRule>> {
    let pressure = || Arc::clone(&common.pressure);
    let adaptive = || (settings.adaptive == Some(true)).then(pressure);
    let window = |rate| {
        let limits = Limits::new(Window::new(rate, BUCKETS, Ramp::FLAT));
        Box::new(move |store: &mut _| StockedWindow::boxed(&limits, store)) as Blueprint
    };
    let gates = [
        ("overload: scheduler", Stage::Judge, adaptive().map(SchedulerGate).map(stateless)),
        (DOWNSTREAM, Stage::Permit, adaptive().map(Downstream).map(single)),
        ("overload: max_rate", Stage::Rate, settings.max_rate.map(window)),
        (
            "overload: max_in_flight",
            Stage::Permit,
            settings.max_in_flight.map(|max| single(Concurrency { limit: max.into() })),
        ),
        (
            "overload: max_latency",
            Stage::Permit,
            settings.max_latency.map(|max| single(System::MaxLatency(max.0))),
        ),
        (
            "overload: max_cpu",
            Stage::Judge,
            settings.max_cpu.map(|_| stateless(CpuGate(pressure()))),
        ),
        (
            "overload: max_load",
            Stage::Permit,
            settings.max_load.map(|_| single(System::MaxLoad(pressure()))),
        ),
    ];
    let wanted =
        gates.into_iter().filter_map(|(id, stage, blueprint)| Some((id, stage, blueprint?)));
    let build = |(offset, (id, stage, blueprint)): (usize, (&str, Stage, Blueprint))| {
        Arc::new(ActiveRule {
            place: first_place + offset,
            label: Label { id: id.into(), status: None, message: None },
            spec: None,
            stage,
            shadow: false,
            per_route: id == DOWNSTREAM,
            heater: None,
            lists: None,
            blueprint,
            state: old
                .iter()
                .find(|gate| &*gate.label.id == id)
                .map(|gate| Arc::clone(&gate.state))
                .unwrap_or_default(),
        })
    };
    wanted.enumerate().map(build).collect()
}
