//! The whole engine against a model that is too simple to be wrong: lists and whole numbers.

use std::collections::HashMap;

use proptest::prelude::*;
use tower_sentinel_core::{Decision, Entry, Waiting};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Window,
    Bucket,
    Queue,
    Concurrency,
    Breaker,
}

/// Its identity: the kind, whether it is only on `/a`, and whether it is keyed by origin.
type Identity = (Kind, bool, bool);
/// A rule's lifetime, its identity and a key.
type Budget = (usize, Identity, u8);

#[derive(Clone, Debug)]
enum Step {
    Call { on_a: bool, origin: u8 },
    End { which: usize, failed: bool },
    Cancel(usize),
    Pass(u64),
    Reload(Vec<(Identity, u64)>),
}

#[derive(Default)]
struct State {
    admissions: Vec<u64>,
    /// A bucket's missing thousandths of a token, at its last admission.
    missing: u64,
    last_slot: Option<u64>,
    /// Each call's number and turn.
    turns: Vec<(usize, u64)>,
    in_flight: u64,
    errors: u64,
    is_open: bool,
}

enum Live {
    Running(Entry, bool, u64, Vec<(Budget, u64)>),
    Queued(Box<Waiting>, Request, usize, Vec<(Budget, u64)>),
}

#[derive(Default)]
struct Model {
    now: u64,
    rules: Vec<(usize, Identity, u64)>,
    lifetimes: usize,
    states: HashMap<Budget, State>,
    /// On each of the two routes. No run lasts the minute that would forget it.
    slowest: [Option<u64>; 2],
}

fn text(rules: &[(Identity, u64)]) -> String {
    let rule = |&((kind, on_a, keyed), amount): &(Identity, u64)| {
        let strategy = match kind {
            Kind::Window => format!("window = {{ rate = '{amount}/s' }}"),
            Kind::Bucket => format!("bucket = {{ rate = '2/s', burst = {amount} }}"),
            Kind::Queue => {
                format!("queue = {{ rate = '1/100ms', max_wait = '{}ms' }}", amount * 50)
            }
            Kind::Concurrency => format!("concurrency = {{ limit = {amount} }}"),
            Kind::Breaker => format!(
                "breaker = {{ max_errors = {amount}, min_requests = 1, window = '1h', open_for = '1h' }}"
            ),
        };
        format!(
            "{{ resource = '{}', {} {strategy} }},",
            if on_a { "/a" } else { "*" },
            if keyed { "key = 'origin'," } else { "" }
        )
    };
    format!(
        "http = {{ routes = ['/a', '/b'] }}\nrule = [{}]",
        rules.iter().map(rule).collect::<String>()
    )
}

impl Model {
    fn reload(&mut self, rules: &[(Identity, u64)]) {
        self.lifetimes += 1;
        let lifetime = |identity| {
            self.rules.iter().find(|old| old.1 == identity).map_or(self.lifetimes, |old| old.0)
        };
        self.rules = rules
            .iter()
            .map(|&(identity, amount)| (lifetime(identity), identity, amount))
            .collect();
        // A queue that is gone holds nobody up.
        let is_gone =
            |budget: &Budget| self.rules.iter().all(|it| (it.0, it.1) != (budget.0, budget.1));
        self.states
            .iter_mut()
            .filter(|it| is_gone(it.0))
            .for_each(|(_, state)| state.turns.clear());
    }

    fn take_permits(&mut self, budgets: &[(Budget, u64)]) -> bool {
        let is_free = budgets.iter().all(|(budget, amount)| {
            let state = self.states.entry(*budget).or_default();
            !state.is_open && (budget.1.0 != Kind::Concurrency || state.in_flight < *amount)
        });
        budgets
            .iter()
            .filter(|_| is_free)
            .for_each(|(budget, _)| self.states.entry(*budget).or_default().in_flight += 1);
        is_free
    }

    fn arrive(&mut self, number: usize, budgets: &[(Budget, u64)]) -> Option<u64> {
        let (now, mut wait) = (self.now, 0);
        let slot = |state: &State| state.last_slot.map_or(now, |last| now.max(last + 100));
        let missing = |state: &State, burst: u64| {
            state
                .missing
                .min(burst * 1000)
                .saturating_sub(2 * (now - state.admissions.last().unwrap_or(&0)))
        };
        for (budget, amount) in budgets {
            let state = self.states.entry(*budget).or_default();
            let fits = match budget.1.0 {
                Kind::Window => {
                    (state.admissions.iter().filter(|at| **at + 1000 > now).count() as u64)
                        < *amount
                }
                Kind::Bucket => missing(state, *amount) + 1000 <= amount * 1000,
                Kind::Queue => slot(state) - now <= amount * 50,
                Kind::Concurrency | Kind::Breaker => !state.is_open,
            };
            fits.then_some(())?;
            wait = wait.max(if budget.1.0 == Kind::Queue { slot(state) - now } else { 0 });
        }
        (wait > 0 || self.take_permits(budgets)).then_some(())?;
        for (budget, amount) in budgets {
            let state = self.states.entry(*budget).or_default();
            state.missing = missing(state, *amount) + 1000;
            state.admissions.push(now);
            if budget.1.0 == Kind::Queue {
                state.turns.push((number, slot(state)));
                state.last_slot = Some(slot(state));
            }
        }
        Some(wait)
    }

    fn has_turn(&self, number: usize) -> bool {
        let mut turns = self.states.values().flat_map(|state| &state.turns);
        turns.all(|(call, turn)| *call != number || *turn <= self.now)
    }

    /// In each queue where its turn is still to come, those behind it move up.
    fn leave(&mut self, number: usize) {
        for State { turns, last_slot, .. } in self.states.values_mut() {
            if let Some(at) = turns.iter().position(|it| it.0 == number && it.1 > self.now) {
                turns.remove(at);
                turns[at..].iter_mut().for_each(|(_, turn)| *turn -= 100);
                *last_slot = last_slot.map(|slot| slot - 100);
            }
        }
    }

    fn end(&mut self, budgets: &[(Budget, u64)], on_a: bool, began: u64, failed: Option<bool>) {
        let (took, slowest) = (self.now - began, &mut self.slowest[usize::from(on_a)]);
        if failed.is_some() {
            *slowest = Some(took).max(*slowest);
        }
        // The statistics know a time to its bin: 1, 1.5, 2, 3, 4, 6 ms and so on.
        let mut bins = (1..20).flat_map(|doublings| [1 << doublings, 3 << (doublings - 1)]);
        let patience = slowest.and_then(|it| bins.find(|bin| *bin >= it)).unwrap_or(1000).max(40);
        for (budget, amount) in budgets {
            let state = self.states.entry(*budget).or_default();
            state.in_flight -= 1;
            let failed = failed.or((took > patience).then_some(true));
            state.errors += u64::from(failed == Some(true));
            state.is_open |=
                budget.1.0 == Kind::Breaker && failed.is_some() && state.errors > *amount;
        }
    }
}

fn rule_sets() -> impl Strategy<Value = Vec<(Identity, u64)>> {
    let kinds = prop::sample::select(vec![
        Kind::Window,
        Kind::Bucket,
        Kind::Queue,
        Kind::Concurrency,
        Kind::Breaker,
    ]);
    prop::collection::vec(((kinds, any::<bool>(), any::<bool>()), 1u64..7), 0..8).prop_map(|all| {
        (0..all.len())
            .filter(|&at| all[..at].iter().all(|earlier| earlier.0 != all[at].0))
            .map(|at| all[at])
            .collect()
    })
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        20 => (any::<bool>(), 0u8..3).prop_map(|(on_a, origin)| Step::Call { on_a, origin }),
        8 => (any::<usize>(), prop::bool::weighted(0.3)).prop_map(|(which, failed)| Step::End { which, failed }),
        4 => any::<usize>().prop_map(Step::Cancel),
        8 => (0u64..400).prop_map(Step::Pass),
        1 => rule_sets().prop_map(Step::Reload),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_engine_decides_as_the_model_does(first in rule_sets(), steps in prop::collection::vec(steps(), 1..250)) {
        let (rig, mut model, mut live) = (Rig::new(&text(&first)), Model::default(), Vec::new());
        model.reload(&first);
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Call { on_a, origin } => {
                    let applying = model.rules.iter().filter(|(_, identity, _)| on_a || !identity.1);
                    let budgets: Vec<_> = applying.map(|&(life, identity, amount)| ((life, identity, if identity.2 { origin } else { 0 }), amount)).collect();
                    let call = Request { origin: Some(origin.to_string()), ..get(if on_a { "/a" } else { "/b" }) };
                    match (rig.engine.decide(&call), model.arrive(number, &budgets)) {
                        (Decision::Pass(entry), Some(0)) => live.push(Live::Running(entry, on_a, model.now, budgets)),
                        (Decision::Wait(waiting), Some(wait)) if waiting.remaining() == ms(wait) => live.push(Live::Queued(waiting, call, number, budgets)),
                        (Decision::Refuse(_), None) => {}
                        (_, expected) => prop_assert!(false, "the model says {:?}", expected),
                    }
                }
                Step::End { which, .. } | Step::Cancel(which) if !live.is_empty() => {
                    match live.remove(which % live.len()) {
                        Live::Running(mut entry, on_a, began, budgets) => {
                            let failed = if let Step::End { failed, .. } = step { Some(failed) } else { None };
                            failed.into_iter().for_each(|failed| entry.answered(failed));
                            model.end(&budgets, on_a, began, failed);
                        }
                        Live::Queued(_, _, number, _) => model.leave(number),
                    }
                }
                Step::Pass(time) => {
                    model.now += time;
                    rig.at(model.now);
                    for call in std::mem::take(&mut live) {
                        if let Live::Queued(waiting, _, number, _) = &call {
                            prop_assert_eq!(waiting.remaining().is_zero(), model.has_turn(*number));
                        }
                        match call {
                            Live::Queued(waiting, call, number, budgets) if model.has_turn(number) => {
                                let entry = rig.resume_as(&call, waiting).ok();
                                prop_assert_eq!(entry.is_some(), model.take_permits(&budgets));
                                live.extend(entry.map(|entry| Live::Running(entry, call.path == "/a", model.now, budgets)));
                            }
                            other => live.push(other),
                        }
                    }
                }
                Step::Reload(new) => {
                    rig.engine.replace(rules(&text(&new)));
                    model.reload(&new);
                }
                Step::End { .. } | Step::Cancel(_) => {}
            }
        }
        let in_flight: u64 = rig.engine.stats().resources.iter().map(|resource| resource.in_flight).sum();
        prop_assert_eq!(in_flight as usize, live.iter().filter(|call| matches!(call, Live::Running(..))).count());
    }
}
