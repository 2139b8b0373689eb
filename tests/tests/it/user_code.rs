//! No code of the user's runs under a lock of ours, so all of it may call back into the layer.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tower_sentinel::{Clock, Loader, RequestView, Sentinel, SentinelLayer};
use tower_sentinel_tests::web::*;

/// Uses the layer in every way that takes a lock.
#[derive(Clone, Default)]
struct Meddler(Arc<OnceLock<Sentinel>>);

impl Meddler {
    fn meddle(&self) {
        thread_local!(static IS_MEDDLING: Cell<bool> = const { Cell::new(false) });
        if let Some(sentinel) = self.0.get().filter(|_| !IS_MEDDLING.replace(true)) {
            sentinel.stats();
            sentinel.enter("job").now_or_never();
            sentinel.replace(sentinel.rules()).unwrap();
            IS_MEDDLING.set(false);
        }
    }
}

impl Clock for Meddler {
    fn now(&self) -> Duration {
        self.meddle();
        Duration::ZERO
    }
}

#[test]
fn extractors_checks_listeners_and_clocks_may_use_the_layer() {
    let (done, statuses_seen) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let meddler = Meddler::default();
        let [key, cost, name, origin, check, listener] = [(); 6].map(|()| meddler.clone());
        let rules = Loader::new()
            .key("k", move |_| (key.meddle(), Some("k".into())).1)
            .cost("c", move |_| (cost.meddle(), 1).1)
            .toml(
                "rule = [{ resource = '*', key = 'custom:k', cost = 'custom:c', window = { rate = '2/h', warm_up = { from = '2/h', over = '1s' } } },
                         { resource = '*', key = 'origin', concurrency = { limit = 9 } }, { resource = '*', access = { deny = ['x'] } },
                         { resource = '/bad', breaker = { max_errors = 0, min_requests = 1 } }]",
            );
        let layer = SentinelLayer::builder()
            .resource(move |_| (name.meddle(), None).1)
            .origin(move |_| (origin.meddle(), Some("a".into())).1)
            .check(move |_: RequestView<'_>| (check.meddle(), Ok(())).1)
            .classifier(|_: http::StatusCode, _: &http::HeaderMap| true)
            .clock(meddler.clone())
            .build(rules.unwrap());
        layer.handle().subscribe(move |_| listener.meddle());
        meddler.0.set(layer.handle()).unwrap();
        let app = anything().layer(layer);
        done.send(statuses(&app, ["/bad", "/bad", "/", "/"]).now_or_never()).unwrap();
    });
    assert_eq!(statuses_seen.recv_timeout(Duration::from_secs(20)), Ok(Some([200, 503, 200, 429])));
}
