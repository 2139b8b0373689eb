//! Resident memory for each key, and the slowest call on the way, each in a process of its own.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Body;
use axum::extract::ConnectInfo;
use futures_util::FutureExt;
use http::{Request, Response};
use tower::{Layer, Service};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};
use tower_sentinel_benches::{in_role, now, resident_bytes, role};

const BUCKET: &str = "bucket = { rate = '5/h' }";
const WINDOW: &str = "window = { rate = '5/h' }";
/// A name, the strategy, how many clients there are, and how often each calls.
const CASES: [(&str, &str, u32, u32); 7] = [
    ("bucket, 1,000,000 clients", BUCKET, 1_000_000, 1),
    ("bucket, 10,000,000 clients", BUCKET, 10_000_000, 1),
    ("quota, 1,000,000 clients", "quota = { rate = '5/month' }\ncluster = false", 1_000_000, 1),
    ("tower_governor, 1,000,000 clients", "", 1_000_000, 1),
    ("window of 5, 1,000,000 clients who spend it", WINDOW, 1_000_000, 5),
    ("window of 20, 1,000,000 clients who spend it", "window = { rate = '20/h' }", 1_000_000, 20),
    ("no keys, for the machine's own pauses", "-", 1_000_000, 1),
];

fn measure<B>(
    name: &str,
    mut service: impl Service<Request<()>, Response = Response<B>, Error = Infallible>,
    clients: u32,
    calls: u32,
) {
    let (before, mut slowest, mut over_100_us) = (resident_bytes(), 0, 0);
    for client in (0..calls).flat_map(|_| 0..clients) {
        let peer = ConnectInfo(SocketAddr::from((
            Ipv4Addr::from_bits(client.wrapping_mul(2_654_435_761)),
            443,
        )));
        let (request, start) = (Request::builder().extension(peer).body(()).unwrap(), now());
        assert_eq!(service.call(request).now_or_never().unwrap().unwrap().status(), 200);
        let took = start.elapsed().as_micros();
        (slowest, over_100_us) = (slowest.max(took), over_100_us + u32::from(took > 100));
    }
    let grown = resident_bytes() - before;
    println!(
        "| {name} | {:.1} | {:.1} | {slowest} | {over_100_us} |",
        grown / 1e6,
        grown / f64::from(clients.min(1_000_000))
    );
}

fn main() {
    let Some((name, strategy, clients, calls)) =
        role().and_then(|role| CASES.into_iter().find(|case| case.0 == role))
    else {
        println!(
            "| Keyed by address | MB | Bytes a key held | Slowest call, µs | Calls over 100 µs |\n|---|--:|--:|--:|--:|"
        );
        return CASES.iter().for_each(|case| assert!(in_role(case.0).status().unwrap().success()));
    };
    let bare = tower::service_fn(async |_: Request<()>| Ok(Response::new(Body::empty())));
    let ours = |rules: &str| tower_sentinel_tests::layer(rules).layer(bare);
    match strategy {
        "" => measure(
            name,
            GovernorLayer::<_, _, Body>::new(
                GovernorConfigBuilder::default().per_second(720).burst_size(5).finish().unwrap(),
            )
            .layer(bare),
            clients,
            calls,
        ),
        "-" => measure(name, ours("rule = []"), clients, calls),
        _ => measure(
            name,
            ours(&format!("[[rule]]\nresource = '*'\nkey = 'ip'\n{strategy}")),
            clients,
            calls,
        ),
    }
}
