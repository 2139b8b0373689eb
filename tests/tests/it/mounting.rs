//! Names and refusals, wherever the layer is mounted.

use axum::Router;
use axum::routing::{any, get};
use http::StatusCode;
use tower::Layer;
use tower_sentinel::{Reason, Refusal};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

#[tokio::test]
async fn a_rule_covers_its_paths_wherever_the_layer_is() {
    let users = || Router::new().route("/users/{id}", get(async || "ok"));
    let mounts: [fn(Router, tower_sentinel::SentinelLayer) -> Router; 6] = [
        |users, layer| Router::new().nest("/api", users).layer(layer),
        |users, layer| Router::new().nest("/api", users.layer(layer)),
        |users, layer| Router::new().nest_service("/api", users).layer(layer),
        |users, layer| Router::new().nest_service("/api", users.layer(layer)),
        |users, layer| Router::new().nest_service("/api", layer.layer(users)),
        |users, layer| {
            Router::new().fallback_service(layer.layer(Router::new().nest("/api", users)))
        },
    ];
    for (number, mount) in mounts.into_iter().enumerate() {
        let (layer, _) =
            frozen("rule = [{ resource = 'GET /api/users/{user}', window = { rate = '1/min' } }]");
        let app = mount(users(), layer.clone());
        assert_eq!(
            statuses(
                &app,
                ["/api/users/1?a=b", "/api/users/2", "HEAD /api/users/3", "POST /api/users/1"]
            )
            .await,
            [200, 429, 429, 405],
            "{number}"
        );
        let stats = layer.handle().stats();
        assert_eq!(
            stats
                .resources
                .iter()
                .find(|it| it.name.starts_with("GET /api/users/{"))
                .unwrap()
                .total
                .refused,
            2,
            "{number}"
        );
    }
}

#[tokio::test]
async fn a_literal_rule_works_under_a_route_with_a_parameter() {
    let (layer, _) = frozen("rule = [{ resource = '/users/42', window = { rate = '1/min' } }]");
    let app = Router::new().route("/users/{id}", get(async || "ok")).layer(layer);
    assert_eq!(
        statuses(&app, ["/users/1", "/users/42", "/users/%342", "/users/1"]).await,
        [200, 200, 429, 200]
    );
}

#[tokio::test]
async fn each_route_gets_its_own_budget_and_unknown_ones_share() {
    let (layer, _) = frozen(
        "http = { exclude = ['/health'] }\nrule = [{ resource = '*', key = 'route', window = { rate = '1/min' } }]",
    );
    let app = anything()
        .route("/a/{id}", any(async || "ok"))
        .route("/health", get(async || "ok"))
        .layer(layer.clone());
    let targets = ["/a/1", "/a/2", "PUT /a/1", "/x", "/y", "BREW /a/1", "/health", "/health"];
    assert_eq!(statuses(&app, targets).await, [200, 429, 200, 200, 429, 429, 200, 200]);
    assert_eq!(
        layer.handle().stats().resources.iter().map(|it| &*it.name).collect::<Vec<_>>(),
        ["(other)", "GET /a/{id}", "PUT /a/{id}"]
    );
}

#[tokio::test]
async fn a_hundred_connections_share_one_budget() {
    let ((listener, address), (layer, _)) =
        (listen().await, frozen("rule = [{ resource = '/', window = { rate = '5/min' } }]"));
    tokio::spawn(
        axum::serve(listener, Router::new().route("/", get(async || "ok")).layer(layer))
            .into_future(),
    );
    let all = futures_util::future::join_all(
        (0..100).map(async |_| Site::at(address, false).status("/").await),
    )
    .await;
    assert_eq!(
        (
            all.iter().filter(|status| **status == 200).count(),
            all.iter().filter(|status| **status == 429).count()
        ),
        (5, 95)
    );
}

#[tokio::test]
async fn retry_after_is_rounded_up_and_true() {
    for (wait, header) in [(200, 1), (1200, 2), (2000, 2)] {
        let (layer, clock) =
            frozen("rule = [{ name = 'slow', resource = '*', window = { rate = '1/2s' } }]");
        let site = Site::serve(anything().layer(layer), false).await;
        assert_eq!(site.send(request("/"), "").await.headers()["content-length"], "2");
        clock.advance(ms(2000 - wait));
        let refused = site.send(request("/"), "").await;
        assert_eq!(
            (refused.status(), refused.body().as_str()),
            (StatusCode::TOO_MANY_REQUESTS, "System busy, please try again later.")
        );
        assert_eq!(refused.headers()["retry-after"], header.to_string());
        clock.advance(ms(1000 * header));
        assert_eq!(site.status("/").await, 200);
    }
}

#[tokio::test]
async fn a_refusal_is_typed_and_has_its_rules_status_and_message() {
    let (layer, _) = frozen(
        "rule = [{ name = 'shut', resource = '/a', window = { rate = '0/s' }, status = 418, message = 'Closed.' }, { resource = '/b', access = { allow = ['x'] } }]",
    );
    let app = anything().layer(layer);
    let (own, denied) = (call(&app, request("/a")).await, call(&app, request("/b")).await);
    assert_eq!(
        (own.status().as_u16(), own.body().as_str(), own.headers().get("retry-after")),
        (418, "Closed.", None)
    );
    let refusal = own.extensions().get::<Refusal>().unwrap();
    assert_eq!(
        (refusal.rule(), refusal.reason(), refusal.retry_after()),
        ("shut", Reason::Rate, None)
    );
    assert_eq!((denied.status().as_u16(), denied.body().as_str()), (403, "Access denied."));
}

#[tokio::test]
async fn ratelimit_headers_are_opt_in_and_keep_names_as_text() {
    let rule = "rule = [{ name = 'log\"in é', resource = '*', window = { rate = '2/min' } }]\n";
    assert!(
        !call(&anything().layer(frozen(rule).0), request("/"))
            .await
            .headers()
            .contains_key("ratelimit")
    );
    let (layer, clock) = frozen(&format!("{rule}[http]\nratelimit_headers = true"));
    let app = anything().layer(layer);
    for (status, state) in [(200, "r=1;t=60"), (200, "r=0;t=48"), (429, "r=0;t=36")] {
        let response = call(&app, request("/")).await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["ratelimit-policy"], "\"log%22in %C3%A9\";q=2;w=60");
        assert_eq!(response.headers()["ratelimit"], format!("\"log%22in %C3%A9\";{state}"));
        clock.advance(ms(12_000));
    }
}
