//! Whatever loads, as Sentinel's JSON or as TOML, loads again from its TOML and can decide.
#![no_main]

use std::sync::Arc;

use tower_sentinel::internal::Validated;
use tower_sentinel::{Loader, ManualClock, internal::call_of};
use tower_sentinel_core::Engine;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(rules) = Loader::offline().sentinel_json(text).or_else(|_| Loader::offline().toml(text))
    else {
        return;
    };
    assert_eq!(
        Loader::offline().toml(&rules.to_toml()).unwrap().set().to_file(),
        rules.set().to_file()
    );
    let engine = Engine::new(rules.set().clone(), Some(Arc::new(ManualClock::new())), None, None);
    drop([0; 3].map(|_| engine.decide(&call_of(&http::Request::get("/a").body(()).unwrap()))));
    assert!(engine.stats().resources.iter().all(|resource| resource.in_flight == 0));
});
