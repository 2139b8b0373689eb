//! What a decision of the whole engine shows only in a race, in a cluster or as memory.

mod forgetting;
mod scaling;
mod stocks;
mod undoing;

use super::breaker::Breaker;
use super::bucket::Bucket;
use super::queue::Queue;
use super::warm_up::Ramp;
use super::window::Window;
use super::{Ask, Circumstances, Denial, Strategy};
use crate::refusal::Retry;
use crate::rule::Rate;
use crate::time::{MILLISECOND, Timestamp};

fn at(milliseconds: u64) -> Timestamp {
    Timestamp(milliseconds * MILLISECOND)
}

fn ask(now: Timestamp, cost: u32) -> Ask<'static> {
    Ask { now, key: 0, cost, thread: 0, terms: &Circumstances::PLAIN }
}

fn window(per_second: u32, buckets: u32) -> Window {
    Window::new(Rate::per_second(per_second), buckets, Ramp::FLAT)
}

fn bucket(per_second: u32, burst: u64) -> Bucket {
    Bucket::new(Rate::per_second(per_second), burst, Ramp::FLAT)
}

fn queue(fields: &str) -> Queue {
    Queue::new(&toml::from_str(fields).unwrap(), Ramp::FLAT)
}

fn breaker() -> Breaker {
    let fields =
        "max_errors = 0\nmin_requests = 1\nwindow = '10s'\nopen_for = '5s'\nprobe_timeout = '2s'";
    Breaker::new(&toml::from_str(fields).unwrap())
}

#[track_caller]
fn take<S: Strategy>(strategy: &S, state: &mut S::State, now: u64, cost: u32) -> Timestamp {
    strategy.take(state, &ask(at(now), cost)).unwrap().ticket
}

fn remaining<S: Strategy>(strategy: &S, state: &S::State, now: u64) -> u64 {
    strategy.balance(state, &ask(at(now), 1)).unwrap().remaining
}

fn retry<T>(answer: Result<T, Denial>) -> Option<Retry> {
    match answer {
        Err(Denial::Refuse(_, retry)) => Some(retry),
        _ => None,
    }
}

fn after(milliseconds: u64) -> Option<Retry> {
    Some(Retry::After(milliseconds * MILLISECOND))
}
