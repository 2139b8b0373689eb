//! The engine applies a pattern to exactly the paths that it matches. The input is both, on two lines.
#![no_main]

use std::sync::Arc;

use tower_sentinel::internal::Validated;
use tower_sentinel::rule::{Rate, Resource, Rule, Window};
use tower_sentinel::{ManualClock, Rules, internal::call_of};
use tower_sentinel_core::rule::{Method, Pattern};
use tower_sentinel_core::{Decision, Engine};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((resource, target)) = text.split_once('\n') else { return };
    let (Ok(Pattern::Path(pattern)), Ok(request)) =
        (Pattern::parse(&Resource::from(resource)), http::Request::get(target).body(()))
    else {
        return;
    };
    let rules = Rules::builder()
        .rule(Rule::new(resource).window(Window::new(Rate::per_second(0))))
        .build()
        .unwrap();
    let engine = Engine::new(rules.set().clone(), Some(Arc::new(ManualClock::new())), None, None);
    let is_refused = matches!(engine.decide(&call_of(&request)), Decision::Refuse(_));
    assert_eq!(is_refused, pattern.matches(Method::GET, request.uri().path()));
});
