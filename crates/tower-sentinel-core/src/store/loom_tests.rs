//! Every interleaving of the protocols that threads share.
//! Run with `RUSTFLAGS="--cfg sentinel_loom" cargo test -p tower-sentinel-core --lib --release`.

use std::sync::Arc;

use loom::thread;

use super::banning::{BanTerms, Banning};
use super::batch::Batch;
use super::batched::Batched;
use super::limiter::{Limiter, Limits};
use super::locked::{Keyed, Single};
use crate::rule::Rate;
use crate::strategy::breaker::circuit::CircuitBreaker;
use crate::strategy::concurrency::{Concurrency, Permits};
use crate::strategy::warm_up::Ramp;
use crate::strategy::window::SlidingWindow;
use crate::strategy::{Answer, Change, Claim, Outcome, Payer, Pending, Progress};
use crate::time::Timestamp;

fn claim(thread: usize, key: u64) -> Claim<'static> {
    Claim { thread: thread as u32, ..Claim::new(Timestamp(1), key, 1) }
}

fn window(limit: u32) -> Limits<SlidingWindow> {
    Limits {
        max_keys: 1,
        ..Limits::new(SlidingWindow::new(Rate::per_second(limit), 1, Ramp::FLAT))
    }
}

fn on_two_threads(work: impl Fn(usize) -> usize + Send + Sync + 'static) -> usize {
    let work = Arc::new(work);
    let other = Arc::clone(&work);
    let second = thread::spawn(move || other(1));
    work(0) + second.join().unwrap()
}

fn taken(limiter: &dyn Limiter, thread: usize, key: u64, of: usize) -> usize {
    (0..of).filter(|_| limiter.take(&claim(thread, key)).is_ok()).count()
}

/// As in the engine, each thread has its own limiter over the rule's state. Two calls have been
/// made: they make the batches, which loom cannot see being shared through a `OnceLock`.
fn busy_window() -> Arc<[Box<dyn Limiter>; 2]> {
    let mut state = None;
    let limiters = [0, 1].map(|_| Batched::boxed(&window(6), &mut state));
    assert_eq!(taken(&*limiters[0], 0, 0, 2), 2);
    Arc::new(limiters)
}

#[test]
fn batches_admit_exactly_the_limit_even_when_two_threads_share_one() {
    for numbers in [[0, 1], [0, 0]] {
        loom::model(move || {
            let limiters = busy_window();
            assert_eq!(on_two_threads(move |own| taken(&*limiters[own], numbers[own], 0, 3)), 4);
        });
    }
}

#[test]
fn a_thread_that_read_an_old_batch_cannot_spend_the_next_on_its_terms() {
    loom::model(|| {
        let batch = Arc::new(Batch::default());
        batch.fill(1, 9, Timestamp(0), 10);
        let shared = Arc::clone(&batch);
        let spender = thread::spawn(move || shared.spend(9, Timestamp(0), 1));
        let spent = batch.empty().unwrap().spent;
        // The same tokens and lifetime, under a limit that the spender does not have.
        batch.fill(1, 5, Timestamp(100), 10);
        let ticket = spender.join().unwrap();
        assert_eq!(ticket, (spent == 1).then_some(Timestamp(0)));
        assert_eq!(batch.empty().unwrap().spent, 0);
    });
}

#[test]
fn an_undo_gives_back_exactly_what_a_batch_gave() {
    loom::model(|| {
        let limiters = busy_window();
        let own = Arc::clone(&limiters);
        let kept = on_two_threads(move |thread| match thread {
            0 => own[0]
                .take(&claim(0, 0))
                .map(|it| own[0].undo(&claim(0, 0), it.ticket))
                .map_or(0, |()| 0),
            _ => taken(&*own[1], 1, 0, 2),
        });
        assert_eq!(kept + taken(&*limiters[0], 0, 0, 9), 4);
    });
}

#[test]
fn one_permit_goes_to_one_thread_even_on_a_new_key() {
    for make in [Single::boxed, Keyed::boxed] {
        loom::model(move || {
            let limiter: Arc<dyn Limiter> = make(
                &Limits {
                    max_keys: 9,
                    ..Limits::new(Permits::new(&Concurrency::new(1), true, false))
                },
                &mut None,
            )
            .into();
            assert_eq!(on_two_threads(move |thread| taken(&*limiter, thread, 0x700, 1)), 1);
        });
    }
}

#[test]
fn a_reservation_that_is_being_refunded_starts_no_ban() {
    loom::model(|| {
        let terms = Some(BanTerms { time: 9, max_keys: 9, reserves: true });
        let (inner, bans) = (Keyed::boxed(&window(1), &mut None), Arc::default());
        let limiter = Arc::new(Banning { inner, bans, terms });
        let shared = Arc::clone(&limiter);
        let admitted = on_two_threads(move |thread| {
            let claim = claim(thread, 0x700);
            let refund =
                |ticket| shared.settle(&claim, ticket, Some(Change::Refund { ticket, amount: 1 }));
            shared.take(&claim).into_iter().map(|grant| refund(grant.ticket)).count()
        });
        assert!(admitted > 0 && taken(&*limiter, 0, 0x700, 1) == 1);
    });
}

#[test]
fn a_breaker_that_two_threads_trip_refuses_the_next_call_of_each() {
    loom::model(|| {
        let written = toml::from_str("max_errors = 0\nmin_requests = 1").unwrap();
        let limiter: Arc<dyn Limiter> =
            Single::boxed(&Limits::new(CircuitBreaker::new(&written)), &mut None).into();
        let fail_and_call_again = move |thread| {
            let failure = Progress::Answered { latency: 0, outcome: Outcome::Failure };
            limiter.observe(&claim(thread, 0), Timestamp(1), failure);
            taken(&*limiter, thread, 0, 1)
        };
        assert_eq!(on_two_threads(fail_and_call_again), 0);
    });
}

#[test]
fn shards_that_evict_from_each_other_neither_deadlock_nor_lose_count() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let limiter: Arc<dyn Limiter> = Keyed::boxed(&window(1), &mut None).into();
        assert_eq!(taken(&*limiter, 0, 0x100, 1), 1);
        let shared = Arc::clone(&limiter);
        assert_eq!(
            on_two_threads(move |thread| taken(&*shared, thread, 0x200 + thread as u64, 1)),
            2
        );
        let remembered = [0x100, 0x200, 0x201]
            .iter()
            .filter(|key| limiter.check(&claim(0, **key)).is_err())
            .count();
        assert_eq!(limiter.keys(), remembered);
    });
}

/// Counts what comes back.
#[derive(Default)]
struct Refunds(std::sync::atomic::AtomicU32);

impl Payer for Refunds {
    fn take_back(self: Arc<Self>, _: Timestamp, cost: u32) {
        self.0.fetch_add(cost, std::sync::atomic::Ordering::Relaxed);
    }
}

#[test]
fn an_answer_from_redis_wakes_its_call_or_goes_back_once() {
    for caller_stays in [true, false] {
        loom::model(move || {
            let (pending, refunds) = (Arc::new(Pending::default()), Arc::new(Refunds::default()));
            let (store, payer) = (Arc::clone(&pending), Arc::clone(&refunds));
            let paid = Answer::Paid { ticket: Timestamp(1), cost: 3, until: Timestamp::NEVER };
            let reply = thread::spawn(move || store.resolve(paid, || payer));
            if caller_stays {
                loom::future::block_on(std::future::poll_fn(|it| pending.poll(it.waker())));
                assert!(matches!(pending.answer(), Answer::Paid { .. }));
                pending.spend();
            }
            drop(pending);
            reply.join().unwrap();
            let refunded = refunds.0.load(std::sync::atomic::Ordering::Relaxed);
            assert_eq!(refunded, if caller_stays { 0 } else { 3 });
        });
    }
}
