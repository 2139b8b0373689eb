//! Every interleaving of the protocols that threads share.
//! Run with `RUSTFLAGS="--cfg sentinel_loom" cargo test -p tower-sentinel-core --lib --release`.

use std::sync::Arc;

use loom::thread;

use crate::cluster::{Answer, Ticket};
use crate::rule::Rate;
use crate::stats::{Counter, Shard, Totals};
use crate::strategy::breaker::Breaker;
use crate::strategy::concurrency::Concurrency;
use crate::strategy::stock::Stock;
use crate::strategy::stocked_window::StockedWindow;
use crate::strategy::warm_up::Ramp;
use crate::strategy::window::Window;
use crate::strategy::{Ask, Circumstances, Keyed, Limiter, Limits, Progress, Single};
use crate::time::Timestamp;

fn ask(thread: u32, key: u64) -> Ask<'static> {
    Ask { now: Timestamp(1), key, cost: 1, thread, terms: &Circumstances::PLAIN }
}

fn window(limit: u32) -> Limits<Window> {
    Limits { max_keys: 1, ..Limits::new(Window::new(Rate::per_second(limit), 1, Ramp::FLAT)) }
}

fn on_two_threads(work: impl Fn(u32) -> usize + Send + Sync + 'static) -> usize {
    let work = Arc::new(work);
    let other = Arc::clone(&work);
    let second = thread::spawn(move || other(1));
    work(0) + second.join().unwrap()
}

fn taken(limiter: &dyn Limiter, thread: u32, key: u64, of: usize) -> usize {
    (0..of).filter(|_| limiter.take(&ask(thread, key)).is_ok()).count()
}

#[test]
fn stocks_admit_exactly_the_limit() {
    loom::model(|| {
        let limiter: Arc<dyn Limiter> = StockedWindow::boxed(&window(6), &mut None).into();
        // This makes the stocks, which loom cannot see being shared through a `OnceLock`.
        assert_eq!(taken(&*limiter, 0, 0, 2), 2);
        assert_eq!(on_two_threads(move |thread| taken(&*limiter, thread, 0, 3)), 4);
    });
}

#[test]
fn a_stock_that_two_threads_share_is_never_spent_twice() {
    loom::model(|| {
        let limiter: Arc<dyn Limiter> = StockedWindow::boxed(&window(6), &mut None).into();
        assert_eq!(taken(&*limiter, 0, 0, 2), 2);
        assert_eq!(on_two_threads(move |_| taken(&*limiter, 0, 0, 3)), 4);
    });
}

#[test]
fn a_thread_that_read_an_old_batch_cannot_spend_the_next_on_its_terms() {
    loom::model(|| {
        let stock = Arc::new(Stock::default());
        stock.fill(1, 9, Timestamp(0), 10);
        let shared = Arc::clone(&stock);
        let spender = thread::spawn(move || shared.spend(9, Timestamp(0), 1));
        let spent = stock.empty().unwrap().spent;
        // The same tokens and lifetime, under a limit that the spender does not have.
        stock.fill(1, 5, Timestamp(100), 10);
        let ticket = spender.join().unwrap();
        assert_eq!(ticket, (spent == 1).then_some(Timestamp(0)));
        assert_eq!(stock.empty().unwrap().spent, 0);
    });
}

#[test]
fn an_undo_gives_back_exactly_what_a_stock_gave() {
    loom::model(|| {
        let limiter: Arc<dyn Limiter> = StockedWindow::boxed(&window(6), &mut None).into();
        assert_eq!(taken(&*limiter, 0, 0, 2), 2);
        let shared = Arc::clone(&limiter);
        let kept = on_two_threads(move |thread| match thread {
            0 => shared
                .take(&ask(0, 0))
                .map(|grant| shared.undo(&ask(0, 0), grant.ticket))
                .map_or(0, |()| 0),
            _ => taken(&*shared, 1, 0, 2),
        });
        assert_eq!(kept + taken(&*limiter, 0, 0, 9), 4);
    });
}

#[test]
fn one_permit_goes_to_one_thread_even_on_a_new_key() {
    for make in [Single::boxed, Keyed::boxed] {
        loom::model(move || {
            let limiter: Arc<dyn Limiter> =
                make(&Limits { max_keys: 9, ..Limits::new(Concurrency { limit: 1 }) }, &mut None)
                    .into();
            assert_eq!(on_two_threads(move |thread| taken(&*limiter, thread, 0x700, 1)), 1);
        });
    }
}

#[test]
fn a_breaker_that_two_threads_trip_refuses_the_next_call_of_each() {
    loom::model(|| {
        let written = toml::from_str("max_errors = 0\nmin_requests = 1").unwrap();
        let limiter: Arc<dyn Limiter> =
            Single::boxed(&Limits::new(Breaker::new(&written)), &mut None).into();
        let fail_and_call_again = move |thread| {
            let failure = Progress::Answered { latency: 0, failed: true };
            limiter.observe(&ask(thread, 0), Timestamp(1), &failure);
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
            on_two_threads(move |thread| taken(&*shared, thread, 0x200 + u64::from(thread), 1)),
            2
        );
        let remembered = [0x100, 0x200, 0x201]
            .iter()
            .filter(|key| limiter.check(&ask(0, **key)).is_err())
            .count();
        assert_eq!(limiter.census(Timestamp(1)).keys, remembered);
    });
}

#[test]
fn a_reader_never_sees_more_calls_ended_than_passed() {
    loom::model(|| {
        let shards = Arc::new([Shard::new(), Shard::new()]);
        let writer = Arc::clone(&shards);
        let call = thread::spawn(move || {
            writer[0].as_owner().count(Counter::Passed);
            writer[1].as_guest().count(Counter::Succeeded);
        });
        assert!(Totals::of(shards.iter()).in_flight <= 1);
        call.join().unwrap();
    });
}

#[test]
fn an_answer_from_the_store_always_wakes_its_call() {
    loom::model(|| {
        let ticket = Arc::new(Ticket::default());
        let store = Arc::clone(&ticket);
        thread::spawn(move || store.resolve(Answer::Failed));
        loom::future::block_on(std::future::poll_fn(|context| ticket.poll(context.waker())));
        assert!(ticket.answer().is_some());
    });
}
