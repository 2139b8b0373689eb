//! The scripts on a real Redis decide as local rules do, given the same calls at the same times.
//!
//! All times are microseconds. Leases are the node's doing, and are tested with the floods.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tower_sentinel::{ManualClock, Refusal, Sentinel};
use tower_sentinel_tests::frozen;
use tower_sentinel_tests::redis_server::RedisServer;

use crate::virtual_redis::{PRELUDE, redis_time};

macro_rules! lua {
    ($name:literal) => {
        include_str!(concat!("../../../crates/tower-sentinel-redis/src/lua/", $name, ".lua"))
    };
}

/// One budget in Redis.
struct Script {
    connection: redis::Connection,
    hash: String,
}

impl Script {
    /// Returns the tokens granted, and the wait.
    fn order(&mut self, now: u64, step: Step, life: u64, limits: [f64; 2]) -> (u64, u64) {
        let asked = [2, step.cost, step.cost * step.calls, 0, life, 1, 0, 0, 0].map(|it| it as f64);
        let packed: Vec<u8> = asked.iter().chain(&limits).flat_map(|it| it.to_le_bytes()).collect();
        let (reply,): (Vec<u8>,) = redis::cmd("EVALSHA")
            .arg((&self.hash, 2, "budget", "account", packed, ""))
            .arg(redis_time(Duration::from_micros(now)))
            .query(&mut self.connection)
            .unwrap();
        let number = |place: usize| f64::from_le_bytes(reply.as_chunks().0[place]).ceil() as u64;
        (number(0), number(1))
    }
}

/// Runs `test` on seeded cases, each with a new budget.
fn for_all<S: Strategy>(source: &str, cases: S, test: impl Fn(&mut Script, S::Value)) {
    let server = RedisServer::start(&[]);
    let mut connection = server.connect();
    let source = [PRELUDE, lua!("opening"), source, lua!("closing")].concat();
    let hash = redis::cmd("SCRIPT").arg("LOAD").arg(source).query(&mut connection).unwrap();
    let script = RefCell::new(Script { connection, hash });
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |case| {
        let script = &mut *script.borrow_mut();
        redis::cmd("FLUSHALL").exec(&mut script.connection).unwrap();
        test(script, case);
        Ok(())
    });
    outcome.unwrap();
}

/// The time between two steps. Mistakes hide at the edges, so most pauses aim at one.
#[derive(Clone, Copy, Debug)]
enum Pause {
    None,
    /// In thousandths of the period.
    Part(u64),
    UntilRetry,
    UntilJustBeforeRetry,
}

/// After a pause, some calls of one cost come together.
#[derive(Clone, Copy, Debug)]
struct Step {
    pause: Pause,
    cost: u64,
    calls: u64,
}

impl Step {
    fn time(self, now: u64, period: u64, retry_at: u64) -> u64 {
        match self.pause {
            Pause::None => now,
            Pause::Part(thousandths) => now + period * thousandths / 1000,
            Pause::UntilRetry => now.max(retry_at),
            Pause::UntilJustBeforeRetry => now.max(retry_at.saturating_sub(1)),
        }
    }
}

fn steps(largest_cost: u64, most_calls: u64) -> impl Strategy<Value = Vec<Step>> {
    let pause = prop_oneof![
        8 => Just(Pause::None),
        8 => (0..40u64).prop_map(Pause::Part),
        1 => (0..2500u64).prop_map(Pause::Part),
        3 => Just(Pause::UntilRetry),
        3 => Just(Pause::UntilJustBeforeRetry),
    ];
    let step = (pause, prop_oneof![Just(1), 1..=largest_cost], 1..=most_calls);
    prop::collection::vec(step.prop_map(|(pause, cost, calls)| Step { pause, cost, calls }), 1..80)
}

fn periods() -> impl Strategy<Value = u64> {
    prop::sample::select(vec![100_000, 1_000_000, 7_000_000, 60_000_000, 3_600_000_000])
}

/// The same rule, in this process.
struct Local {
    sentinel: Sentinel,
    clock: ManualClock,
}

impl Local {
    fn new(strategy: &str) -> Self {
        let (layer, clock) = frozen(&format!("[[rule]]\nresource = 'job'\n{strategy}"));
        Self { sentinel: layer.handle(), clock }
    }

    fn set_time(&self, now: u64) {
        self.clock.set(Duration::from_micros(now));
    }

    /// Returns the tokens granted, and the retry time if a call was refused.
    fn order(&self, now: u64, step: Step) -> (u64, Option<u64>) {
        self.set_time(now);
        for admitted in 0..step.calls {
            let call = self.sentinel.enter("job").cost(step.cost as u32);
            if let Err(refusal) = call.now_or_never().unwrap() {
                return (admitted * step.cost, Some(retry_time(&refusal)));
            }
        }
        (step.calls * step.cost, None)
    }
}

/// Rounded up, as the scripts do.
fn retry_time(refusal: &Refusal) -> u64 {
    refusal.retry_after().unwrap().as_nanos().div_ceil(1000) as u64
}

/// Redis counts a grant for the period plus the lease's life. With so many buckets, the local rule
/// counts call by call.
fn exact_window(limit: u64, period: u64, life: u64) -> Local {
    Local::new(&format!("window = {{ rate = '{limit}/{}us', buckets = 1000 }}", period + life))
}

fn lives() -> impl Strategy<Value = u64> {
    prop::sample::select(vec![0, 5_000, 50_000, 500_000])
}

#[test]
#[ignore = "needs redis-server"]
fn a_window_of_up_to_a_hundred_gives_the_local_verdicts_and_retry_times() {
    let limits = prop_oneof![1..=10u64, 1..=100u64, Just(100)];
    let cases = limits.prop_flat_map(|limit| (Just(limit), periods(), lives(), steps(limit, 3)));
    for_all(lua!("window"), cases, |script, (limit, period, life, steps)| {
        let (local, mut now, mut retry_at) = (exact_window(limit, period, life), 0, 0);
        for step in steps {
            now = step.time(now, period, retry_at);
            let (granted, wait) = script.order(now, step, life, [limit as f64, period as f64]);
            let retry = (granted < step.cost * step.calls).then_some(wait);
            assert_eq!((granted, retry), local.order(now, step), "{step:?} at {now}");
            retry_at = now + wait;
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_larger_window_is_never_laxer_than_the_local_rule_and_at_most_a_hundredth_late() {
    let cases = (101..=1000u64)
        .prop_flat_map(|limit| (Just(limit), periods(), lives(), steps(limit / 3, 1)));
    for_all(lua!("window"), cases, |script, (limit, period, life, steps)| {
        let (local, mut now, mut retry_at) = (exact_window(limit, period, life), 0, 0);
        let mut admitted: Vec<(u64, u64)> = Vec::new();
        for step in steps {
            now = step.time(now, period, retry_at);
            let (granted, wait) = script.order(now, step, life, [limit as f64, period as f64]);
            retry_at = now + wait;
            if granted > 0 {
                assert_eq!((granted, None), local.order(now, step), "{step:?} at {now}");
                admitted.push((now, granted));
                continue;
            }
            // Asking the local rule could spend from it, so refusals are judged by the history.
            let fits = |at: u64, span: u64| {
                let counted = admitted.iter().filter(|(time, _)| time + span > at);
                counted.map(|(_, cost)| cost).sum::<u64>() + step.cost <= limit
            };
            assert!(wait > 0 && fits(retry_at, period + life), "too early: {step:?} at {now}");
            let longest = period + life + period / 100;
            assert!(!fits(retry_at - 1, longest), "too late: {step:?} at {now}");
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_bucket_gives_the_local_verdicts_and_retry_times() {
    let sizes = || prop_oneof![1..=10u64, 1..=5000u64];
    let cases = sizes()
        .prop_flat_map(move |burst| (sizes(), periods(), Just(burst), lives(), steps(burst, 3)));
    for_all(lua!("bucket"), cases, |script, (count, period, burst, life, steps)| {
        let local =
            Local::new(&format!("bucket = {{ rate = '{count}/{period}us', burst = {burst} }}"));
        let (limits, mut now, mut retry_at) = ([count as f64 / period as f64, burst as f64], 0, 0);
        for step in steps {
            now = step.time(now, period, retry_at);
            let (granted, wait) = script.order(now, step, life, limits);
            let retry = (granted < step.cost * step.calls).then_some(wait);
            assert_eq!((granted, retry), local.order(now, step), "{step:?} at {now}");
            retry_at = now + wait;
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_queue_gives_the_local_verdicts_waits_and_retry_times() {
    // The longest wait is in tenths of the period, so it is often a whole number of gaps.
    let cases = prop_oneof![1..=12u64, 1..=300u64]
        .prop_flat_map(|count| (Just(count), periods(), 0..=20u64, steps(count, 1)));
    for_all(lua!("queue"), cases, |script, (count, period, tenths, steps)| {
        let max_wait = period * tenths / 10;
        let local = Local::new(&format!(
            "queue = {{ rate = '{count}/{period}us', max_wait = '{max_wait}us' }}"
        ));
        let limits = [period as f64 / count as f64, max_wait as f64];
        let (mut now, mut retry_at, mut waiting) = (0, 0, VecDeque::new());
        for step in steps {
            now = step.time(now, period, retry_at);
            release(&local, &mut waiting, now);
            let (granted, wait) = script.order(now, step, 0, limits);
            let mut call = local.sentinel.enter("job").cost(step.cost as u32);
            let verdict = (&mut call).now_or_never();
            match verdict.map(|it| it.map(drop).map_err(|refusal| retry_time(&refusal))) {
                Some(Ok(())) => assert_eq!((granted, wait), (step.cost, 0), "{step:?} at {now}"),
                Some(Err(retry)) => {
                    assert_eq!((granted, wait), (0, max_wait + retry), "{step:?} at {now}");
                    retry_at = now + retry;
                }
                None => {
                    assert!(granted == step.cost && wait > 0, "{step:?} at {now}");
                    waiting.push_back((now + wait, call));
                }
            }
        }
        release(&local, &mut waiting, now + max_wait);
        assert!(waiting.is_empty());
    });
}

/// Moves the clock to `until`. Each local call must leave in the microsecond that Redis gave it.
fn release(local: &Local, waiting: &mut VecDeque<(u64, tower_sentinel::Enter<'_>)>, until: u64) {
    while let Some((due, call)) = waiting.front_mut().filter(|(due, _)| *due <= until) {
        local.set_time(*due - 1);
        assert!(call.now_or_never().is_none(), "it left before {due}");
        local.set_time(*due);
        assert!(call.now_or_never().is_some_and(|it| it.is_ok()), "it did not leave at {due}");
        waiting.pop_front();
    }
    local.set_time(until);
}
