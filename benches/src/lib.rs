//! What the benchmarks share.

use std::time::Instant;

use tower_sentinel::{Rules, SentinelLayer};

/// Benchmarks are the one place that must read the real clock.
#[allow(clippy::disallowed_methods)]
pub fn now() -> Instant {
    Instant::now()
}

/// The value that `share` of the samples do not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get(((sorted.len().max(1) - 1) as f64 * share).round() as usize)
        .copied()
        .unwrap_or(f64::NAN)
}

/// The middle sample.
pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// A layer with these rules.
pub fn layer(rules: &str) -> SentinelLayer {
    SentinelLayer::new(Rules::from_toml(rules).expect("the benchmark's rules are valid"))
}

/// Whether the command line asks for the case with this name. With no words, it asks for all.
pub fn is_wanted(name: &str) -> bool {
    let words: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word.as_str()))
}
