//! Calls that wait for a permit or a turn, and callers who leave meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use proptest::prelude::*;
use tower_sentinel_core::{Decision, Reason, Waiting};

use crate::support::*;

fn is_over(waiting: &Waiting) -> bool {
    waiting.remaining().is_zero()
}

#[derive(Default)]
struct Bell(AtomicBool);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

fn listen(waiting: &Waiting) -> Arc<Bell> {
    let bell = Arc::new(Bell::default());
    assert_eq!(waiting.poll(&Waker::from(Arc::clone(&bell))), None);
    bell
}

#[test]
fn a_permit_goes_to_the_call_that_has_waited_longest_and_wakes_it() {
    let rig = Rig::one("concurrency = { limit = 1, max_wait = '2s' }");
    let running = rig.enter(&get("/"));
    let [leaver, second, third] = [(); 3].map(|()| rig.wait(&get("/")));
    let bells = [listen(&second), listen(&third)];
    assert_eq!((rig.at(300).rule().waiting, second.remaining()), (3, ms(1700)));
    drop((leaver, running));
    assert_eq!(bells.each_ref().map(|bell| bell.0.load(Relaxed)), [true, false]);
    let _running = rig.resume(second).ok().unwrap();
    assert!(!is_over(&third));

    rig.at(2000);
    assert!(is_over(&third));
    assert_eq!(rig.resume(third).err().unwrap().reason(), Reason::Concurrency);
    let total = rig.only_resource().total;
    assert_eq!((total.passed, total.queued, total.refused, rig.rule().waiting), (2, 3, 1, 0));
}

#[test]
fn a_permit_that_was_handed_to_a_caller_who_then_leaves_goes_on_to_the_next() {
    let rig = Rig::one("concurrency = { limit = 1, max_wait = '2s' }");
    let running = rig.enter(&get("/"));
    let [first, second] = [(); 2].map(|()| rig.wait(&get("/")));
    drop(running);
    assert!(is_over(&first) && !is_over(&second));
    drop(first);
    assert!(rig.resume(second).is_ok());
}

#[test]
fn a_call_that_cannot_get_a_permit_by_its_deadline_is_refused_at_once() {
    let rig = Rig::one("concurrency = { limit = 1, max_wait = '1min' }");
    let mut running = rig.enter(&get("/"));
    let mut line: VecDeque<_> = (0..30).map(|_| rig.wait(&get("/"))).collect();
    for _ in 0..20 {
        rig.after(ms(100));
        drop(running);
        running = rig.resume(line.pop_front().unwrap()).ok().unwrap();
    }
    let with = |time_left| Request { time_left: Some(ms(time_left)), ..get("/") };
    assert_eq!(rig.refusal(&with(500)).reason(), Reason::Deadline);
    assert_eq!(rig.wait(&with(1500)).remaining(), ms(1500));
}

#[test]
fn one_key_cannot_crowd_the_others_out_of_max_queued() {
    for strategy in ["concurrency = { limit = 1", "queue = { rate = '1/s'"] {
        let rig =
            Rig::one(&format!("key = 'origin'\n{strategy}, max_wait = '1h', max_queued = 100 }}"));
        let mut held = Vec::new();
        let mut queued = |origin, calls| {
            held.extend((0..calls).map(|_| rig.engine.decide(&from(origin))));
            rig.rule().waiting
        };
        assert_eq!([queued("a", 1000), queued("b", 1000), queued("c", 11)], [50, 75, 85]);
    }
}

#[test]
fn a_queue_whose_callers_leave_still_forwards_at_its_rate() {
    let rig = Rig::one("queue = { rate = '100/s', max_wait = '10s' }");
    let (mut line, mut forwarded) = (VecDeque::<(Duration, Box<Waiting>)>::new(), 0);
    // 120 calls a second, each of which leaves after 300 ms.
    for step in 0..30 * 1200 {
        let now = rig.after(Duration::from_secs(1) / 1200).now();
        while let Some((came, first)) = line.pop_front() {
            if is_over(&first) {
                forwarded += usize::from(rig.resume(first).is_ok());
            } else if now - came < ms(300) {
                line.push_front((came, first));
                break;
            }
        }
        match (step % 10 == 0).then(|| rig.engine.decide(&get("/"))) {
            Some(Decision::Wait(waiting)) => line.push_back((now, waiting)),
            other => forwarded += usize::from(matches!(other, Some(Decision::Pass(_)))),
        }
    }
    assert!((2990..=3001).contains(&forwarded), "{forwarded}");
}

#[test]
fn the_call_behind_one_that_leaves_a_queue_is_woken_to_take_its_turn() {
    let rig = Rig::one("queue = { rate = '10/s' }");
    rig.burst(1);
    let [first, second] = [(); 2].map(|()| rig.wait(&get("/")));
    let bell = listen(&second);
    drop(first);
    assert_eq!((bell.0.load(Relaxed), second.remaining()), (true, ms(100)));
}

#[test]
fn two_caps_that_wait_cannot_deadlock() {
    let rig = Rig::new(
        "rule = [{ resource = '*', concurrency = { limit = 1, max_wait = '1s' } },
                 { resource = '*', key = 'origin', concurrency = { limit = 1, max_wait = '1s' } }]",
    );
    let first = rig.enter(&from("a"));
    let (same, other) = (rig.wait(&from("a")), rig.wait(&from("b")));
    drop(first);
    let Decision::Wait(same) = rig.engine.resume(&from("a"), same) else { panic!("b came first") };
    drop(rig.resume_as(&from("b"), other).ok().unwrap());
    assert!(rig.resume_as(&from("a"), same).is_ok());
}

#[test]
fn calls_that_wait_for_a_permit_follow_a_reload() {
    let cap = |limit: u32| on_all(&format!("concurrency = {{ limit = {limit}, max_wait = '9s' }}"));
    let off = format!("{}enabled = false", cap(3));
    for (new, at_once, in_the_end) in
        [(cap(4), 1, 3), (cap(1), 0, 1), (cap(0), 0, 0), (off, 3, 3), ("rule = []".into(), 3, 3)]
    {
        let rig = Rig::new(&cap(3));
        let running = [(); 3].map(|()| rig.enter(&get("/")));
        let line = [(); 3].map(|()| rig.wait(&get("/")));
        let bells = line.each_ref().map(|waiting| listen(waiting));
        let woken = || bells.iter().filter(|bell| bell.0.load(Relaxed)).count();
        rig.engine.replace(rules(&new));
        assert_eq!(woken(), at_once, "{new}");
        drop(running);
        assert_eq!(woken(), in_the_end, "{new}");
        let admitted = line.map(|waiting| rig.resume(waiting).ok());
        assert_eq!(admitted.iter().flatten().count(), in_the_end, "{new}");
    }
}

#[test]
fn queued_calls_go_sooner_when_a_reload_raises_the_rate_or_removes_the_rule() {
    let queue = |rate| on_all(&format!("queue = {{ rate = '{rate}', max_wait = '9s' }}"));
    let rig = Rig::new(&queue("1/s"));
    rig.burst(1);
    let line = [(); 4].map(|()| rig.wait(&get("/")));
    let gone =
        |at| line.iter().filter(|waiting| rig.at(at).now() > ms(0) && is_over(waiting)).count();
    rig.at(500).engine.replace(rules(&queue("10/s")));
    assert_eq!(rig.offer(&get("/")), Ok(ms(400)));
    assert_eq!([500, 599, 600].map(gone), [1, 1, 2]);
    rig.engine.replace(rules("rule = []"));
    assert_eq!(gone(600), 4);
}

proptest! {
    #![proptest_config(seeded(200))]

    /// The model is a count and a list.
    #[test]
    fn permits_go_in_order_and_none_is_lost(
        limit in 1u32..6,
        steps in prop::collection::vec((0u8..4, 1u32..4, any::<usize>()), 1..200),
    ) {
        let rig = Rig::one(&format!("concurrency = {{ limit = {limit}, max_wait = '1h' }}"));
        let (mut running, mut line) = (Vec::new(), VecDeque::new());
        let taken = |running: &[(u32, _)]| running.iter().map(|it| it.0).sum::<u32>();
        for (step, cost, which) in steps {
            let cost = cost.min(limit);
            match step {
                0 if !running.is_empty() => drop(running.swap_remove(which % running.len())),
                1 if !line.is_empty() => drop(line.remove(which % line.len())),
                _ if line.is_empty() && taken(&running) + cost <= limit => running.push((cost, rig.enter(&costing(cost)))),
                _ => line.push_back((cost, rig.wait(&costing(cost)))),
            }
            while let Some((cost, first)) = line.pop_front() {
                if taken(&running) + cost > limit {
                    line.push_front((cost, first));
                    break;
                }
                prop_assert!(is_over(&first));
                running.push((cost, rig.resume_as(&costing(cost), first).ok().unwrap()));
            }
            prop_assert!(line.iter().all(|(_, waiting)| !is_over(waiting)));
            prop_assert_eq!(rig.rule().waiting as usize, line.len());
        }
    }
}
