//! `SystemRule`.

use std::time::Duration;

use tower_sentinel_core::rule::Overload;

use super::flow;
use super::record::Record;
use crate::rules::error::RulesError;

fn lower<T: PartialOrd>(limit: &mut Option<T>, new: Option<T>) {
    if new.is_some() && (limit.is_none() || new < *limit) {
        *limit = new;
    }
}

/// Each limit is the lowest that any rule, or an `[overload]` section, sets.
pub(super) fn merge<'a>(
    records: impl Iterator<Item = &'a Record<'a>>,
    section: &mut Option<Overload>,
) -> Result<(), RulesError> {
    for record in records {
        let read = |name| Ok::<_, RulesError>(record.number(name)?.filter(|limit| *limit >= 0.0));
        let (qps, threads, latency) = (read("qps")?, read("maxThread")?, read("avgRt")?);
        let (load, mut cpu) = (read("highestSystemLoad")?, read("highestCpuUsage")?);
        if cpu.take_if(|share| *share > 1.0).is_some() {
            record.note("`highestCpuUsage` is ignored, as in Java: it is a share from 0 to 1");
        }
        if [qps, threads, latency, load, cpu].iter().all(Option::is_none) {
            record.note("this system rule sets no limit");
            continue;
        }
        if threads.is_some() {
            record.note("`max_in_flight` is one more than `maxThread`, since Java does not count the newcomer");
        }
        if cpu.is_some() {
            record.note("CPU is relative to the container's quota, and sheds gradually; Java refuses everything");
        }
        let overload = section.get_or_insert_default();
        let stricter = |qps: &f64| {
            overload.max_rate.is_none_or(|rate| *qps < rate.count() / rate.period().as_secs_f64())
        };
        if let Some(qps) = qps.filter(stricter) {
            overload.max_rate = Some(flow::rate(record, qps.floor(), Duration::from_secs(1)));
        }
        lower(
            &mut overload.max_in_flight,
            threads.map(|threads| (threads as u32).saturating_add(1)),
        );
        lower(
            &mut overload.max_latency,
            latency.map(|latency| {
                Duration::from_millis((latency as u32).into())
                    .min(Duration::from_secs(86_400))
                    .into()
            }),
        );
        lower(&mut overload.max_load, load);
        lower(&mut overload.max_cpu, cpu);
    }
    Ok(())
}
