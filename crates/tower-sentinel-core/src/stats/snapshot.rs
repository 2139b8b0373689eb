//! One node's statistics as it shares them, and the sum of many.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::counters::{Counts, Histogram};
use super::registry::SHARED_NAME;
use super::report::{
    ClusterStats, FleetStats, KeyStats, OverloadStats, ReloadStats, ResourceStats, RuleStats,
    Second, Stats,
};

/// Of each rule's lists.
const LISTED: usize = 20;

/// A mean of times, with the number of calls that it is of.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mean {
    micros: u64,
    calls: u64,
}

impl Mean {
    fn new(time: Option<Duration>, counts: Counts) -> Self {
        let calls = (counts.succeeded + counts.failed).max(1);
        time.map_or_else(Self::default, |time| Self { micros: time.as_micros() as u64, calls })
    }

    fn plus(self, other: Self) -> Self {
        let calls = self.calls.saturating_add(other.calls);
        let sum = self.micros as f64 * self.calls as f64 + other.micros as f64 * other.calls as f64;
        Self { micros: (sum / calls.max(1) as f64).round() as u64, calls }
    }

    fn time(self) -> Option<Duration> {
        (self.calls > 0).then(|| Duration::from_micros(self.micros))
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Figures {
    total: Counts,
    window: Counts,
    last_second: Counts,
    in_flight: u64,
    latency: Mean,
    p50: Mean,
    p99_micros: Option<u64>,
}

impl Figures {
    fn of(resource: &ResourceStats) -> Self {
        let last = resource.last_second.as_ref();
        let last_second = last.map(|it| it.counts).unwrap_or_default();
        Self {
            total: resource.total,
            window: resource.window,
            last_second,
            in_flight: resource.in_flight,
            latency: Mean::new(resource.mean_latency, resource.window),
            p50: Mean::new(last.and_then(|it| it.p50), last_second),
            p99_micros: last.and_then(|it| it.p99).map(|time| time.as_micros() as u64),
        }
    }

    fn add(&mut self, other: &Self) {
        *self = Self {
            total: self.total.plus(other.total),
            window: self.window.plus(other.window),
            last_second: self.last_second.plus(other.last_second),
            in_flight: self.in_flight.saturating_add(other.in_flight),
            latency: self.latency.plus(other.latency),
            p50: self.p50.plus(other.p50),
            p99_micros: self.p99_micros.max(other.p99_micros),
        };
    }

    fn report(&self, name: &str, second: u64) -> ResourceStats {
        let (p50, p99) = (self.p50.time(), self.p99_micros.map(Duration::from_micros));
        let last = Second {
            at: second.saturating_sub(1),
            counts: self.last_second,
            p50,
            p99,
            slowest: None,
        };
        ResourceStats {
            name: name.into(),
            total: self.total,
            window: self.window,
            mean_latency: self.latency.time(),
            last_second: (last.counts != Counts::default()).then_some(last),
            in_flight: self.in_flight,
            latency: Histogram::default(),
        }
    }
}

/// For a format that names no fields, so any change to it or its parts makes a new format.
#[derive(Serialize, Deserialize)]
pub struct Snapshot<'a> {
    second: u64,
    #[serde(borrow)]
    resources: Vec<(&'a str, Figures)>,
    rules: Vec<RuleStats>,
    reloads: ReloadStats,
    overload: OverloadStats,
    cluster: Option<ClusterStats>,
    fleet: Option<FleetStats>,
}

impl std::fmt::Debug for Snapshot<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl<'a> Snapshot<'a> {
    /// With the `most` busiest resources and the rest as one, and the `most` rules that refuse most.
    pub fn new(stats: &'a Stats, most: usize) -> Self {
        let mut resources: Vec<_> =
            stats.resources.iter().map(|it| (&*it.name, Figures::of(it))).collect();
        if resources.len() > most {
            let calls = |counts: Counts| counts.passed + counts.refused;
            resources.sort_by_key(|(_, it)| Reverse((calls(it.last_second), calls(it.total))));
            let mut rest = Figures::default();
            resources.drain(most..).for_each(|(_, figures)| rest.add(&figures));
            resources.push((SHARED_NAME, rest));
        }
        let mut rules: Vec<&RuleStats> = stats.rules.iter().collect();
        if rules.len() > most {
            rules.sort_by_key(|rule| Reverse((rule.refused + rule.shadow_refused, rule.matched)));
        }
        let mut rules: Vec<RuleStats> = rules.into_iter().take(most).cloned().collect();
        rules.iter_mut().for_each(|rule| rule.banned.truncate(LISTED));
        // An error in the node's own file might quote its `[cluster]`.
        let error = stats.reloads.error.as_ref().map(|_| "the node's log has the error".to_owned());
        Self {
            second: stats.second,
            resources,
            rules,
            reloads: ReloadStats { error, ..stats.reloads.clone() },
            overload: stats.overload.clone(),
            cluster: stats.cluster.clone(),
            fleet: stats.fleet.clone(),
        }
    }

    /// Counts are added, a state is the worst node's, and the seconds are the first node's.
    pub fn sum(snapshots: impl IntoIterator<Item = Self>) -> Option<Stats> {
        let (mut resources, mut places) =
            (HashMap::<&str, Figures>::default(), HashMap::<Arc<str>, usize>::default());
        let mut sum: Option<Stats> = None;
        for Self { second, resources: own, rules, reloads, overload, cluster, fleet } in snapshots {
            own.iter().for_each(|(name, figures)| resources.entry(name).or_default().add(figures));
            let (nothing, no_rules) = Default::default();
            let one = Stats {
                second,
                resources: nothing,
                rules: no_rules,
                reloads,
                overload,
                cluster,
                fleet,
            };
            let all = match &mut sum {
                Some(all) => add_node(all, one),
                None => sum.insert(one),
            };
            for rule in rules {
                match places.get(&rule.id) {
                    Some(place) => add_rule(&mut all.rules[*place], rule),
                    None => {
                        places.insert(Arc::clone(&rule.id), all.rules.len());
                        all.rules.push(rule);
                    }
                }
            }
        }
        let mut sum = sum?;
        sum.resources =
            resources.iter().map(|(name, figures)| figures.report(name, sum.second)).collect();
        sum.resources.sort_by(|one, other| one.name.cmp(&other.name));
        Some(sum)
    }
}

fn add<const N: usize>(counts: [(&mut u64, u64); N]) {
    counts.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

fn add_node(all: &mut Stats, node: Stats) -> &mut Stats {
    let Stats { reloads, overload, cluster, fleet, .. } = all;
    add([(&mut reloads.applied, node.reloads.applied), (&mut reloads.failed, node.reloads.failed)]);
    reloads.error = reloads.error.take().or(node.reloads.error);
    let larger =
        |one: Option<f64>, other: Option<f64>| one.into_iter().chain(other).reduce(f64::max);
    *overload = OverloadStats {
        scheduler_delay: overload.scheduler_delay.max(node.overload.scheduler_delay),
        scheduler_limit: overload.scheduler_limit.max(node.overload.scheduler_limit),
        downstream: overload.downstream.take().or(node.overload.downstream),
        cpu: larger(overload.cpu, node.overload.cpu),
        load: larger(overload.load, node.overload.load),
    };
    match (cluster.as_mut(), node.cluster) {
        (Some(sum), Some(own)) => {
            add([
                (&mut sum.fetches, own.fetches),
                (&mut sum.outages, own.outages),
                (&mut sum.unanswered, own.unanswered),
                (&mut sum.backlogged, own.backlogged),
                (&mut sum.rejections, own.rejections),
            ]);
            (sum.connected, sum.nodes) = (sum.connected && own.connected, sum.nodes.max(own.nodes));
            (sum.error, sum.problem) =
                (sum.error.take().or(own.error), sum.problem.take().or(own.problem));
        }
        (None, own) => *cluster = own,
        (Some(_), None) => {}
    }
    *fleet = None;
    all
}

fn add_rule(sum: &mut RuleStats, own: RuleStats) {
    add([
        (&mut sum.refused, own.refused),
        (&mut sum.shadow_refused, own.shadow_refused),
        (&mut sum.waiting, own.waiting),
        (&mut sum.missing_key, own.missing_key),
        (&mut sum.unknown_plan, own.unknown_plan),
        (&mut sum.unsettled, own.unsettled),
        (&mut sum.bans, own.bans),
    ]);
    sum.keys = sum.keys.saturating_add(own.keys);
    sum.matched |= own.matched;
    sum.shedding |= own.shedding;
    sum.missing_address |= own.missing_address;
    sum.untrusted_proxy |= own.untrusted_proxy;
    sum.breaker = sum.breaker.max(own.breaker);
    sum.warmth = sum.warmth.into_iter().chain(own.warmth).reduce(f64::min);
    sum.evidence = sum.evidence.take().or(own.evidence);
    for ban in own.banned {
        if sum.banned.len() < 5 * LISTED && sum.banned.iter().all(|known| known.key != ban.key) {
            sum.banned.push(ban);
        }
    }
    add_keys(&mut sum.top_keys, own.top_keys);
    add_keys(&mut sum.top_resources, own.top_resources);
}

fn add_keys(sum: &mut Vec<KeyStats>, own: Vec<KeyStats>) {
    for key in own {
        match sum.iter_mut().find(|known| known.key == key.key) {
            Some(known) => known.refused = known.refused.saturating_add(key.refused),
            None => sum.push(key),
        }
    }
    sum.sort_by_key(|key| Reverse(key.refused));
    sum.truncate(LISTED);
}
