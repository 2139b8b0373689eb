//! Servers and clients on loopback, for the integration tests and benchmarks.
#![allow(missing_docs, missing_debug_implementations)]

pub mod proxy;
pub mod redis_server;
pub mod web;

use std::process::Child;
use std::time::{Duration, SystemTime};

use tower_sentinel::{ManualClock, Rules, SentinelLayer};

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn layer(rules: &str) -> SentinelLayer {
    SentinelLayer::new(Rules::from_toml(rules).unwrap())
}

/// A layer on a clock that stands still until it is moved.
pub fn frozen(rules: &str) -> (SentinelLayer, ManualClock) {
    let clock = ManualClock::new();
    (SentinelLayer::builder().clock(clock.clone()).build(Rules::from_toml(rules).unwrap()), clock)
}

#[allow(clippy::disallowed_methods, reason = "it is the one clock that processes share")]
pub fn wall_time() -> SystemTime {
    SystemTime::now()
}

/// Waits for a condition, and fails if it has not come in twenty seconds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(ms(10)).await;
        }
    };
    assert!(tokio::time::timeout(ms(20_000), waiting).await.is_ok(), "never happened: {what}");
}

/// A port that was free a moment ago, below those that the system hands out by itself.
pub fn free_port() -> u16 {
    static TRIED: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let next = || {
        12_000
            + ((std::process::id() * 211
                + TRIED.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
                % 8000) as u16
    };
    std::iter::repeat_with(next)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// A child process that ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(doctest)]
mod snippets;
