//! The time that the layer adds to a bare service, beside its peers, with statistics on.

mod budgets;
mod harness;
mod peers;
mod requests;
mod router;

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;

use axum::body::Body;
use http::{Request, Response};
use tower::{Layer, Service};
use tower_governor::key_extractor::{GlobalKeyExtractor, PeerIpKeyExtractor, SmartIpKeyExtractor};
use tower_sentinel::Rules;
use tower_sentinel::internal::Validated;
use tower_sentinel_core::{Decision, Engine, Target};
use tower_sentinel_tests::layer;

use crate::harness::{row, runner, serve};
use crate::peers::{ByApiKey, SentinelCore};
use crate::requests::{
    BUCKET, PATH, WINDOW, from_clients, rule, scattered, through_proxy, to, with_api_keys,
};

const DEEP: (&str, &str) = (
    "/api/v2/teams/{team}/repos/{repo}/issues/{id}/comments",
    "/api/v2/teams/platform/repos/gateway/issues/1234/comments",
);

fn bare() -> impl Service<
    Request<()>,
    Response = Response<Body>,
    Error = Infallible,
    Future = Ready<Result<Response<Body>, Infallible>>,
> + Clone {
    tower::service_fn(|request: Request<()>| {
        black_box(&request);
        ready(Ok(Response::new(Body::from("ok"))))
    })
}

/// The bare service, ours and tower_governor, on the same requests.
macro_rules! against_governor {
    ($name:expr, $warm_up:expr, $rules:expr, $key:expr, $status:expr, $request:expr) => {
        row($name, $warm_up, || {
            let request = $request;
            let ours = serve(layer(&$rules).layer(bare()), $status, request.clone());
            let peer =
                serve(governor!($key, $status == 200).layer(bare()), $status, request.clone());
            vec![serve(bare(), 200, request), ours, peer]
        })
    };
}

fn services() {
    against_governor!(
        "route's window",
        1000,
        rule(PATH, WINDOW),
        GlobalKeyExtractor,
        200,
        to(PATH)
    );
    against_governor!(
        "deep path with parameters",
        1000,
        rule(DEEP.0, WINDOW),
        GlobalKeyExtractor,
        200,
        to(DEEP.1)
    );
    against_governor!(
        "one global bucket",
        1000,
        rule("*", BUCKET),
        GlobalKeyExtractor,
        200,
        to(PATH)
    );
    let by_ip = |strategy| rule(PATH, &format!("key = 'ip'\n{strategy}"));
    against_governor!(
        "per-IP bucket, 1 client",
        1000,
        by_ip(BUCKET),
        PeerIpKeyExtractor,
        200,
        from_clients(1)
    );
    against_governor!(
        "per-IP bucket, 10,000 clients",
        10_000,
        by_ip(BUCKET),
        PeerIpKeyExtractor,
        200,
        from_clients(10_000)
    );
    // Slow to refill, so that all the keys are really held.
    let held = "bucket = { rate = '1/h', burst = 1000000 }";
    against_governor!(
        "per-IP bucket, 1,000,000 clients",
        1_000_000,
        by_ip(held),
        PeerIpKeyExtractor,
        200,
        from_clients(1_000_000)
    );
    against_governor!(
        "per-IP window, 10,000 clients",
        10_000,
        by_ip(WINDOW),
        PeerIpKeyExtractor,
        200,
        from_clients(10_000)
    );
    against_governor!(
        "behind a proxy, 10,000 clients",
        10_000,
        by_ip(BUCKET) + "[http]\ntrusted_proxies = ['198.18.0.0/16']",
        SmartIpKeyExtractor,
        200,
        through_proxy(10_000)
    );
    let by_key = rule(PATH, &format!("key = 'header:x-api-key'\n{BUCKET}"));
    against_governor!(
        "per-API-key bucket, 10,000 keys",
        10_000,
        by_key,
        ByApiKey,
        200,
        with_api_keys(10_000)
    );
    against_governor!(
        "refusal",
        1000,
        rule(PATH, "window = { rate = '1/h' }"),
        GlobalKeyExtractor,
        429,
        to(PATH)
    );

    for (name, passes, rate, status) in [
        ("window, against sentinel-core", true, "1000000000/s", 200),
        ("refusal, against sentinel-core", false, "1/h", 429),
    ] {
        row(name, 1000, || {
            peers::load_sentinel_core(PATH, if passes { 1e9 } else { 0.0 });
            let ours = serve(
                layer(&rule(PATH, &format!("window = {{ rate = '{rate}' }}"))).layer(bare()),
                status,
                to(PATH),
            );
            vec![
                serve(bare(), 200, to(PATH)),
                ours,
                serve(SentinelCore { inner: bare(), passes }, 200, to(PATH)),
            ]
        });
    }
}

fn many_rules() {
    let paths: &[&str] = (0..10_000)
        .map(|number| &*format!("/api/r{number:04}/list").leak())
        .collect::<Vec<_>>()
        .leak();
    let rules: String = paths.iter().map(|path| rule(path, WINDOW)).collect();
    row("10,000 rules, against our 1", 1000, || {
        let (many, one) =
            (layer(&rules).layer(bare()), layer(&rule(paths[5000], WINDOW)).layer(bare()));
        vec![
            serve(bare(), 200, to(paths[5000])),
            serve(many, 200, to(paths[5000])),
            serve(one, 200, to(paths[5000])),
        ]
    });
}

fn features() {
    let three = [
        rule("*", WINDOW),
        rule(PATH, &format!("key = 'ip'\n{BUCKET}")),
        rule(PATH, "breaker = { max_error_ratio = 0.5 }"),
    ];
    let cases = [
        ("statistics alone", "rule = []".to_owned()),
        ("excluded path", format!("[http]\nexclude = ['{PATH}']")),
        (
            "queue, with no wait",
            rule(PATH, "queue = { rate = '1000000000/s', max_wait = '0s', overflow = 'pass' }"),
        ),
        ("warm-up", rule(PATH, "bucket = { rate = '1000000000/s', warm_up = { over = '1s' } }")),
        ("concurrency", rule(PATH, "concurrency = { limit = 100 }")),
        ("breaker", three[2].clone()),
        ("access list", rule(PATH, "access = { deny = ['192.0.2.0/24'] }")),
        (
            "regular expression",
            format!("[[rule]]\nresource = {{ regex = '/api/[a-z]+' }}\n{WINDOW}"),
        ),
        ("window, per-IP bucket and breaker", three.concat()),
    ];
    for (name, rules) in cases {
        row(name, 1000, || {
            vec![
                serve(bare(), 200, from_clients(100)),
                serve(layer(&rules).layer(bare()), 200, from_clients(100)),
            ]
        });
    }
    row("adaptive beyond statistics alone", 1000, || {
        let with = |rules| serve(layer(rules).layer(bare()), 200, from_clients(100));
        vec![with("rule = []"), with("[overload]\nadaptive = true")]
    });
}

fn grpc() {
    row("tonic, unary", 1000, || {
        const CHECK: &str = "/grpc.health.v1.Health/Check";
        let routes =
            tonic::service::Routes::new(tonic_health::server::health_reporter().1).prepare();
        let routes =
            tower::ServiceExt::<Request<Body>>::map_response(routes, |response: Response<_>| {
                response.map(Body::new)
            });
        let request = |_| {
            Request::post(CHECK)
                .header("content-type", "application/grpc")
                .body(Body::from(&[0u8; 5][..]))
                .unwrap()
        };
        let (ours, peer) = (
            layer(&rule(CHECK, WINDOW)).layer(routes.clone()),
            governor!(GlobalKeyExtractor, true).layer(routes.clone()),
        );
        vec![serve(routes, 200, request), serve(ours, 200, request), serve(peer, 200, request)]
    });
}

fn entries() {
    let rules = rule("db.query", WINDOW);
    row("hand-made entry, against sentinel-core", 1000, || {
        peers::load_sentinel_core("db.query", 1e9);
        let sentinel = layer(&rules).handle();
        let ours =
            runner(move |_| drop(harness::ready(sentinel.enter(black_box("db.query"))).unwrap()));
        vec![
            runner(|number| _ = black_box(number)),
            ours,
            runner(|_| assert!(peers::enter_sentinel_core("db.query"))),
        ]
    });
    row("hand-made entry, 10,000 arguments", 10_000, || {
        let sentinel = layer(&rule("db.query", &format!("key = 'arg:0'\n{BUCKET}"))).handle();
        let users: &[String] =
            (0..10_000).map(|user| format!("user-{user}")).collect::<Vec<_>>().leak();
        let ours = runner(move |number| {
            let user = users[scattered(number, users.len())].as_str();
            drop(harness::ready(sentinel.enter("db.query").arg(user)).unwrap());
        });
        vec![runner(|number| _ = black_box(number)), ours]
    });
    row("client layer", 1000, || {
        let rules = format!("[[rule]]\nresource = {{ host = 'stock', path = '/items' }}\n{WINDOW}");
        let (ours, request) = (layer(&rules).outbound().layer(bare()), to("http://stock/items"));
        vec![serve(bare(), 200, request.clone()), serve(ours, 200, request)]
    });
    row("engine alone", 1000, || {
        let engine = std::sync::Arc::new(Engine::new(
            Rules::from_toml(&rules).unwrap().set().clone(),
            None,
            None,
            None,
        ));
        let ours = runner(move |_| match engine.decide(&Target::named(black_box("db.query"))) {
            Decision::Pass(mut entry) => entry.answered(false),
            _ => panic!("it should pass"),
        });
        vec![runner(|number| _ = black_box(number)), ours]
    });
}

fn main() {
    harness::header();
    router::rows();
    budgets::rows();
    services();
    many_rules();
    features();
    grpc();
    entries();
}
