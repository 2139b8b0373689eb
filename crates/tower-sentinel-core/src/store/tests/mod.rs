//! What a decision of the whole engine shows only in a race, in a cluster or as memory.

mod batches;
mod forgetting;
mod scaling;
mod undoing;

use super::limiter::Limits;
use super::locked::{Keyed, Single};
use crate::refusal::Retry;
use crate::rule::Rate;
use crate::strategy::breaker::circuit::CircuitBreaker;
use crate::strategy::bucket::TokenBucket;
use crate::strategy::queue::LeakyBucket;
use crate::strategy::warm_up::Ramp;
use crate::strategy::window::SlidingWindow;
use crate::strategy::{Algorithm, Claim, Denial, Outcome, Progress};
use crate::time::{MILLISECOND, Timestamp};

fn at(milliseconds: u64) -> Timestamp {
    Timestamp(milliseconds * MILLISECOND)
}

fn claim(now: Timestamp, cost: u32) -> Claim<'static> {
    Claim::new(now, 0, cost)
}

fn window(per_second: u32, buckets: u32) -> SlidingWindow {
    SlidingWindow::new(Rate::per_second(per_second), buckets, Ramp::FLAT)
}

fn bucket(per_second: u32, burst: u64) -> TokenBucket {
    TokenBucket::new(Rate::per_second(per_second), burst, Ramp::FLAT)
}

fn queue(fields: &str) -> LeakyBucket {
    LeakyBucket::new(&toml::from_str(fields).unwrap(), Ramp::FLAT, false)
}

fn breaker() -> CircuitBreaker {
    let fields =
        "max_errors = 0\nmin_requests = 1\nwindow = '10s'\nopen_for = '5s'\nprobe_timeout = '2s'";
    CircuitBreaker::new(&toml::from_str(fields).unwrap())
}

#[track_caller]
fn take<S: Algorithm>(strategy: &S, state: &mut S::State, now: u64, cost: u32) -> Timestamp {
    strategy.take(state, &claim(at(now), cost)).unwrap().ticket
}

fn remaining<S: Algorithm>(strategy: &S, state: &S::State, now: u64) -> u64 {
    strategy.balance(state, &claim(at(now), 1)).unwrap().remaining
}

fn retry<T>(answer: Result<T, Denial>) -> Option<Retry> {
    match answer {
        Err(Denial::Refuse(_, retry)) => Some(retry),
        _ => None,
    }
}
