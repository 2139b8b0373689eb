//! Settling, bans and what callers are told, in a real router.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::{get, post};
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tower_sentinel::internal::Validated;
use tower_sentinel::rule::*;
use tower_sentinel::{CurrentEntry, Loader, Refusal, Rules, SentinelLayer};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

type Sent = std::io::Result<Frame<Bytes>>;

fn tokens(settle: &str) -> SentinelLayer {
    let rule = "name = 'tokens', resource = '*', window = { rate = '1000/min' }, cost = 100";
    frozen(&format!("rule = [{{ {rule}, settle = {settle} }}]")).0
}

async fn spent(layer: &SentinelLayer) -> u64 {
    let sentinel = layer.handle();
    until("all have ended", async || sentinel.stats().resources.iter().all(|it| it.in_flight == 0))
        .await;
    let budget = sentinel.budget("tokens", "").read().await.unwrap();
    budget.limit - budget.remaining + budget.debt
}

fn app() -> Router {
    let chat = async |entry: CurrentEntry, Path(ending): Path<String>| {
        let event = move |number| {
            entry.charge(10);
            Ok::<_, std::io::Error>(format!("event {number}\n"))
        };
        let rest = stream::pending().take(usize::from(ending == "never"));
        Body::from_stream(stream::iter(0..3).map(event).chain(rest))
    };
    let trailed = async || {
        let trailers = HeaderMap::from_iter([("x-cost".parse().unwrap(), 7.into())]);
        let frames: [Sent; 2] = [Ok(Frame::data("text".into())), Ok(Frame::trailers(trailers))];
        Body::new(StreamBody::new(stream::iter(frames)))
    };
    anything()
        .route("/chat/{ending}", get(chat))
        .route("/header", get(async || ([("x-cost", "2500")], "text")))
        .route("/trailer", get(trailed))
        .route("/large", get(async || vec![0u8; 50_000]))
}

#[tokio::test]
async fn a_call_is_settled_by_its_handler_a_header_a_trailer_or_its_bytes() {
    for (settle, path, cost) in [
        ("true", "/chat/soon", 30),
        ("true", "/", 100),
        ("'header:X-Cost'", "/header", 2500),
        ("'header:x-cost'", "/trailer", 7),
        ("'bytes'", "/", 2),
        ("'bytes'", "/chat/soon", 24),
        ("'bytes'", "/large", 50_000),
        ("'bytes'", "HEAD /large", 0),
    ] {
        for http2 in [false, true] {
            let layer = tokens(settle);
            let site = Site::serve(app().layer(layer.clone()), http2).await;
            assert_eq!(
                (site.status(path).await, spent(&layer).await),
                (200, cost),
                "{settle} {path}"
            );
        }
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_pays_its_reservation() {
    let layer = tokens("true");
    let site = Site::serve(app().layer(layer.clone()), false).await;
    site.start(request("/chat/never"), "").await.unwrap().frame().await.unwrap().unwrap();
    assert_eq!(spent(&layer).await, 100);
}

#[tokio::test]
async fn one_charge_reaches_two_layers_and_does_nothing_under_none() {
    let (outer, inner) = (tokens("true"), tokens("true"));
    call(&app().layer(inner.clone()).layer(outer.clone()), request("/chat/soon")).await;
    assert_eq!([spent(&outer).await, spent(&inner).await], [30, 30]);
    assert_eq!(call(&app(), request("/chat/soon")).await.status(), 200);
}

#[tokio::test]
async fn five_of_fifty_parallel_guesses_reach_the_handler_and_then_the_account_is_banned() {
    let (layer, _) = frozen(
        "http = { ratelimit_headers = 'x-ratelimit', refusal_format = 'json' }
         [[rule]]
         name = 'login'
         resource = 'login'
         key = 'arg:0'
         fold_keys = true
         window = { rate = '5/15min' }
         count_if = ['failure']
         reset_if = ['success']
         ban = '1h'
         message = 'Too many \"tries\".'",
    );
    let (sentinel, checked) = (layer.handle(), Arc::new(AtomicUsize::new(0)));
    let (gate, count) = (Arc::new(tokio::sync::Semaphore::new(0)), Arc::clone(&checked));
    let opened = Arc::clone(&gate);
    let login = async move |account: String| -> Result<StatusCode, Refusal> {
        let entry = sentinel.enter("login").arg(account).await?;
        count.fetch_add(1, Relaxed);
        drop(opened.acquire().await);
        entry.fail();
        Ok(StatusCode::UNAUTHORIZED)
    };
    let site = Site::serve(Router::new().route("/", post(login)).layer(layer.clone()), false).await;
    let guess =
        |number: usize| tokio::spawn(site.start(request("POST /"), ["Ann", "ann"][number % 2]));
    let guesses: Vec<_> = (0..50).map(guess).collect();
    until("the rest are refused", async || layer.handle().stats().rules[0].refused == 45).await;
    gate.add_permits(1);
    join_all(guesses).await;

    let banned = site.send(request("POST /"), "ANN").await;
    assert_eq!((checked.load(Relaxed), banned.status().as_u16()), (5, 429));
    let header = |name| banned.headers()[name].to_str().unwrap();
    assert_eq!(
        [
            "content-type",
            "retry-after",
            "x-ratelimit-limit",
            "x-ratelimit-remaining",
            "x-ratelimit-reset"
        ]
        .map(header),
        ["application/problem+json", "3600", "5", "0", "3600"]
    );
    assert_eq!(
        serde_json::from_str::<Value>(banned.body()).unwrap(),
        json!({ "type": "about:blank", "title": "Too Many Requests", "status": 429,
                "detail": "Too many \"tries\".", "reason": "banned", "retry_after": 3600 })
    );
}

#[tokio::test]
async fn a_401_is_a_failure_and_no_success_for_a_login_rule() {
    let rule =
        "resource = '*', window = { rate = '2/h' }, count_if = 'failure', reset_if = 'success'";
    let answer = async |Path(code): Path<u16>| StatusCode::from_u16(code).unwrap();
    let app = Router::new()
        .route("/{code}", get(answer))
        .layer(frozen(&format!("rule = [{{ {rule} }}]")).0);
    let got = statuses(&app, ["/401", "/200", "/401", "/303", "/401", "/200"]).await;
    assert_eq!(got, [401, 200, 401, 303, 401, 429]);
}

#[tokio::test]
async fn a_preflight_clears_no_count() {
    let rule = "resource = '*', window = { rate = '2/h' }, count_if = 401, reset_if = 'success'";
    let app = Router::new()
        .route("/", post(StatusCode::UNAUTHORIZED))
        .layer(tower_http::cors::CorsLayer::permissive());
    let app = app.layer(frozen(&format!("rule = [{{ {rule} }}]")).0);
    let preflight = request("OPTIONS /")
        .header("origin", "http://a")
        .header("access-control-request-method", "POST");
    assert_eq!([status(&app, request("POST /")).await, status(&app, preflight).await], [401, 200]);
    assert_eq!(statuses(&app, ["POST /"; 2]).await, [401, 429]);
}

#[tokio::test]
async fn headers_describe_the_rule_with_the_least_left_and_show_no_key() {
    let (layer, _) = frozen(
        "http = { ratelimit_headers = 'both' }
         rule = [{ resource = '/*', window = { rate = '100/s' } },
                 { resource = '/secret/*', key = 'header:x-key', quota = { rate = '3/day' }, cluster = false }]",
    );
    let response = call(&anything().layer(layer), request("/secret/a")).await;
    let header = |name| response.headers()[name].to_str().unwrap();
    assert_eq!(
        ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"].map(header),
        ["3", "2", "86400"]
    );
    assert_eq!(header("ratelimit"), r#""rule-2";r=2;t=86400, "rule-1";r=99;t=1"#);
}

#[test]
fn the_builder_says_all_that_the_file_does() {
    let pro = Override::new().rate(Rate::per_month(9000));
    let tokens = Rule::new("/chat")
        .key(Key::Custom("tenant".into()))
        .fold_keys(true)
        .plan(Key::Custom("plan".into()))
        .plan_called("pro", pro)
        .plan_called("staff", Plan::Unlimited)
        .quota(Quota::new(Rate::per_month(90)).time_zone("Europe/Berlin"))
        .cluster(false)
        .settle(Settle::Header("x-cost".into()))
        .count_if([401, 403])
        .reset_if(Answer::Success)
        .ban(ms(60_000))
        .when(Conditions::new(Key::Origin, ["a"]).and(Key::Header("x-app".into()), ["old"]))
        .unless(Conditions::new(Key::Ip, ["10.0.0.0/8"]));
    let built = Rules::builder()
        .http(
            Http::new()
                .ratelimit_headers(RateLimitHeaders::Both)
                .refusal_format(RefusalFormat::Json),
        )
        .rule(tokens)
        .rule(Rule::new("stock").retry_after(RetryAfter::new(ms(5000))))
        .rule(Rule::new("stock.retries").retries(Retries::new(0.2)));
    let text = "http = { ratelimit_headers = 'Both', refusal_format = 'JSON' }
        [[rule]]
        resource = '/chat'
        key = 'custom:tenant'
        fold_keys = true
        plan = 'custom:plan'
        plans = { pro = { rate = '9000 per Month' }, staff = 'unlimited' }
        quota = { rate = '90/month', time_zone = 'Europe/Berlin' }
        cluster = false
        settle = 'header:X-Cost'
        count_if = [401, '403']
        reset_if = 'success'
        ban = '1min'
        when = { origin = 'a', 'header:x-app' = ['old'] }
        unless = { ip = '10.0.0.0/8' }
        [[rule]]
        resource = 'stock'
        retry_after = { max = '5s' }
        [[rule]]
        resource = 'stock.retries'
        retries = { ratio = 0.2 }";
    let built = Loader::offline().build(built).unwrap();
    for text in [text, &built.to_toml()] {
        assert_eq!(Loader::offline().toml(text).unwrap().set().to_file(), built.set().to_file());
    }
}

#[test]
fn a_budget_that_cannot_do_what_it_says_is_an_error() {
    let window = "key = 'ip'\nwindow = { rate = '1/s' }\n";
    let cases = [
        ("window = { rate = '9/month' }".to_owned(), "quota = { rate = \"9/month\" }"),
        ("bucket = { rate = '9/Year' }".into(), "\"9/365day\""),
        ("window = { rate = '9/M' }".into(), "minutes or months"),
        ("quota = { rate = '9/month' }".into(), "must say cluster = true or false"),
        ("quota = { rate = '9/min' }".into(), "by the hour, day, week or month"),
        ("quota = { rate = '9/day', time_zone = 'Europe/Berln' }".into(), "`Europe/Berlin`"),
        ("concurrency = { limit = 1 }\nsettle = true".into(), "not with `concurrency`"),
        ("window = { rate = '1/s' }\nban = '1h'".into(), "`ban`: needs a key"),
        ("retry_after = { max = '1s' }".into(), "is for calls that you make"),
        (format!("{window}count_if = [4010]"), "a status such as 401"),
        (format!("{window}count_if = ['failed']"), "did you mean `failure`?"),
        (format!("{window}count_if = []"), "is empty"),
        (format!("{window}count_if = [401]\nreset_if = ['4xx']"), "would never be counted"),
        (format!("{window}settle = 'x-cost'"), "\"header:NAME\""),
        (format!("{window}plans = {{ a = 'unlimited' }}"), "needs `plan`"),
        (format!("{window}plan = 'origin'"), "needs `plans`"),
        (format!("{window}plan = 'origin'\nplans = {{ a = {{ burst = 1 }} }}"), "`plans.a`"),
        (format!("{window}plan = 'custom:x'\nplans = {{ a = 'unlimited' }}"), "`Loader::key`"),
        (format!("{window}when = {{ 'heder:x' = 'a' }}"), "did you mean `header:NAME`?"),
        (format!("{window}unless = {{ ip = '10.0.0.300' }}"), "not an address"),
        (format!("{window}unless = {{ origin = [] }}"), "no call could fit"),
        (format!("{window}max_wait = '1s'"), "inside `concurrency` or `queue`"),
    ];
    for (fields, expected) in cases {
        let error = Rules::from_toml(&format!("[[rule]]\nresource = '/a'\n{fields}")).unwrap_err();
        assert!(error.to_string().contains(expected), "{fields}: {error}");
    }
}
