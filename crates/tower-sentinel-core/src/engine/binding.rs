//! The rules of one resource, worked out once for each thread and not for each request.

use std::sync::{Arc, OnceLock};

use super::active::{ActiveRule, Common, Stage, raise};
use super::compile::Compiled;
use super::keys::KeyReader;
use crate::call::{Direction, Target};
use crate::clock::Timeline;
use crate::matching::Mark;
use crate::priority::Priority;
use crate::refusal::Label;

use crate::rule::{Http, Key, Method, PathPattern, ValidRule};
use crate::stats::{Resource, SHARED_NAME, Shard};
use crate::strategy::{Interest, Limiter, Till};

use crate::time::Timestamp;

/// What a rule does with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Checks and counts it.
    Limit,
    /// Only checks it.
    Check,
    /// Only counts it.
    Count,
}

pub(super) struct Slot {
    pub(super) limiter: Box<dyn Limiter>,
    pub(super) key: KeySource,
    pub(super) role: Role,
    /// Copied from the rule, to spare each call the way there.
    pub(super) stage: Stage,
    pub(super) shadow: bool,
    pub(super) is_cluster: bool,
    /// It applies to all calls alike, and needs only their key and cost.
    pub(super) is_simple: bool,
    /// The call is the rule's subject and also what it counts.
    pub(super) also_counted: bool,
    pub(super) rule: Arc<ActiveRule>,
    /// This thread's own copy, so that refusals do not share its count.
    pub(super) label: OnceLock<Arc<Label>>,
}

#[derive(Clone, Copy)]
pub(super) enum KeySource {
    Known(u64),
    Address,
    Parts,
}

/// How much work a decision takes.
pub(super) enum Plan {
    Excluded,
    /// No rule, or one window or bucket with no options, which can check and commit in one step.
    AtMostOneRate,
    General,
}

/// A rule's claim that an entry holds, or will once its wait ends.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub(super) slot: u32,
    pub(super) role: Role,
    pub(super) key: u64,
    pub(super) cost: u32,
    pub(super) ticket: Timestamp,
    pub(super) interest: Interest,
}

impl Hold {
    #[inline]
    pub(super) fn new(slot: usize, role: Role, key: u64, cost: u32, now: Timestamp) -> Self {
        Self { slot: slot as u32, role, key, cost, ticket: now, interest: Interest::Watching }
    }
}

/// Entries own the binding of the thread that admitted them, so its count is never contended.
#[repr(C, align(64))]
pub(super) struct Binding {
    pub(super) plan: Plan,
    pub(super) thread: u32,
    pub(super) priority: Priority,
    /// Neither gRPC nor an entrance.
    pub(super) is_plain: bool,
    pub(super) is_grpc: bool,
    pub(super) is_entrance: bool,
    /// A gRPC method that the server has not yet answered.
    pub(super) is_unnamed: bool,
    pub(super) shard: Arc<Shard>,
    /// Of the only rule, if it is a plain window.
    pub(super) till: Option<Till>,
    pub(super) slots: Box<[Slot]>,
    pub(super) timeline: Timeline,
    pub(super) common: Arc<Common>,
    pub(super) compiled: Arc<Compiled>,
    pub(super) resource: Arc<Resource>,
    pub(super) template: Option<PathPattern>,
    pub(super) host: Box<str>,
}

/// The name of the resource with this method, host and template.
pub(super) fn route_name(method: Method, host: &str, template: &str) -> String {
    if method == Method::OTHER {
        SHARED_NAME.to_owned()
    } else {
        format!("{method} {host}{template}")
    }
}

impl Binding {
    /// `matches` are the patterns that the call fits.
    pub(super) fn new(
        target: &Target<'_>,
        matches: &[u32],
        thread: u32,
        compiled: &Arc<Compiled>,
        common: &Arc<Common>,
    ) -> Self {
        let marks = || matches.iter().map(|&id| compiled.index.mark(id));
        let is_inbound = target.direction == Direction::Inbound;
        let left_out = !compiled.set.http.include.is_empty()
            && !marks().any(|mark| matches!(mark, Mark::Included));
        let is_excluded =
            is_inbound && (left_out || marks().any(|mark| matches!(mark, Mark::Excluded { .. })));
        let template = target
            .template
            .map(PathPattern::from_router)
            .or_else(|| best_template(marks(), compiled));
        let resource = if is_excluded {
            Arc::new(Resource::new(SHARED_NAME.into()))
        } else {
            common.registry.get_or_add(&name_of(target, template.as_ref()), compiled.max_resources)
        };
        let priority = marks().filter_map(|mark| {
            if let Mark::Shed(priority) = mark { Some(*priority) } else { None }
        });
        let priority = priority.max().unwrap_or(Priority::Normal);

        let mut roles: Vec<(usize, Role)> = marks()
            .filter_map(|mark| match *mark {
                Mark::Subject(place) if compiled.set.rules[place].counted.is_some() => {
                    Some((place, Role::Check))
                }
                Mark::Subject(place) => Some((place, Role::Limit)),
                Mark::Counted(place) => Some((place, Role::Count)),
                _ => None,
            })
            .chain(
                compiled
                    .gates()
                    .iter()
                    .filter(|_| is_inbound && priority != Priority::Never)
                    .map(|gate| (gate.place, Role::Limit)),
            )
            .filter(|_| !is_excluded)
            .collect();
        roles.sort_by_key(|&(place, role)| (place, role == Role::Count));
        let mut slots: Vec<Slot> = Vec::with_capacity(roles.len());
        for (place, role) in roles {
            match slots.last_mut().filter(|last| last.rule.place == place) {
                Some(same) => same.also_counted |= role != same.role,
                None => slots.push(Slot::new(&compiled.rules[place], role, &resource.name, common)),
            }
        }
        slots.sort_by_key(|slot| (slot.stage, slot.is_cluster));

        let is_entrance = is_inbound && marks().any(|mark| matches!(mark, Mark::Entrance));
        let plan = match &slots[..] {
            _ if is_excluded => Plan::Excluded,
            [] => Plan::AtMostOneRate,
            [only] if only.is_plain_rate() && compiled.set.http.ratelimit_headers != Some(true) => {
                Plan::AtMostOneRate
            }
            _ => Plan::General,
        };
        let till = match (&plan, &slots[..]) {
            (Plan::AtMostOneRate, [Slot { key: KeySource::Known(key), limiter, .. }]) => {
                limiter.till(thread, *key)
            }
            _ => None,
        };
        Self {
            plan,
            till,
            thread,
            priority,
            is_grpc: target.grpc,
            is_plain: !target.grpc && !is_entrance,
            is_entrance,
            is_unnamed: target.grpc
                && target.name.is_none()
                && template.as_ref().is_none_or(|known| known.params().next().is_some()),
            shard: resource.shard(thread as usize),
            slots: slots.into(),
            timeline: common.timeline.clone(),
            common: Arc::clone(common),
            compiled: Arc::clone(compiled),
            resource,
            template,
            host: target.host.into(),
        }
    }

    /// Reads the clock, and makes sure that what is counted next lands in the right bucket.
    #[inline(always)]
    pub(super) fn now(&self) -> Timestamp {
        let now = self.timeline.now();
        self.turn_to(now);
        now
    }

    #[inline(always)]
    pub(super) fn turn_to(&self, now: Timestamp) {
        if !self.shard.is_current(now) {
            self.turn(now);
        }
    }

    /// Housekeeping rides on the turn of a bucket, so an idle engine needs no thread.
    #[cold]
    fn turn(&self, now: Timestamp) {
        self.resource.turn(&self.shard, now, self.compiled.shape);
        self.common.tidy(&self.compiled, now);
    }

    pub(super) fn http(&self) -> &Http {
        &self.compiled.set.http
    }

    pub(super) fn key_reader<'a, C>(
        &'a self,
        rule: &'a ValidRule,
        call: &'a C,
    ) -> KeyReader<'a, C> {
        KeyReader {
            call,
            rule,
            http: self.http(),
            route: &self.resource.name,
            template: self.template.as_ref(),
        }
    }
}

impl Slot {
    fn new(rule: &Arc<ActiveRule>, role: Role, route: &str, common: &Common) -> Self {
        let key = match rule.spec.as_deref().map(|spec| (spec.key_parts(), &spec.key_filter)) {
            None | Some(([], _)) => KeySource::Known(0),
            Some((parts @ [Key::Route], None)) => {
                KeySource::Known(common.fingerprints.of_written(parts, route))
            }
            Some(([Key::Ip], None)) => KeySource::Address,
            Some(_) => KeySource::Parts,
        };
        let is_conditional =
            rule.spec.as_ref().is_some_and(|spec| spec.origin.is_some() || spec.entrance.is_some());
        if role != Role::Count && !is_conditional {
            raise(&rule.state.matched);
        }
        let role = if rule.stage == Stage::Judge { Role::Check } else { role };
        Self {
            limiter: rule.limiter(route),
            key,
            role,
            stage: rule.stage,
            shadow: rule.shadow,
            is_cluster: rule.is_cluster(),
            is_simple: !is_conditional
                && role == Role::Limit
                && rule.stage != Stage::Queue
                && rule.heater.is_none()
                && rule.spec.as_ref().is_none_or(|spec| spec.cost.is_none()),
            also_counted: false,
            rule: Arc::clone(rule),
            label: OnceLock::new(),
        }
    }

    fn is_plain_rate(&self) -> bool {
        self.is_simple && self.stage == Stage::Rate && !self.shadow && !self.is_cluster
    }
}

/// The most specific of `routes` and the rules' patterns; `routes` wins a tie.
fn best_template<'a>(
    marks: impl Iterator<Item = &'a Mark>,
    compiled: &'a Compiled,
) -> Option<PathPattern> {
    let candidates = marks.filter_map(|mark| match mark {
        Mark::Route(path) => Some((path, true)),
        Mark::Subject(place) => Some((compiled.set.rules[*place].pattern.path()?, false)),
        Mark::Counted(place) => Some((compiled.set.rules[*place].counted.as_ref()?.path()?, false)),
        _ => None,
    });
    let best = candidates.max_by(|a, b| {
        a.0.specificity().cmp(b.0.specificity()).then(a.1.cmp(&b.1)).then(b.0.path.cmp(&a.0.path))
    });
    best.map(|(path, _)| PathPattern { method: None, ..path.clone() })
}

fn name_of(target: &Target<'_>, template: Option<&PathPattern>) -> String {
    match (target.name, template) {
        (Some(name), _) if name.starts_with('/') && target.direction != Direction::Internal => {
            route_name(target.method, target.host, name)
        }
        (Some(name), _) => name.to_owned(),
        (None, Some(template)) if target.host.is_empty() || &*template.path != "/*" => {
            route_name(target.method, target.host, &template.path)
        }
        (None, _) if target.host.is_empty() => SHARED_NAME.to_owned(),
        (None, _) => target.host.to_owned(),
    }
}
