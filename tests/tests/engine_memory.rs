//! Memory follows use. One test, as it measures the whole process's heap.

use std::collections::VecDeque;
use std::sync::Barrier;

use futures_util::FutureExt;
use peak_alloc::PeakAlloc;
use tower::{Layer, Service};
use tower_sentinel::{Rules, Sentinel, SentinelLayer};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const KB: usize = 1000;
const MB: usize = 1000 * KB;

fn keyed_rules(count: usize) -> String {
    let rule = |number| {
        format!("[[rule]]\nresource = 'job{number}'\nkey = 'arg:0'\nwindow = {{ rate = '1/h' }}\n")
    };
    (0..count).map(rule).collect()
}

fn call_each(sentinel: &Sentinel, count: usize) {
    for number in 0..count {
        sentinel.enter(&format!("job{number}")).arg("a").now_or_never().unwrap().ok();
    }
}

/// Runs `work` on so many threads, which all live until the last has done it.
fn on_threads(count: usize, work: impl Fn() + Sync) {
    let all_done = Barrier::new(count);
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..count).map(|_| scope.spawn(|| (work(), all_done.wait()))).collect();
        // Unlike the end of the scope, a join waits for the thread's destructors.
        threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
    });
}

fn a_keyed_rule_with_one_key_is_small() {
    let (text, before) = (keyed_rules(10_000), HEAP.current_usage() as isize);
    let sentinel = frozen(&text).0.handle();
    (0..2).for_each(|_| call_each(&sentinel, 10_000));
    let each = (HEAP.current_usage() as isize - before) as usize / 10_000;
    println!("{each} bytes a rule");
    assert!(each < 10 * KB, "{each} bytes a rule");
}

fn ended_threads_and_old_rules_keep_nothing() {
    let empty = HEAP.current_usage();
    let sentinel = frozen(&keyed_rules(1000)).0.handle();
    on_threads(2, || call_each(&sentinel, 1000));
    let warm = HEAP.current_usage();
    on_threads(512, || call_each(&sentinel, 1000));
    let grown = HEAP.current_usage().saturating_sub(warm);
    println!("{grown} bytes after 512 threads");
    assert!(grown < MB, "{grown} bytes after 512 threads");
    assert_eq!(sentinel.stats().resource("job7").unwrap().total.refused, 513);

    // This thread is idle, and has a call in flight.
    call_each(&sentinel, 1000);
    let _entry = sentinel.enter("job0").arg("b").now_or_never();
    sentinel.replace(Rules::default()).unwrap();
    let left = HEAP.current_usage() - empty;
    println!("{left} bytes for 1,000 resources' statistics");
    assert!(left < 2 * MB, "{left} bytes for 1,000 resources' statistics");
}

fn invented_names_take_little_and_crowd_out_no_route() {
    for length in [4000, 2000, 10] {
        let before = HEAP.current_usage();
        let named = SentinelLayer::builder()
            .resource(|request| request.header("x-operation").map(Into::into));
        let layer = named.build(Rules::default());
        let app = anything().route("/late", axum::routing::get(async || "ok")).layer(layer.clone());
        for number in 0..20_000 {
            status(&app, request("/").header("x-operation", format!("{number:0length$}")))
                .now_or_never();
        }
        let grown = HEAP.current_usage() - before;
        println!("{grown} bytes for names of {length}");
        assert!(grown < 6 * MB, "{grown} bytes for names of {length}");
        status(&app, request("/late")).now_or_never();
        assert!(layer.handle().stats().resource("GET /late").is_some());
    }
}

fn a_million_clients_under_overload_take_no_memory() {
    let (layer, clock) = frozen("overload = { adaptive = true, fair_by = 'header:x-user' }");
    let mut service = layer.layer(tower::service_fn(|request: http::Request<bool>| async move {
        if *request.body() {
            std::future::pending::<()>().await;
        }
        Ok::<_, std::convert::Infallible>(http::Response::new(String::new()))
    }));
    let (mut in_flight, mut before) = (VecDeque::new(), 0);
    for user in 0..1_010_000 {
        let hangs = user >= 100;
        clock.advance(if hangs { ms(1) } else { ms(100) });
        let mut call =
            Box::pin(service.call(request("/").header("x-user", user).body(hangs).unwrap()));
        if call.as_mut().now_or_never().is_none() {
            in_flight.push_back(call);
        }
        in_flight.drain(..in_flight.len().saturating_sub(100));
        if user == 10_000 {
            before = HEAP.current_usage();
        }
    }
    let grown = HEAP.current_usage().saturating_sub(before);
    let shed = layer.handle().stats().rule("overload: downstream").unwrap().refused;
    println!("{grown} bytes for a million clients, of whom {shed} were shed");
    assert!(grown < 100 * KB && shed > 500_000, "{grown} bytes, {shed} shed");
}

#[test]
fn memory_follows_use() {
    a_keyed_rule_with_one_key_is_small();
    ended_threads_and_old_rules_keep_nothing();
    invented_names_take_little_and_crowd_out_no_route();
    a_million_clients_under_overload_take_no_memory();
}
