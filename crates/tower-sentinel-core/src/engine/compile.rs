//! Turns a rule set into what requests run on, carrying state over from the last one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::active::{ActiveRule, MAX_KEYS, RuleState};
use super::common::Common;
use super::gates;
use super::plans::Plans;
use crate::event::Event;
use crate::matching::Index;
use crate::refusal::Label;
use crate::rule::{Cluster, Http, Key, PathPattern, RedisUrls, RuleSet, Scope, ValidRule};
use crate::stats::Shape;
use crate::store::cluster::{ClusterRule, Connector, Link, LinkEvents, Status};
use crate::store::{Factory, Options};
use crate::time::{SECOND, Timestamp};

pub(super) struct Compiled {
    pub(super) set: Arc<RuleSet>,
    pub(super) index: Index,
    /// The file's rules in order, then the gates.
    pub(super) rules: Vec<Arc<ActiveRule>>,
    /// The places of those with a key table.
    pub(super) keyed: Vec<usize>,
    pub(super) shape: Shape,
    pub(super) http: Arc<Http>,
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
        let events = LinkEvents { status: Arc::clone(&status), on_change };
        let link = connector?(&settings.0, &settings.1, events);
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
            let state = state.unwrap_or_default();
            rules.push(Arc::new(activate(spec, place, state, &set, connection.as_ref(), common)));
        }
        let old_gates = old.map_or(&[][..], Self::gates);
        rules.extend(gates::build(&set.overload, set.rules.len(), old_gates, common));

        common.pressure.configure(&set.overload);
        let memory = set.rules.iter().map(|rule| rule.profile.memory).max().unwrap_or(0);
        common.timeline.set_horizon(memory.max(set.stats.length()).max(SECOND));
        let has_table =
            |place: &usize| set.rules[*place].key.is_some() && !rules[*place].per_resource;
        Self {
            index: Index::new(&set, reserved),
            keyed: (0..set.rules.len()).filter(has_table).collect(),
            shape: Shape::new(&set.stats),
            http: Arc::new(set.http.clone()),
            rules,
            connection,
            set,
        }
    }

    /// Tells what these rules have left unfinished of the `new` ones: calls that wait, and gates
    /// that are shedding.
    pub(super) fn hand_over(&self, new: &Self, common: &Common) {
        let (now, state_of) = (common.timeline.now(), |rule: &ActiveRule| Arc::as_ptr(&rule.state));
        let heirs: HashMap<_, _> = new.rules.iter().map(|rule| (state_of(rule), rule)).collect();
        for rule in &self.rules {
            let heir = heirs.get(&state_of(rule)).copied();
            if rule.state.waiting.load(Relaxed) > 0 {
                heir.unwrap_or(rule).reload(heir.is_some(), &common.fingerprints, now);
            }
            if rule.gate.is_some() && heir.is_none() {
                gates::end_spell(rule, common, Timestamp::NEVER, now);
            }
        }
    }

    pub(super) fn gates(&self) -> &[Arc<ActiveRule>] {
        &self.rules[self.set.rules.len()..]
    }
}

/// Pairs each rule with its predecessor's state. Among look-alikes, unchanged rules choose first.
fn inherit(set: &RuleSet, old: Option<&Compiled>) -> Vec<Option<Arc<RuleState>>> {
    let mut states: Vec<Option<Arc<RuleState>>> = vec![None; set.rules.len()];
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
    // A ban is the key's, whatever the strategy.
    for (rule, state) in set.rules.iter().zip(&mut states).filter(|(_, state)| state.is_none()) {
        let mut family = families.get(&*rule.family).into_iter().flatten();
        let same_key = family.find(|place| old.set.rules[**place].key == rule.key);
        if let Some(bans) = same_key.and_then(|place| old.rules[*place].state.bans.get()) {
            state.insert(Arc::default()).bans.get_or_init(|| Arc::clone(bans));
        }
    }
    states
}

fn activate(
    spec: &Arc<ValidRule>,
    place: usize,
    state: Arc<RuleState>,
    set: &RuleSet,
    connection: Option<&Connection>,
    common: &Arc<Common>,
) -> ActiveRule {
    let per_resource = spec.key_parts() == [Key::Route] && !spec.is_cluster();
    let fingerprint = |text| common.fingerprints.of_written(spec, text);
    let overrides: Vec<_> =
        spec.overridden.iter().map(|(text, it)| (fingerprint(text), it)).collect();
    let overridden = overrides.iter().map(|(key, _)| *key);
    let (plans, planned) = Plans::new(spec, &mut state.plan_numbers.lock(), overridden).unzip();
    if spec.ban.is_some() {
        state.bans.get_or_init(Arc::default);
    }
    let share = |connection: &Connection| ClusterRule {
        id: Arc::clone(&spec.id),
        link: Arc::clone(&connection.link),
        status: Arc::clone(&connection.status),
        timeline: Arc::clone(&common.timeline),
        on_outage: spec.on_outage.or(set.cluster.on_outage).unwrap_or_default(),
        per_node: spec.cluster == Some(Scope::PerNode),
    };
    let (listeners, id) = (Arc::clone(common), Arc::clone(&spec.id));
    let options = Options {
        max_keys: (spec.key.is_some() && !per_resource)
            .then(|| spec.max_keys.unwrap_or(MAX_KEYS) as usize),
        is_keyed: spec.key.is_some(),
        is_shadow: spec.is_shadow(),
        overrides,
        plans: planned.unwrap_or_default(),
        reserves: spec.reserves(),
        wall: Arc::clone(&common.wall),
        notify: Some(Arc::new(move |state| listeners.emit(&Event::Breaker { rule: &id, state }))),
        cluster: connection.filter(|_| spec.is_cluster()).map(share).map(Arc::new),
    };
    let (id, message) = (Arc::clone(&spec.id), spec.message.clone());
    let public_name = spec
        .name
        .as_ref()
        .map_or_else(|| format!("rule-{}", place + 1).into(), |_| Arc::clone(&id));
    ActiveRule {
        place,
        label: Arc::new(Label { id, public_name, status: spec.status, message }),
        spec: Some(Arc::clone(spec)),
        gate: None,
        per_resource,
        plans,
        factory: Factory::new(&spec.strategy, &options),
        state,
    }
}
