//! limitador, on Redis with and without its cache.

use std::collections::HashMap;
use std::time::Duration;

use limitador::AsyncRateLimiter;
use limitador::limit::{Context, Expression, Limit, Namespace};
use limitador::storage::AsyncCounterStorage;
use limitador::storage::redis::{AsyncRedisStorage, CachedRedisStorageBuilder};

pub struct Limitador(AsyncRateLimiter, Vec<Context<'static>>, Namespace);

impl Limitador {
    pub async fn start(is_cached: bool, url: &str, limit: u64, keys: Vec<String>) -> Self {
        // It writes back as often as trypema, where its default is once a second.
        let cached = CachedRedisStorageBuilder::new(url).flushing_period(Duration::from_millis(10));
        let storage: Box<dyn AsyncCounterStorage> = match is_cached {
            true => Box::new(cached.max_cached_counters(2 * keys.len()).build().await.unwrap()),
            false => Box::new(AsyncRedisStorage::new(url).await.unwrap()),
        };
        let limiter = AsyncRateLimiter::new_with_storage(storage);
        limiter.add_limit(Limit::new("job", limit, 60, [], [Expression::parse("key").unwrap()]));
        let context = |key| HashMap::from([("key".to_owned(), key)]).into();
        Self(limiter, keys.into_iter().map(context).collect(), "job".into())
    }

    pub async fn admits(&self, key: usize) -> bool {
        !self.0.check_rate_limited_and_update(&self.2, &self.1[key], 1).await.unwrap().limited
    }
}
