//! The engine's shortcuts against the general path.
//!
//! The general engine reloads before each call, so it never uses a cached route, and it has one
//! more rule on every call, so it never skips the check for a lone rule. Batches and the test for
//! a usual path have their own properties, beside their code.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::sample::select;
use tower_sentinel_core::rule::{Http, Method};
use tower_sentinel_core::{Call, Decision, Direction, Entry, Outcome, Target};

use crate::support::*;

const PATHS: [&str; 14] = [
    "/report",
    "/legacy/report",
    "/a/1",
    "/a/2",
    "/a/1/",
    "/%61/1",
    "/a%2F1",
    "//a/./1",
    "/free/x",
    "/free/../a/1",
    "/fre%65/x",
    "/p.S/M",
    "/p.S/N",
    "/",
];
/// Drawn apart from the path, so that most do not fit it.
const TEMPLATES: [&str; 5] = ["/report", "/a/{id}", "/{*rest}", "/free/{id}", "/p.S/M"];
const RESOURCES: [&str; 12] = [
    "'*'",
    "'/legacy/*'",
    "'/report'",
    "'GET /a/{id}'",
    "'/a/1'",
    "'POST /p.S/*'",
    "'/p.S/M'",
    "'job'",
    "{ regex = '/a/[0-9]|j.*' }",
    "{ host = 'stock' }",
    "{ host = 'stock', path = '/a/{id}' }",
    "'/{one}'",
];
const STRATEGIES: [&str; 11] = [
    "window = { rate = '3/s' }",
    "key = 'route'\nwindow = { rate = '2/s' }",
    "key = 'template'\nbucket = { rate = '2/s' }",
    "key = 'arg:0'\nwindow = { rate = '1/s' }",
    "key = 'ip'\nbucket = { rate = '1/s' }",
    "queue = { rate = '10/s', max_wait = '150ms' }",
    "concurrency = { limit = 2 }",
    "breaker = { max_errors = 1, min_requests = 1, open_for = '300ms' }",
    "access = { deny = ['bot'] }",
    "shadow = true\nwindow = { rate = '1/s' }",
    "counts = '/report'\nwindow = { rate = '1/s' }",
];

#[derive(Clone, Debug)]
struct Drawn {
    target: Target<'static>,
    path: &'static str,
    routed: Option<&'static str>,
    caller: u8,
}

impl Call for Drawn {
    fn target(&self) -> Target<'_> {
        self.target
    }

    fn path(&self) -> &str {
        self.path
    }

    fn routed_path(&self) -> Option<String> {
        self.routed.map(str::to_owned)
    }

    fn ip(&self, _: &Http) -> Option<std::net::IpAddr> {
        (self.caller > 0).then_some([192, 0, 2, self.caller].into())
    }

    fn origin(&self, _: &Http) -> Option<std::borrow::Cow<'_, str>> {
        (self.caller == 1).then_some("bot".into())
    }
}

#[derive(Clone, Debug)]
enum Step {
    Call(Drawn),
    End(Outcome),
    Pause(u64),
    Reload(usize),
}

/// Some share a template that they all fit, though they normalise to other paths.
fn calls() -> impl Strategy<Value = Drawn> {
    let under_one_template = select(vec!["/free/x", "/free/..%2Fa%2F1", "/free/..%2Freport"])
        .prop_map(|path| {
            let target = Target { template: Some("/free/{id}"), ..Target::inbound(Method::GET) };
            Drawn { target, path, routed: None, caller: 2 }
        });
    prop_oneof![4 => any_calls(), 1 => under_one_template]
}

fn any_calls() -> impl Strategy<Value = Drawn> {
    let sometimes = |share, of: &[&'static str]| prop::option::weighted(share, select(of.to_vec()));
    let (inbound, outbound) = (Direction::Inbound, Direction::Outbound);
    let kind = (
        select(vec![inbound, inbound, inbound, outbound, Direction::Internal]),
        select(vec!["GET", "POST", "LOCK", "BREW"]),
    );
    let names = (
        sometimes(0.2, &["job", "jam", "/a/1"]),
        sometimes(0.6, &TEMPLATES),
        select(vec!["stock", "mail", ""]),
    );
    (kind, names, select(PATHS.to_vec()), sometimes(0.1, &PATHS), 0u8..4, any::<bool>()).prop_map(
        move |((direction, method), (name, template, host), path, routed, caller, grpc)| {
            let (method, host) =
                (Method::new(method), if direction == outbound { host } else { "" });
            let target = match direction {
                Direction::Internal => Target::named(name.unwrap_or("job")),
                _ => Target {
                    direction,
                    method,
                    name,
                    template,
                    host,
                    grpc: grpc && method == Method::POST,
                },
            };
            Drawn { target, path, routed, caller }
        },
    )
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    // A few calls, and calls that differ from them in one part, so that a cache can confuse them.
    prop::collection::vec(calls(), 1..6).prop_flat_map(|usual| {
        let call = (select(usual), calls(), 0..8).prop_map(|(usual, other, part)| match part {
            0 | 1 => Drawn { path: other.path, ..usual },
            2 => Drawn { target: Target { template: other.target.template, ..usual.target }, ..usual },
            3 => Drawn { target: Target { method: other.target.method, ..usual.target }, ..usual },
            4 => Drawn { target: Target { name: other.target.name, ..usual.target }, ..usual },
            5 => Drawn { target: other.target, ..usual },
            _ => usual,
        });
        let step = prop_oneof![
            20 => call.prop_map(Step::Call),
            8 => select(vec![Outcome::Success, Outcome::Failure, Outcome::Cancelled]).prop_map(Step::End),
            4 => (0u64..400).prop_map(Step::Pause),
            1 => (0usize..2).prop_map(Step::Reload),
        ];
        prop::collection::vec(step, 1..80)
    })
}

fn files() -> impl Strategy<Value = String> {
    let rules =
        prop::collection::vec((select(RESOURCES.to_vec()), select(STRATEGIES.to_vec())), 0..5);
    let head =
        select(vec!["", "http = { exclude = ['/free/*'] }\n", "stats = { max_resources = 1 }\n"]);
    (head, rules).prop_map(|(head, rules)| {
        let rule = |(resource, fields)| format!("[[rule]]\nresource = {resource}\n{fields}\n");
        head.to_owned() + &rules.into_iter().map(rule).collect::<String>()
    })
}

/// Every verdict, and then the statistics.
fn play(files: &[String; 2], steps: &[Step], is_general: bool) -> Vec<String> {
    let extra =
        "[[rule]]\nname = 'extra'\nresource = { regex = '.*' }\nwindow = { rate = '9999/s' }";
    let sets = files.each_ref().map(|text| {
        std::sync::Arc::new(rules(&(text.clone() + if is_general { extra } else { "" })))
    });
    let (rig, mut current) = (Rig::new("rule = []"), 0);
    rig.engine.replace(sets[current].clone());
    let (mut entries, mut told) = (VecDeque::<(Entry, &str)>::new(), Vec::new());
    for step in steps {
        match step {
            Step::Pause(time) => _ = rig.after(ms(*time)),
            Step::Reload(to) => {
                current = *to;
                rig.engine.replace(sets[current].clone());
            }
            Step::End(outcome) => {
                let Some((mut entry, path)) = entries.pop_front() else { continue };
                entry.set_outcome(*outcome);
                if entry.ending().is_some_and(|it| it.is_unnamed) && *outcome == Outcome::Success {
                    entry.learn_name(path);
                }
            }
            Step::Call(call) => {
                if is_general {
                    rig.engine.replace(sets[current].clone());
                }
                let verdict = match rig.engine.decide(call) {
                    Decision::Pass(entry) => Ok(entry),
                    Decision::Refuse(refusal) => Err(refusal),
                    Decision::Wait(waiting) => {
                        rig.after(waiting.remaining()).resume_as(call, waiting)
                    }
                };
                told.push(format!("{verdict:?} at {:?}", rig.now()));
                entries.extend(verdict.ok().map(|entry| (entry, call.path)));
            }
        }
    }
    let stats = rig.engine.stats();
    told.extend(stats.resources.iter().map(|resource| format!("{resource:?}")));
    let own = stats.rules.iter().filter(|rule| &*rule.id != "extra");
    // Masks differ between engines, and so does the order in which idle keys are swept.
    told.extend(own.map(|it| {
        format!(
            "{:?}",
            (&it.id, it.matched, it.refused, it.shadow_refused, it.missing_key, it.breaker)
        )
    }));
    told
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn cached_routes_and_lone_rules_give_the_general_verdicts_and_statistics(files in [files(), files()], steps in steps()) {
        prop_assert_eq!(play(&files, &steps, false), play(&files, &steps, true));
    }
}
