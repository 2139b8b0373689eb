//! One node of each limiter, with a limit a minute for each key. Keys are made ahead, in the form
//! that each takes.

use std::sync::Arc;

use tower_sentinel::Sentinel;
use tower_sentinel_tests::{layer, until};
use trypema::hybrid::HybridRateLimiterProvider;
use trypema::redis::{RedisKey, RedisRateLimiterProvider};
use trypema::{BucketSize, RateLimit, RateLimitDecision, RateLimiterBuilder, WindowSize};

#[cfg(with_limitador)]
use crate::limitador::Limitador;

pub const NAMES: &[&str] = &[
    "tower-sentinel",
    "trypema, Redis",
    "trypema, hybrid",
    #[cfg(with_limitador)]
    "limitador, Redis",
    #[cfg(with_limitador)]
    "limitador, cached",
];

pub enum Node {
    Ours(Sentinel, Vec<String>),
    Trypema(Arc<RedisRateLimiterProvider>, Vec<RedisKey>, RateLimit),
    Hybrid(Arc<HybridRateLimiterProvider>, Vec<RedisKey>, RateLimit),
    #[cfg(with_limitador)]
    Limitador(Limitador),
}

impl Node {
    pub async fn start(name: &str, url: &str, limit: u64, keys: usize) -> Self {
        let keys: Vec<String> = (0..keys).map(|key| format!("tenant-{key}")).collect();
        if name == NAMES[0] {
            let rule = format!(
                "resource = 'job'\nkey = 'arg:0'\ncluster = true\nwindow = {{ rate = '{limit}/min' }}"
            );
            let sentinel = layer(&format!("cluster.redis = '{url}'\n[[rule]]\n{rule}")).handle();
            until("it is connected", async || sentinel.stats().cluster.unwrap().connected).await;
            return Self::Ours(sentinel, keys);
        }
        #[cfg(with_limitador)]
        if name.starts_with("limitador") {
            return Self::Limitador(
                Limitador::start(name.ends_with("cached"), url, limit, keys).await,
            );
        }
        let patient = redis::aio::ConnectionManagerConfig::new().set_response_timeout(None);
        let connection = redis::Client::open(url)
            .unwrap()
            .get_connection_manager_with_config(patient)
            .await
            .unwrap();
        let keys = keys.into_iter().map(|key| RedisKey::try_from(key).unwrap()).collect();
        let (window, slice) =
            (WindowSize::minutes_or_panic(1), BucketSize::milliseconds_or_panic(600));
        let rate = RateLimit::per_minute_or_panic(limit as f64);
        if name.ends_with("hybrid") {
            let built = HybridRateLimiterProvider::builder(connection)
                .window_size(window)
                .bucket_size(slice)
                .build();
            return Self::Hybrid(built.unwrap(), keys, rate);
        }
        let built = RedisRateLimiterProvider::builder(connection)
            .window_size(window)
            .bucket_size(slice)
            .build();
        Self::Trypema(built.unwrap(), keys, rate)
    }

    pub async fn admits(&self, key: usize) -> bool {
        let is_allowed = |decision| matches!(decision, RateLimitDecision::Allowed);
        match self {
            Self::Ours(sentinel, keys) => sentinel.enter("job").arg(&*keys[key]).await.is_ok(),
            Self::Trypema(limiter, keys, rate) => {
                is_allowed(limiter.absolute().inc(&keys[key], rate, 1).await.unwrap())
            }
            Self::Hybrid(limiter, keys, rate) => {
                match limiter.absolute().try_inc(keys[key].as_key_ref(), 1).unwrap() {
                    Some(decision) => is_allowed(decision),
                    None => is_allowed(limiter.absolute().inc(&keys[key], rate, 1).await.unwrap()),
                }
            }
            #[cfg(with_limitador)]
            Self::Limitador(limiter) => limiter.admits(key).await,
        }
    }

    /// Our figures must not come from `on_outage`.
    pub fn assert_sound(&self) {
        if let Self::Ours(sentinel, _) = self {
            let cluster = sentinel.stats().cluster.unwrap();
            assert_eq!((cluster.unanswered, cluster.backlogged), (0, 0));
        }
    }
}
