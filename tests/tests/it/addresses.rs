//! Requests that lack the address or key that a rule goes by.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::connect_info::MockConnectInfo;
use axum::routing::post;
use tower_http::cors::CorsLayer;
use tower_sentinel::{Loader, Reason, Rules, SentinelLayer};
use tower_sentinel_dashboard::Dashboard;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

const LOGIN: &str = "[[rule]]\nresource = 'POST /login'\nkey = 'ip'\nwindow = { rate = '5/min' }\n";

fn login() -> Router {
    anything().route("/login", post(async || "welcome"))
}

async fn serve_without_addresses(app: Router) -> Site {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    Site::at(address, false)
}

#[tokio::test]
async fn the_readmes_rule_under_a_plain_serve_fails_with_the_fix() {
    let layer = SentinelLayer::builder()
        .refusal(|_, _, response| *response.body_mut() = "a page of my own".into())
        .build(Rules::from_toml(LOGIN).unwrap());
    let site = serve_without_addresses(login().layer(layer)).await;
    let response = site.send(request("POST /login"), "").await;
    assert_eq!((response.status().as_u16(), site.status("/").await), (500, 200));
    for fix in ["into_make_service_with_connect_info", "MockConnectInfo", "missing_key"] {
        assert!(response.body().contains(fix), "{}", response.body());
    }
}

#[tokio::test]
async fn the_fixes_that_it_gives_work() {
    let mock = MockConnectInfo(SocketAddr::from(([192, 0, 2, 1], 1)));
    let mocked = login().layer(frozen(LOGIN).0).layer(mock);
    assert_eq!(statuses(&mocked, ["POST /login"; 6]).await, [200, 200, 200, 200, 200, 429]);
    for (written, last) in [("skip", 200), ("share", 429)] {
        let app = login().layer(frozen(&format!("{LOGIN}missing_key = '{written}'")).0);
        assert_eq!(statuses(&app, ["POST /login"; 6]).await[4..], [200, last]);
    }

    let sentinel = layer(&LOGIN.replace("POST /login", "login")).handle();
    assert_eq!(sentinel.enter("login").await.unwrap_err().reason(), Reason::MissingAddress);
    assert!(sentinel.enter("login").ip([192, 0, 2, 1].into()).await.is_ok());
}

#[tokio::test]
async fn an_origin_that_only_the_peers_address_could_vouch_for_needs_that_address() {
    for fields in ["access = { deny = ['bot'] }", "origin = 'bot'\nwindow = { rate = '0/s' }"] {
        let http = "http = { trusted_proxies = ['10.0.0.1'], origin_header = 'x-service' }";
        let layer = layer(&format!("{http}\n[[rule]]\nresource = '*'\n{fields}"));
        let site = serve_without_addresses(anything().layer(layer)).await;
        let claimed = site.send(request("/").header("x-service", "bot"), "").await;
        assert_eq!((claimed.status().as_u16(), site.status("/").await), (500, 200), "{fields}");
    }
}

#[tokio::test]
async fn a_reload_that_would_fail_every_request_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sentinel.toml");
    std::fs::write(&path, "rule = []").unwrap();
    let layer = SentinelLayer::watch(&path).unwrap();
    let (sentinel, rules) = (layer.handle(), |text: &str| Rules::from_toml(text).unwrap());
    let dashboard = Dashboard::with_token(sentinel.clone(), "secret").unwrap();
    let app = login().nest("/sentinel", dashboard.nested_at("/sentinel").unwrap()).layer(layer);
    assert!(sentinel.check(&rules(LOGIN)).is_ok(), "no request has come yet");
    let site = serve_without_addresses(app.clone()).await;
    assert_eq!(site.status("/").await, 200);

    for text in [LOGIN, "rule = [{ resource = '*', access = { deny = ['10.0.0.0/8'] } }]"] {
        assert!(sentinel.replace(rules(text)).unwrap_err().message().contains("connect_info"));
        let put = request("PUT /sentinel/api/rules").header("authorization", "Bearer secret");
        assert_eq!(site.send(put, text).await.status(), 422);
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "rule = []");
    std::fs::write(&path, LOGIN).unwrap();
    until("the file is refused", async || sentinel.stats().reloads.failed == 3).await;
    assert_eq!(site.status("POST /login").await, 200);

    let by_regex =
        "rule = [{ resource = { regex = '.*' }, key = 'ip', window = { rate = '1/s' } }]";
    assert!(sentinel.check(&rules(by_regex)).is_err());
    for harmless in ["shadow = true", "missing_key = 'skip'", "[http]\ntrusted_proxies = 'any'"] {
        assert!(sentinel.check(&rules(&format!("{LOGIN}{harmless}"))).is_ok(), "{harmless}");
    }
    Site::serve(app, false).await.status("/").await;
    sentinel.replace(rules(LOGIN)).unwrap();
}

#[tokio::test]
async fn a_preflight_skips_only_the_rules_whose_key_or_origin_it_cannot_carry() {
    let preflight = || {
        let request = request("OPTIONS /api?k=1").header("origin", "https://app.example");
        request.header("access-control-request-method", "POST")
    };
    let once = "window = { rate = '1/h' }";
    let cases = [
        (format!("key = 'header:x-api-key'\n{once}"), 200),
        (format!("key = ['ip', 'cookie:id']\n{once}"), 200),
        (format!("origin = {{ except = ['vip'] }}\n{once}"), 200),
        ("access = { allow = ['billing'] }".to_owned(), 403),
        ("origin = { except = ['vip'] }\naccess = { deny = ['127.0.0.1'] }".to_owned(), 403),
        ("access = { allow = ['10.0.0.0/8'] }".to_owned(), 403),
        (format!("key = 'header:origin'\n{once}"), 429),
        (format!("key = 'query:other'\n{once}"), 429),
        (format!("key = 'ip'\n{once}"), 429),
        (once.to_owned(), 429),
    ];
    for (fields, second) in cases {
        let (layer, _) = frozen(&format!("[[rule]]\nresource = '*'\n{fields}"));
        let site = Site::serve(anything().layer(CorsLayer::permissive()).layer(layer), false).await;
        site.send(preflight(), "").await;
        assert_eq!(site.send(preflight(), "").await.status(), second, "{fields}");
        site.send(preflight(), "a body").await;
        assert_ne!(site.send(preflight(), "a body").await.status(), 200, "{fields}");
    }
}

#[tokio::test]
async fn calls_that_lack_their_key_show_in_the_statistics_and_metrics() {
    #[derive(Clone)]
    struct Tenant(&'static str);
    let rules = Loader::new()
        .key("tenant", |request| request.extensions().get::<Tenant>().map(|it| it.0.into()))
        .toml("rule = [{ name = 'r', resource = '*', key = 'custom:tenant', window = { rate = '9/h' } }]");
    let (layer, auth) = (SentinelLayer::new(rules.unwrap()), axum::Extension(Tenant("a")));
    Site::serve(anything().layer(layer.clone()).layer(auth.clone()), false).await.status("/").await;
    assert_eq!(layer.handle().stats().rules[0].missing_key, 0);
    Site::serve(anything().layer(auth).layer(layer.clone()), false).await.status("/").await;
    assert!(layer.handle().metrics().contains("sentinel_rule_missing_key_total{rule=\"r\"} 1\n"));
}

#[tokio::test]
async fn a_list_that_sees_only_a_proxys_address_says_so_though_it_refuses_nobody() {
    let layer = layer("rule = [{ resource = '*', access = { deny = ['192.0.2.1'] } }]");
    let site = Site::serve(anything().layer(layer.clone()), false).await;
    site.status("/").await;
    assert!(!layer.handle().stats().rules[0].untrusted_proxy);
    site.send(request("/").header("x-forwarded-for", "192.0.2.1"), "").await;
    assert!(layer.handle().stats().rules[0].untrusted_proxy);
}

#[tokio::test]
async fn a_rule_that_refuses_a_proxys_clients_as_one_says_so() {
    let cases = [
        ("", "x-forwarded-for", true),
        ("", "x-other", false),
        ("[http]\ntrusted_proxies = ['127.0.0.1']", "x-forwarded-for", false),
        ("[http]\ntrusted_proxies = ['10.0.0.0/8']", "x-forwarded-for", true),
        (
            "[http]\ntrusted_proxies = 'any'\nclient_ip_header = 'x-real-ip'",
            "x-forwarded-for",
            true,
        ),
    ];
    for (http, header, expected) in cases {
        let (layer, _) = frozen(&format!("{LOGIN}{http}"));
        let site = Site::serve(login().layer(layer.clone()), false).await;
        for _ in 0..6 {
            site.send(request("POST /login").header(header, "192.0.2.1"), "").await;
        }
        let rule = &layer.handle().stats().rules[0];
        assert_eq!((rule.refused, rule.untrusted_proxy), (1, expected), "{http} {header}");
    }
}
