//! What plans, settling and the like add to a plain keyed window, in a router with 50,000 tenants.

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::get;
use tower_sentinel::{CurrentEntry, Loader, SentinelLayer};

use crate::harness::{Runner, row, serve};
use crate::requests::{rule, scattered};
use crate::router::yields_once;

const TENANTS: usize = 50_000;
const WINDOW: &str = "window = { rate = '1000000/s' }";

#[derive(Clone, Copy)]
struct Tenant(&'static str, &'static str);

fn run(fields: &str) -> Runner {
    let rules = Loader::new()
        .key("tenant", |request| Some(request.extensions().get::<Tenant>()?.0.into()))
        .key("plan", |request| Some(request.extensions().get::<Tenant>()?.1.into()))
        .toml(&rule("/chat", &format!("key = 'custom:tenant'\n{fields}")));
    let chat = async |entry: CurrentEntry| {
        entry.charge(3);
        ([("x-cost", "3")], yields_once().await)
    };
    let app = Router::new().route("/chat", get(chat)).layer(SentinelLayer::new(rules.unwrap()));
    let tenant =
        |number| Tenant(format!("tenant-{number}").leak(), ["free", "pro", "team"][number % 3]);
    let tenants: &[Tenant] = (0..TENANTS).map(tenant).collect::<Vec<_>>().leak();
    serve(app.with_state::<()>(()), 200, move |number| {
        Request::get("/chat")
            .extension(tenants[scattered(number, TENANTS)])
            .body(Body::empty())
            .unwrap()
    })
}

pub fn rows() {
    let plans = "plan = 'custom:plan'
        plans = { free = { rate = '2000000/s' }, pro = { rate = '3000000/s' }, team = { rate = '4000000/s' } }";
    for (name, fields) in [
        ("plans", plans),
        ("settled by the handler", "cost = 10\nsettle = true"),
        ("settled by a header", "cost = 10\nsettle = 'header:x-cost'"),
        ("settled by bytes", "cost = 10\nsettle = 'bytes'"),
        ("count_if", "count_if = [401]"),
        ("count_if and ban", "count_if = [401]\nban = '1h'"),
        ("when", "when = { 'custom:plan' = ['free', 'pro', 'team'] }"),
        ("fold_keys", "fold_keys = true"),
        ("X-RateLimit headers", "[http]\nratelimit_headers = 'x-ratelimit'"),
    ] {
        let name = format!("budgets, {name}");
        row(&name, 2 * TENANTS, || vec![run(WINDOW), run(&format!("{WINDOW}\n{fields}"))]);
    }
    let quota = "quota = { rate = '1000000000/month' }\ncluster = false";
    row("budgets, a quota in place of the window", 2 * TENANTS, || vec![run(WINDOW), run(quota)]);
}
