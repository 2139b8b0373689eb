//! Turns a rule set into what requests run on, carrying state over from the last one.

use std::sync::Arc;

use foldhash::HashMap;

use super::active::{ActiveRule, Blueprint, Common, RuleState, Stage};
use super::gates;
use crate::cluster::{Connector, Divisible, Link, LinkEvents, Shared, Status};
use crate::event::Event;
use crate::matching::Index;
use crate::refusal::Label;
use crate::rule::{self, Cluster, Key, PathPattern, RedisUrls, RuleSet, Scope, ValidRule};
use crate::stats::Shape;
use crate::strategy::access::{Forbid, Lists};
use crate::strategy::breaker::Breaker;
use crate::strategy::bucket::Bucket;
use crate::strategy::concurrency::Concurrency;
use crate::strategy::queue::Queue;
use crate::strategy::stocked_window::StockedWindow;
use crate::strategy::warm_up::{Heater, Ramp};
use crate::strategy::window::{BUCKETS, KEYED_BUCKETS, Window};
use crate::strategy::{AnyStore, Keyed, Limiter, Limits, Single, Strategy};
use crate::time::SECOND;

const MAX_KEYS: u32 = 1_000_000;
const MAX_RESOURCES: usize = 10_000;

pub(super) struct Compiled {
    pub(super) set: Arc<RuleSet>,
    pub(super) index: Index,
    /// The file's rules in order, then the gates.
    pub(super) rules: Vec<Arc<ActiveRule>>,
    /// The places of those with a key table.
    pub(super) keyed: Vec<usize>,
    pub(super) shape: Shape,
    pub(super) max_resources: usize,
    pub(super) connection: Option<Connection>,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) link: Arc<dyn Link>,
    pub(super) status: Arc<Status>,
    settings: (RedisUrls, Cluster),
}

impl Connection {
    /// Keeps the one there is, unless its settings have changed.
    pub(super) fn for_rules(
        set: &RuleSet,
        existing: Option<&Self>,
        connector: Option<Connector>,
        common: &Arc<Common>,
    ) -> Option<Self> {
        let mut settings = (set.redis.clone()?, set.cluster.clone());
        settings.1.on_outage = None;
        if let Some(same) = existing.filter(|existing| existing.settings == settings) {
            return Some(same.clone());
        }
        let (status, common) =
            (Arc::new(Status::new(set.cluster.nodes.unwrap_or(1))), Arc::clone(common));
        let on_change = Box::new(move |error: Option<&str>| common.emit(&Event::Cluster { error }));
        let link = connector?(
            &settings.0,
            &settings.1,
            LinkEvents { status: Arc::clone(&status), on_change },
        );
        Some(Self { link, status, settings })
    }
}

impl Compiled {
    pub(super) fn new(
        set: Arc<RuleSet>,
        reserved: &[PathPattern],
        old: Option<&Self>,
        connection: Option<Connection>,
        common: &Arc<Common>,
    ) -> Self {
        let states = inherit(&set, old);
        let mut rules = Vec::with_capacity(set.rules.len());
        for (place, (spec, state)) in set.rules.iter().zip(states).enumerate() {
            let builder = Builder { spec, set: &set, connection: connection.as_ref(), common };
            rules.push(Arc::new(builder.build(place, state.unwrap_or_default())));
        }
        let old_gates = old.map_or(&[][..], Self::gates);
        rules.extend(gates::build(&set.overload, set.rules.len(), old_gates, common));

        common.pressure.configure(&set.overload);
        let memory = set.rules.iter().map(|rule| rule.strategy.memory()).max().unwrap_or(0);
        common.timeline.set_horizon(memory.max(set.stats.length()).max(SECOND));
        let has_table = |place: &usize| set.rules[*place].key.is_some() && !rules[*place].per_route;
        Self {
            index: Index::new(&set, reserved),
            keyed: (0..set.rules.len()).filter(has_table).collect(),
            shape: Shape::new(&set.stats),
            max_resources: set
                .stats
                .max_resources
                .map_or(MAX_RESOURCES + set.rules.len(), |max| max as usize),
            rules,
            connection,
            set,
        }
    }

    pub(super) fn gates(&self) -> &[Arc<ActiveRule>] {
        &self.rules[self.set.rules.len()..]
    }
}

/// Pairs each rule with its predecessor's state. Among look-alikes, unchanged rules choose first.
fn inherit(set: &RuleSet, old: Option<&Compiled>) -> Vec<Option<Arc<RuleState>>> {
    let mut states = vec![None; set.rules.len()];
    let Some(old) = old else { return states };
    let mut families: HashMap<&str, Vec<usize>> = HashMap::default();
    for (place, rule) in old.set.rules.iter().enumerate().rev() {
        families.entry(&rule.family).or_default().push(place);
    }
    // State of another shape is of no use, and threads on the old rules would fight over it.
    fn fits(old: &ValidRule, new: &ValidRule) -> bool {
        old.key == new.key
            && old.strategy.name() == new.strategy.name()
            && old.is_cluster() == new.is_cluster()
    }
    let likenesses: [fn(&ValidRule, &ValidRule) -> bool; 3] = [
        |old, new| old.written == new.written,
        |old, new| fits(old, new) && old.id == new.id && old.is_shadow() == new.is_shadow(),
        fits,
    ];
    for is_alike in likenesses {
        for (rule, state) in set.rules.iter().zip(&mut states).filter(|(_, state)| state.is_none())
        {
            let Some(family) = families.get_mut(&*rule.family) else { continue };
            if let Some(at) =
                family.iter().rposition(|&place| is_alike(&old.set.rules[place], rule))
            {
                *state = Some(Arc::clone(&old.rules[family.remove(at)].state));
            }
        }
    }
    states
}

struct Builder<'a> {
    spec: &'a Arc<ValidRule>,
    set: &'a RuleSet,
    connection: Option<&'a Connection>,
    common: &'a Arc<Common>,
}

type Make<S> = fn(&Limits<S>, &mut AnyStore) -> Box<dyn Limiter>;

impl Builder<'_> {
    fn build(&self, place: usize, state: Arc<RuleState>) -> ActiveRule {
        use rule::Strategy as Written;
        let spec = self.spec;
        let ramp = Ramp { cold: spec.strategy.cold_share() };
        let buckets = if self.has_table() { KEYED_BUCKETS } else { BUCKETS };
        // An override has the same strategy as its rule, so it is read the same way.
        macro_rules! limits {
            ($variant:ident, $written:ident => $limits:expr) => {
                self.limits($limits, |other| {
                    if let Written::$variant($written) = other { Some($limits) } else { None }
                })
            };
        }
        let (stage, blueprint) = match &spec.strategy {
            Written::Window(it) => {
                let limits = limits!(Window, it => Window::new(it.rate, it.buckets.unwrap_or(buckets), ramp));
                (Stage::Rate, self.shareable(limits, StockedWindow::boxed))
            }
            Written::Bucket(it) => (
                Stage::Rate,
                self.shareable(
                    limits!(Bucket, it => Bucket::new(it.rate, it.capacity(), ramp)),
                    Single::boxed,
                ),
            ),
            Written::Queue(it) => (
                Stage::Queue,
                self.shareable(limits!(Queue, it => Queue::new(it, ramp)), Single::boxed),
            ),
            Written::Concurrency(it) => (
                Stage::Permit,
                self.local(
                    limits!(Concurrency, it => Concurrency { limit: it.limit.into() }),
                    Single::boxed,
                ),
            ),
            Written::Breaker(it) => {
                let (common, rule) = (Arc::clone(self.common), Arc::clone(&spec.id));
                let notify =
                    Arc::new(move |state| common.emit(&Event::Breaker { rule: &rule, state }));
                let limits =
                    Limits { notify: Some(notify), ..limits!(Breaker, it => Breaker::new(it)) };
                (Stage::Breaker, self.local(limits, Single::boxed))
            }
            Written::Access(_) => (
                Stage::Judge,
                Box::new(|_: &mut AnyStore| Box::new(Forbid) as Box<dyn Limiter>) as Blueprint,
            ),
        };
        ActiveRule {
            place,
            label: Label {
                id: Arc::clone(&spec.id),
                status: spec.status,
                message: spec.message.clone(),
            },
            spec: Some(Arc::clone(spec)),
            stage,
            shadow: spec.is_shadow(),
            per_route: spec.key.is_some() && !self.has_table(),
            heater: spec
                .strategy
                .pace()
                .and_then(|(rate, warm_up)| Some(Heater::new(rate, warm_up?, ramp))),
            lists: spec.access.as_ref().map(|access| Box::new(Lists::new(access))),
            blueprint,
            state,
        }
    }

    fn has_table(&self) -> bool {
        self.spec.key.is_some() && (self.spec.key_parts() != [Key::Route] || self.spec.is_cluster())
    }

    fn limits<S>(&self, usual: S, read: impl Fn(&rule::Strategy) -> Option<S>) -> Limits<S> {
        let overrides = self.spec.overridden.iter().filter_map(|(text, strategy)| {
            Some((
                self.common.fingerprints.of_written(self.spec.key_parts(), text),
                read(strategy)?,
            ))
        });
        Limits {
            overrides: (!self.spec.overridden.is_empty()).then(|| Arc::new(overrides.collect())),
            max_keys: self.spec.max_keys.unwrap_or(MAX_KEYS) as usize,
            ..Limits::new(usual)
        }
    }

    fn local<S: Strategy>(&self, limits: Limits<S>, single: Make<S>) -> Blueprint {
        let make: Make<S> = if self.has_table() { Keyed::boxed } else { single };
        Box::new(move |store: &mut AnyStore| make(&limits, store))
    }

    fn shareable<S: Divisible>(&self, limits: Limits<S>, single: Make<S>) -> Blueprint {
        let Some(connection) = self.connection.filter(|_| self.spec.is_cluster()) else {
            return self.local(limits, single);
        };
        let shared = Arc::new(Shared {
            rule: Arc::clone(&self.spec.id),
            link: Arc::clone(&connection.link),
            status: Arc::clone(&connection.status),
            timeline: self.common.timeline.clone(),
            on_outage: self.spec.on_outage.or(self.set.cluster.on_outage).unwrap_or_default(),
            per_node: self.spec.cluster == Some(Scope::PerNode),
        });
        Box::new(move |store| shared.limiter(&limits, store))
    }
}
