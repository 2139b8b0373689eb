//! What the benchmarks share.

pub mod plot;

use std::process::Command;
use std::time::Instant;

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

/// This process's resident memory, in bytes.
pub fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("the benchmarks run on Linux");
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<f64>().ok()
    });
    1024.0 * kibibytes.expect("the kernel reports RssAnon")
}

/// The part that this process was started to play, if [`in_role`] started it.
pub fn role() -> Option<String> {
    std::env::var("BENCH_ROLE").ok()
}

/// A command that runs this benchmark again in another part, on the first core.
pub fn in_role(role: &str) -> Command {
    let mut command = Command::new("taskset");
    command
        .args(["-c", "0"])
        .arg(std::env::current_exe().expect("it has a path"))
        .env("BENCH_ROLE", role);
    command
}

/// Whether the command line asks for the case with this name. With no words, it asks for all.
pub fn is_wanted(name: &str) -> bool {
    let words: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word.as_str()))
}
