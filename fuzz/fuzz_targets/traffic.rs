//! A line of traffic is read or rejected, and its times fit the virtual clock.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/tower-sentinel-cli/src/replay/access_log.rs"]
mod access_log;
#[path = "../../crates/tower-sentinel-cli/src/replay/arrival.rs"]
mod arrival;
#[path = "../../crates/tower-sentinel-cli/src/replay/json_lines.rs"]
mod json_lines;

libfuzzer_sys::fuzz_target!(|line: &str| {
    for arrival in
        [access_log::AccessLog::new(|_| true).parse(line).ok().flatten(), json_lines::parse(line).ok()]
            .into_iter()
            .flatten()
    {
        assert!(u64::try_from((arrival.at + arrival.latency).as_nanos()).is_ok());
    }
});
