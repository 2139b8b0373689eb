//! Taking back a commit, after another rule has lost a race.

use super::*;
use crate::strategy::concurrency::Permits;
use crate::strategy::window::Ledger;

#[test]
fn a_window_gives_back_from_the_calls_own_bucket() {
    let (window, mut ledger) = (window(20, 10), Ledger::default());
    take(&window, &mut ledger, 0, 2);
    let ticket = take(&window, &mut ledger, 300, 3);
    take(&window, &mut ledger, 600, 5);
    window.undo(&mut ledger, &claim(at(700), 3), ticket);
    let left = [700, 1000, 1300, 1600].map(|now| remaining(&window, &ledger, now));
    assert_eq!(left, [13, 15, 15, 20]);
}

#[test]
fn a_window_gives_nothing_back_for_a_call_that_has_left_it() {
    let (window, mut ledger) = (window(20, 10), Ledger::default());
    let ticket = take(&window, &mut ledger, 0, 3);
    take(&window, &mut ledger, 1000, 5);
    window.undo(&mut ledger, &claim(at(0), 3), ticket);
    assert_eq!(remaining(&window, &ledger, 1000), 15);
}

#[test]
fn a_bucket_gives_back_only_what_the_refill_has_not() {
    let (bucket, mut level) = (bucket(10, 20), Default::default());
    let ticket = take(&bucket, &mut level, 0, 8);
    take(&bucket, &mut level, 300, 6);
    bucket.undo(&mut level, &claim(at(300), 8), ticket);
    assert_eq!(remaining(&bucket, &level, 300), 14);
}

#[test]
fn a_queue_gives_back_any_turn() {
    let (queue, mut line) = (queue("rate = '10/s'\nmax_wait = '9s'"), Default::default());
    let tickets = [0; 3].map(|_| take(&queue, &mut line, 0, 1));
    for (left, wait) in [(1, 200), (2, 100)] {
        queue.undo(&mut line, &claim(at(0), 1), tickets[left]);
        assert_eq!(queue.check(&mut line, &claim(at(0), 1)).unwrap(), wait * MILLISECOND);
    }
}

#[test]
fn a_breaker_gives_back_a_probes_place() {
    let (breaker, mut circuit) = (breaker(), Default::default());
    let failure = Progress::Answered { latency: 0, outcome: Outcome::Failure };
    breaker.observe(&mut circuit, &claim(at(0), 1), at(0), failure);
    let probe = take(&breaker, &mut circuit, 5000, 1);
    assert!(breaker.check(&mut circuit, &claim(at(5000), 1)).is_err());
    breaker.undo(&mut circuit, &claim(at(5000), 1), probe);
    assert!(breaker.check(&mut circuit, &claim(at(5000), 1)).is_ok());
}

#[test]
fn a_limiter_gives_a_permit_back_with_or_without_keys() {
    for make in [Single::boxed, Keyed::boxed] {
        let limits = Limits {
            max_keys: 9,
            ..Limits::new(Permits::new(&crate::rule::Concurrency::new(1), true, false))
        };
        let (limiter, claim) = (make(&limits, &mut None), claim(at(0), 1));
        let ticket = limiter.take(&claim).unwrap().ticket;
        assert!(limiter.check(&claim).is_err());
        limiter.undo(&claim, ticket);
        assert!(limiter.check(&claim).is_ok());
    }
}
