//! Overload protection, in seeded virtual time.

mod evidence;
mod explicit;
mod known_services;
mod random_services;
mod runtime;
mod service;

const ADAPTIVE: &str = "[overload]\nadaptive = true\n";

fn exponential(random: &mut fastrand::Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}
