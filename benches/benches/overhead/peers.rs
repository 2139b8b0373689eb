//! The peers, set up for the same jobs.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::Request;
use sentinel_core::base::TrafficType;
use tower::Service;
use tower_governor::GovernorError;
use tower_governor::key_extractor::KeyExtractor;

/// tower_governor's layer, with a quota that never runs out or one that is spent by one request.
#[macro_export]
macro_rules! governor {
    ($key:expr, $passes:expr) => {{
        let (nanos, burst) = if $passes { (1, 1_000_000_000) } else { (3_600_000_000_000, 1) };
        let config = tower_governor::governor::GovernorConfigBuilder::default()
            .key_extractor($key)
            .per_nanosecond(nanos)
            .burst_size(burst)
            .finish();
        tower_governor::GovernorLayer::<_, _, axum::body::Body>::new(config.unwrap())
    }};
}

#[derive(Clone)]
pub struct ByApiKey;

impl KeyExtractor for ByApiKey {
    type Key = Vec<u8>;

    fn extract<T>(&self, request: &Request<T>) -> Result<Vec<u8>, GovernorError> {
        request
            .headers()
            .get("x-api-key")
            .map(|key| key.as_bytes().to_vec())
            .ok_or(GovernorError::UnableToExtractKey)
    }
}

pub fn load_sentinel_core(resource: &str, threshold: f64) {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| {
        // Its defaults write metric logs to the home folder.
        let mut config = sentinel_core::config::ConfigEntity::new();
        config.config.log.metric.flush_interval_sec = 0;
        sentinel_core::init_with_config(config).unwrap();
    });
    sentinel_core::flow::load_rules(vec![Arc::new(sentinel_core::flow::Rule {
        resource: resource.into(),
        threshold,
        ..Default::default()
    })]);
}

/// sentinel-core's entry and exit, and whether it passed.
pub fn enter_sentinel_core(resource: &str) -> bool {
    let entry = sentinel_core::EntryBuilder::new(resource.to_owned())
        .with_traffic_type(TrafficType::Inbound)
        .build();
    entry.map(|entry| entry.exit()).is_ok()
}

/// The least that a layer over sentinel-core could do: it builds no refusal, and boxes nothing.
#[derive(Clone)]
pub struct SentinelCore<S> {
    pub inner: S,
    pub passes: bool,
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for SentinelCore<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        assert_eq!(enter_sentinel_core(request.uri().path()), self.passes);
        self.inner.call(request)
    }
}
