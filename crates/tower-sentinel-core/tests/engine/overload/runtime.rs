//! The scheduler's gate, on a runtime with one worker that runs its queue in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower_sentinel_core::{Decision, Entry, Event};

use super::{ADAPTIVE, exponential};
use crate::support::*;

#[derive(Clone, Copy, Debug, Default)]
struct Second {
    /// Of the flood, and of the modest traffic beside it.
    offered: [f64; 2],
    shed: [f64; 2],
    /// Of an admitted request.
    longest_wait: f64,
}

impl Second {
    fn shed_share(&self) -> f64 {
        (self.shed[0] + self.shed[1]) / (self.offered[0] + self.offered[1])
    }
}

/// Requests take 2 ms. Each phase has its seconds, and the rates of one client's calls to `/flood`
/// and of many clients' calls to `/modest`.
fn one_worker(rig: &Rig, phases: &[(usize, [f64; 2])], stall_at: Option<f64>) -> Vec<Second> {
    let (mut random, mut queue, mut now) = (fastrand::Rng::with_seed(8), VecDeque::new(), 0.0);
    let rates: Vec<_> = phases.iter().flat_map(|&(seconds, rates)| vec![rates; seconds]).collect();
    let (mut next_arrival, mut next_tick, mut free_at, mut running) =
        (0.0, 0.0, 0.0, None::<Entry>);
    let mut seconds = vec![Second::default(); rates.len()];
    while let Some(&[flood, modest]) = rates.get(now as usize) {
        rig.clock.set(Duration::from_secs_f64(now));
        while next_arrival <= now {
            let flow = usize::from(random.f64() * (flood + modest) >= flood);
            queue.push_back(Some((next_arrival, flow)));
            next_arrival += exponential(&mut random, 1.0 / (flood + modest));
        }
        if next_tick <= now {
            next_tick += 0.005;
            queue.extend(rig.engine.pressure().tick(&[0]).iter().map(|_| None));
        }
        while free_at <= now && !stall_at.is_some_and(|start| (start..start + 0.25).contains(&now))
        {
            running.take().into_iter().for_each(|mut entry| entry.answered(false));
            let Some(task) = queue.pop_front() else { break };
            let Some((arrived, flow)) = task else {
                rig.engine.pressure().probe_ran(0);
                continue;
            };
            let (path, number) = [("/flood", 0), ("/modest", random.u32(1..200))][flow];
            let second = &mut seconds[now as usize];
            second.offered[flow] += 1.0;
            match rig.engine.decide(&Request { ip: client(number).ip, ..get(path) }) {
                Decision::Pass(entry) => {
                    (running, free_at) = (Some(entry), now + 0.00199);
                    second.longest_wait = second.longest_wait.max(now - arrived);
                }
                _ => second.shed[flow] += 1.0,
            }
        }
        now += 0.0005;
    }
    seconds
}

#[test]
fn a_busy_runtime_sheds_its_excess_and_says_when_and_why() {
    let (rig, events) = (Rig::new(ADAPTIVE), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&events);
    rig.engine.subscribe(move |event, _| {
        if let Event::Overload { rule, shedding, evidence, .. } = event {
            let says_why = evidence.contains("wait");
            seen.lock().unwrap().push((rule.to_string(), *shedding, *shedding && says_why));
        }
    });
    let phases = [350.0, 1500.0, 350.0].map(|rate| (10, [0.0, rate]));
    let seconds = one_worker(&rig, &phases, None);
    assert!(
        seconds[..10].iter().chain(&seconds[22..]).all(|it| it.shed_share() == 0.0),
        "{seconds:?}"
    );
    let sheds_excess = |it: &Second| (0.55..0.75).contains(&it.shed_share());
    assert!(
        seconds[11..20].iter().all(|it| sheds_excess(it) && it.longest_wait < 0.15),
        "{seconds:?}"
    );
    assert_eq!(
        *events.lock().unwrap(),
        [true, false].map(|shedding| ("overload: scheduler".to_owned(), shedding, shedding))
    );
}

#[test]
fn one_stall_is_not_overload() {
    let seconds = one_worker(&Rig::new(ADAPTIVE), &[(4, [0.0, 100.0])], Some(2.0));
    assert!(seconds.iter().all(|it| it.shed_share() == 0.0));
}

#[test]
fn a_noisy_client_or_a_lower_priority_is_shed_before_any_other() {
    let share_served = |settings| {
        let rig = Rig::new(&format!("{ADAPTIVE}{settings}"));
        let seconds = one_worker(&rig, &[(2, [20.0, 200.0]), (10, [6000.0, 200.0])], None);
        let sum = |read: fn(&Second) -> f64| seconds[4..].iter().map(read).sum::<f64>();
        assert!(seconds[4..].iter().all(|it| it.longest_wait < 0.15), "{seconds:?}");
        1.0 - sum(|it| it.shed[1]) / sum(|it| it.offered[1])
    };
    for settings in [
        "",
        "fair_by = 'none'\nshed_first = ['/flood']",
        "fair_by = 'none'\nshed_last = ['/modest']",
    ] {
        assert!(share_served(settings) >= 0.99, "{settings}");
    }
    assert!(share_served("fair_by = 'none'") < 0.2);
}

#[test]
fn a_runtime_that_is_behind_sheds_its_own_requests_and_no_others() {
    let (rig, mut admitted) = (Rig::new(ADAPTIVE), [0, 0]);
    for tick in 0..2000 {
        rig.after(ms(5)).engine.pressure().tick(&[0, 1]);
        rig.engine.pressure().probe_ran(0);
        if tick % 100 == 0 {
            rig.engine.pressure().probe_ran(1);
        }
        for runtime in [0, 1] {
            if let Decision::Pass(mut entry) = rig.engine.decide(&Request { runtime, ..get("/") }) {
                entry.answered(false);
                admitted[runtime as usize] += 1;
            }
        }
    }
    assert!(admitted[0] == 2000 && admitted[1] < 1500, "{admitted:?}");
}
