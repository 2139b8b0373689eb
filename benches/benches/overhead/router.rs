//! What users run: an axum Router with many routes, and handlers that await.
//!
//! Costs are beyond a layer that does nothing. The peer is tower_governor in its cheapest form: a
//! keyless layer on each route, and one layer keyed by address.

use std::net::{Ipv4Addr, SocketAddr};
use std::task::Poll;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::routing::get;
use http::{HeaderValue, Request, Uri, header};
use tower::layer::util::Identity;
use tower_governor::key_extractor::{GlobalKeyExtractor, PeerIpKeyExtractor};
use tower_sentinel_tests::layer;

use crate::governor;
use crate::harness::{Runner, row, serve};
use crate::requests::{BUCKET, WINDOW, rule, scattered};

const CLIENTS: usize = 10_000;

fn template(route: usize) -> String {
    format!("/api/v1/things{route}/{{id}}")
}

pub async fn yields_once() -> &'static str {
    let mut has_yielded = false;
    let poll = |_: &mut std::task::Context<'_>| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready("ok"),
        false => Poll::Pending,
    };
    std::future::poll_fn(poll).await
}

/// `wrap` adds a layer to one route.
fn router(routes: usize, wrap: impl Fn(Router) -> Router) -> Router {
    let one = |route| wrap(Router::new().route(&template(route), get(yields_once)));
    (0..routes).map(one).fold(Router::new(), Router::merge)
}

fn run(app: Router, routes: usize) -> Runner {
    let uri = |number: usize| template(number % routes).replace("{id}", &(number * 31).to_string());
    let uris: &[Uri] = (0..routes.max(1000))
        .map(|number| Uri::from_static(uri(number).leak()))
        .collect::<Vec<_>>()
        .leak();
    serve(app.with_state::<()>(()), 200, move |number| {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = uris[scattered(number, uris.len())].clone();
        for (name, value) in
            [(header::HOST, "shop"), (header::ACCEPT, "*/*"), (header::USER_AGENT, "bench")]
        {
            request.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        let address = Ipv4Addr::from_bits(0xC612_0000 + scattered(number, CLIENTS) as u32);
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((address, 443))));
        request
    })
}

pub fn rows() {
    let each = |routes, fields| {
        (0..routes).map(|route| rule(&template(route), fields)).collect::<String>()
    };
    let by_address = rule("*", &format!("key = 'ip'\n{BUCKET}"));
    let both = each(30, WINDOW) + &by_address;
    let all = format!(
        "{both}{}[overload]\nadaptive = true",
        each(30, "breaker = { max_error_ratio = 0.5 }")
    );
    let jobs = [
        ("router, a window for each route", 30, each(30, WINDOW), true, false),
        ("router, a bucket for each address", 30, by_address.clone(), false, true),
        ("router, both", 30, both, true, true),
        ("router, both with breakers and adaptive", 30, all, true, true),
        ("router, 10,000 routes with a window each", 10_000, each(10_000, WINDOW), true, false),
    ];
    for (name, routes, rules, for_each_route, for_each_address) in jobs {
        row(name, 2 * CLIENTS, || {
            let plain = router(routes, |route| route);
            let mut peer = router(routes, |route| match for_each_route {
                true => route.route_layer(governor!(GlobalKeyExtractor, true)),
                false => route,
            });
            if for_each_address {
                peer = peer.layer(governor!(PeerIpKeyExtractor, true));
            }
            let apps = [plain.clone().layer(Identity::new()), plain.layer(layer(&rules)), peer];
            apps.into_iter().map(|app| run(app, routes)).collect()
        });
    }
    row("router, adaptive beyond statistics alone", 2 * CLIENTS, || {
        let with = |rules| run(router(30, |route| route).layer(layer(rules)), 30);
        vec![with("rule = []"), with("[overload]\nadaptive = true")]
    });
}
