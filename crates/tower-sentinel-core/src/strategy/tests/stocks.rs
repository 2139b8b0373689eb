//! The batches that a busy window sets aside, and its memory of being full.

use super::*;
use crate::strategy::stock::Stock;
use crate::strategy::stocked_window::StockedWindow;
use crate::strategy::{AnyStore, Limiter, Limits};

fn limiter(window: Window, store: &mut AnyStore) -> Box<dyn Limiter> {
    StockedWindow::boxed(&Limits::new(window), store)
}

/// How many calls a thread's stock pays for at `then`, after calls at these nanoseconds.
fn stocked(window: Window, calls: &[u64], then: u64) -> usize {
    let limiter = limiter(window, &mut None);
    for now in calls {
        limiter.take(&Ask { thread: 35, ..ask(Timestamp(*now), 1) }).unwrap();
    }
    let [same, other] = [3, 1].map(|thread| limiter.till(thread, 0).unwrap());
    assert!(!other.spend(Timestamp(then), 1));
    (0..1000).take_while(|_| same.spend(Timestamp(then), 1)).count()
}

#[test]
fn only_a_busy_window_with_room_and_a_fixed_limit_sets_a_batch_aside() {
    assert_eq!(stocked(window(1_000_000, 50), &[5, 100_004], 100_004), 256);
    assert_eq!(stocked(window(1_000_000, 50), &[5, 100_005], 100_005), 0);
    assert_eq!(stocked(window(258, 50), &[0, 0], 0), 8);
    assert_eq!(stocked(window(257, 50), &[0, 0], 0), 0);
    let warming = Window::new(Rate::per_second(1_000_000), 50, Ramp { cold: 0.5 });
    assert_eq!(stocked(warming, &[0, 0], 0), 0);
}

#[test]
fn a_batch_lasts_an_eighth_of_a_bucket_and_a_millisecond_at_most() {
    for (buckets, life) in [(50, 1_000_000), (1000, 125_000)] {
        let window = window(1_000_000, buckets);
        assert_eq!([life - 1, life].map(|then| stocked(window, &[0, 0], then)), [256, 0]);
        assert_eq!(stocked(window, &[0, 0, life], life), 256);
    }
}

#[test]
fn what_each_batch_leaves_unspent_is_free_for_the_next() {
    let calls: Vec<u64> = [0].into_iter().chain((0..=100).map(|now| at(now).0)).collect();
    assert_eq!(stocked(window(10_000, 50), &calls, at(100).0), 256);
}

#[test]
fn a_stock_pays_within_its_tokens_and_limit_and_reports_its_newest_call() {
    let stock = Stock::default();
    for start in [1000, 5000] {
        stock.fill(10, 99, Timestamp(start), 100);
        let spend =
            |now, cost| stock.spend(99, Timestamp(start + now), cost).map(|at| at.0 - start);
        assert_eq!([spend(40, 3), spend(20, 3), spend(50, 5)], [Some(40), Some(40), None]);
        let covers = |limit, cost| stock.covers(limit, Timestamp(start), cost);
        assert_eq!([covers(99, 4), covers(99, 5), covers(98, 1)], [true, false, false]);

        let used = stock.empty().unwrap();
        assert_eq!((used.size, used.spent, used.newest), (10, 6, Timestamp(start + 40)));
        assert!(stock.empty().is_none() && spend(40, 0).is_none());
    }
}

#[test]
fn a_full_window_tells_each_cost_its_own_time_until_something_is_undone_or_counted() {
    let mut store = None;
    let [flooded, other] = [0; 2].map(|_| limiter(window(2, 50), &mut store));
    let tickets = [0, 300].map(|now| other.take(&ask(at(now), 1)).unwrap().ticket);
    let refused = |now, cost| retry(flooded.check(&ask(at(now), cost)));
    assert_eq!(
        [refused(400, 1), refused(500, 1), refused(500, 2), refused(600, 1)],
        [after(600), after(500), after(800), after(400)]
    );

    other.undo(&ask(at(600), 1), tickets[1]);
    assert_eq!(refused(600, 1), None);
    other.take(&ask(at(700), 1)).unwrap();
    assert_eq!(refused(700, 1), after(300));
    other.tally(&ask(at(800), 1));
    assert_eq!([refused(800, 1), refused(1700, 1)], [after(900), None]);
}
