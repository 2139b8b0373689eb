use proptest::prelude::*;
use tower_sentinel_core::Outcome;

use crate::support::*;

#[test]
fn every_fate_is_counted() {
    let rig = Rig::one("queue = { rate = '1/s', max_wait = '1s' }");
    for (second, outcome) in [(0, Outcome::Success), (1, Outcome::Failure), (2, Outcome::Cancelled)]
    {
        rig.at(second * 1000).enter(&get("/")).set_outcome(outcome);
    }
    let _in_flight = rig.at(3000).enter(&get("/"));
    let waiting = rig.wait(&get("/"));
    assert_eq!(rig.burst(2), 0);
    drop(waiting);
    let resource = rig.only_resource();
    let total = resource.total;
    assert_eq!(
        [
            total.passed,
            total.queued,
            total.refused,
            total.succeeded,
            total.failed,
            total.cancelled,
            resource.in_flight
        ],
        [4, 1, 2, 1, 1, 2, 1]
    );
}

#[test]
fn a_call_may_end_on_another_thread() {
    let rig = Rig::new("rule = []");
    let entries: Vec<_> = (0..1000).map(|_| rig.enter(&get("/"))).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| entries.into_iter().for_each(|mut entry| entry.answered(false)));
        (0..1000).for_each(|_| rig.enter(&get("/")).answered(false));
    });
    let resource = rig.only_resource();
    assert_eq!(
        (resource.total.succeeded, resource.latency.count(), resource.in_flight),
        (2000, 2000, 0)
    );
}

#[test]
fn the_history_has_each_busy_second_of_the_last_minute() {
    let rig = Rig::new("rule = []");
    let mut entries: Vec<_> = (0..100).map(|_| rig.at(2000).enter(&get("/"))).collect();
    for (milliseconds, entry) in (1..).zip(&mut entries) {
        rig.at(2000 + milliseconds);
        entry.answered(false);
    }
    rig.at(5500).burst(7);
    let history = rig.at(6000).engine.history("(other)").unwrap();
    assert_eq!(
        history.iter().map(|second| (second.at, second.counts.passed)).collect::<Vec<_>>(),
        [(2, 100), (5, 7)]
    );
    assert!(
        history[0].p50.unwrap().abs_diff(ms(50)) <= ms(1)
            && (ms(96)..=ms(128)).contains(&history[0].p99.unwrap())
    );
    assert_eq!(rig.only_resource().last_second.unwrap().counts.passed, 7);
    assert_eq!(rig.at(64_000).engine.history("(other)").unwrap().len(), 1);
    assert!(rig.only_resource().last_second.is_none());
}

#[test]
fn a_clock_that_steps_back_does_not_make_a_call_slow() {
    let rig = Rig::one("window = { rate = '9/h' }");
    let mut entry = rig.at(5000).enter(&get("/"));
    rig.at(0).burst(1);
    rig.at(8);
    entry.answered(false);
    assert_eq!(rig.only_resource().mean_latency, Some(ms(8)));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_window_holds_exactly_its_latest_buckets(buckets in 1u64..20, width in 1u64..700, pauses in prop::collection::vec(0u64..900, 1..100)) {
        let rig = Rig::new(&format!("stats = {{ window = '{}ms', buckets = {buckets} }}", buckets * width));
        let mut times = Vec::new();
        for pair in pauses.chunks(2) {
            rig.after(ms(pair[0])).burst(1);
            times.push(rig.now().as_millis() as u64);
            let now = rig.after(ms(pair[pair.len() - 1])).now().as_millis() as u64;
            let expected = times.iter().filter(|at| **at / width + buckets > now / width).count();
            prop_assert_eq!(rig.only_resource().window.passed, expected as u64);
        }
    }
}

#[test]
fn the_histogram_of_a_very_busy_thread_holds_only_times_that_were_measured() {
    let rig = Rig::new("stats = { window = '1h', buckets = 1 }");
    for number in 0..6200 {
        let mut entry = rig.enter(&get("/"));
        rig.after(ms(if number % 31 == 7 { 100 } else { 0 }));
        entry.set_outcome(Outcome::Success);
    }
    let bins = rig.only_resource().latency.bins().map(|(_, count)| count).collect::<Vec<_>>();
    assert_eq!(bins.into_iter().filter(|count| *count > 0).collect::<Vec<_>>(), [6000, 200]);
}
