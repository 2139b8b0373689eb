//! The options of `[overload]`, as rules on every inbound request.

use std::sync::Arc;

use super::active::ActiveRule;
use super::common::Common;
use crate::overload::{CpuGate, Downstream, SchedulerGate, System};
use crate::refusal::Label;
use crate::rule::{Concurrency, Overload, Strategy, Window};
use crate::store::{Factory, Options};

pub(super) fn build(
    settings: &Overload,
    first_place: usize,
    old: &[Arc<ActiveRule>],
    common: &Common,
) -> Vec<Arc<ActiveRule>> {
    let pressure = || Arc::clone(&common.pressure);
    let adaptive = || (settings.adaptive == Some(true)).then(pressure);
    let plain = |strategy| Factory::new(&strategy, &Options::default());
    let Overload { max_rate, max_in_flight, max_latency, max_cpu, max_load, .. } = *settings;
    let gates = [
        ("scheduler", adaptive().map(SchedulerGate).map(Factory::stateless)),
        ("downstream", adaptive().map(Downstream).map(Factory::single)),
        ("max_rate", max_rate.map(Window::new).map(Strategy::Window).map(plain)),
        (
            "max_in_flight",
            max_in_flight.map(Concurrency::new).map(Strategy::Concurrency).map(plain),
        ),
        ("max_latency", max_latency.map(|max| Factory::single(System::MaxLatency(max.0)))),
        ("max_cpu", max_cpu.map(|_| Factory::stateless(CpuGate(pressure())))),
        ("max_load", max_load.map(|_| Factory::single(System::MaxLoad(pressure())))),
    ];
    let wanted = gates.into_iter().filter_map(|(name, factory)| Some((name, factory?)));
    let build = |((name, factory), place): ((&str, Factory), usize)| {
        let id: Arc<str> = format!("overload: {name}").into();
        let before = old.iter().find(|gate| gate.label.id == id);
        Arc::new(ActiveRule {
            place,
            label: Arc::new(Label { id, status: None, message: None }),
            spec: None,
            per_resource: name == "downstream",
            factory,
            state: before.map(|gate| Arc::clone(&gate.state)).unwrap_or_default(),
        })
    };
    wanted.zip(first_place..).map(build).collect()
}
