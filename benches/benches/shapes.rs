//! Plots what each strategy makes of the same burst, on the manual clock.

use std::sync::Arc;

use tower_sentinel::internal::Validated;
use tower_sentinel::{Clock, ManualClock, Rules};
use tower_sentinel_benches::plot::{self, Legend, Line};
use tower_sentinel_core::{Decision, Engine, Target};
use tower_sentinel_tests::ms;

/// How many calls have been forwarded by each moment, when 400 a second come for 3 s.
fn forwarded(label: &str, strategy: &str) -> Line {
    let (clock, rules) = (
        ManualClock::new(),
        Rules::from_toml(&format!("[[rule]]\nresource = 'job'\n{strategy}")).unwrap(),
    );
    let engine = Engine::new(rules.set().clone(), Some(Arc::new(clock.clone())), None, None);
    let times = (0..1200).filter_map(|number| {
        clock.set(ms(5) * number / 2);
        match engine.decide(&Target::named("job")) {
            Decision::Pass(_) => Some(clock.now()),
            Decision::Wait(waiting) => Some(clock.now() + waiting.remaining()),
            _ => None,
        }
    });
    let times: Vec<f64> = times.map(|time| time.as_secs_f64()).collect();
    let points = (0..=160)
        .map(|step| f64::from(step) / 40.0)
        .map(|at| (at, times.partition_point(|time| *time < at) as f64));
    (label.to_owned(), points.filter(|point| point.1 <= 600.0).collect())
}

fn main() {
    let lines = [
        forwarded("offered: 400/s for 3 s", "window = { rate = '1000/s' }"),
        forwarded("window 100/s", "window = { rate = '100/s' }"),
        forwarded("bucket 100/s, burst 200", "bucket = { rate = '100/s', burst = 200 }"),
        forwarded("queue 100/s, max_wait 500ms", "queue = { rate = '100/s' }"),
        forwarded(
            "the bucket, warming over 3 s",
            "bucket = { rate = '100/s', burst = 200, warm_up = { over = '3s' } }",
        ),
    ];
    plot::draw(
        "strategies",
        ("seconds", 4.0),
        ("requests forwarded so far", 600.0),
        Legend::LowerRight,
        &lines,
    )
    .unwrap();
}
