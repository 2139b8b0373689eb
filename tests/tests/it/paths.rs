//! No spelling of a path, and no layer that rewrites it, is a way around a rule.

use axum::Router;
use axum::extract::Request;
use axum::routing::{get, post};
use tower::{Layer, ServiceExt};
use tower_http::normalize_path::NormalizePathLayer;
use tower_http::services::ServeDir;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

#[tokio::test]
async fn every_spelling_that_a_file_server_resolves_meets_the_rule() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("private")).unwrap();
    for name in ["private/a", "public"] {
        std::fs::write(folder.path().join(name), name).unwrap();
    }
    let files = Router::new().nest_service("/files", ServeDir::new(&folder));
    let (layer, _) =
        frozen("rule = [{ resource = '/files/private/*', access = { allow = ['staff'] } }]");
    let (open, guarded) =
        (Site::serve(files.clone(), false).await, Site::serve(files.layer(layer), false).await);
    for path in
        ["//private/a", "/./private/a", "/private%2Fa", "/%2e/%70rivate//a", "/.%2fprivate/./a"]
    {
        let target = format!("/files{path}");
        assert_eq!(
            [open.status(&target).await, guarded.status(&target).await],
            [200, 403],
            "{path}"
        );
    }
    assert_eq!(guarded.status("/files//public").await, 200);
}

#[tokio::test]
async fn a_prefix_that_a_layer_strips_counts_in_any_order() {
    let strip = |mut request: Request| {
        *request.uri_mut() = request.uri().path().trim_start_matches("/legacy").parse().unwrap();
        request
    };
    for order in [["/report", "/legacy/report"], ["/legacy/report", "/report"]] {
        let (layer, _) =
            frozen("rule = [{ resource = '/legacy/*', access = { allow = ['staff'] } }]");
        let inner = Router::new().route("/report", get(async || "ok")).layer(layer);
        let site =
            Site::serve(Router::new().fallback_service(inner.map_request(strip)), false).await;
        for path in order.repeat(2) {
            assert_eq!(site.status(path).await, if path == "/report" { 200 } else { 403 });
        }
    }
}

#[tokio::test]
async fn the_route_that_was_matched_counts_as_well_as_the_path_that_was_sent() {
    let strip = |mut request: Request| {
        *request.uri_mut() = request.uri().path().trim_start_matches("/v1").parse().unwrap();
        request
    };
    let (layer, _) = frozen(
        "rule = [{ resource = 'POST /login', window = { rate = '1/min' } }, { resource = 'POST /t/{id}/pay/', key = 'path:id', window = { rate = '1/min' } }]",
    );
    let login = Router::new().route("/login", post(async || "ok")).layer(layer.clone());
    let pay = Router::new().route("/pay/", post(async || "ok")).layer(layer);
    let app = Router::new()
        .nest_service("/t/{tenant}", NormalizePathLayer::append_trailing_slash().layer(pay))
        .fallback_service(
            NormalizePathLayer::trim_trailing_slash().layer(login.map_request(strip)),
        );
    let site = Site::serve(app, false).await;
    for (path, expected) in [
        ("/login/", 200),
        ("/login/", 429),
        ("/v1/login", 429),
        ("/t/a/pay", 200),
        ("/t/b/pay", 200),
        ("/t/a/pay/", 429),
    ] {
        assert_eq!(site.status(&format!("POST {path}")).await, expected, "{path}");
    }
}

#[tokio::test]
async fn a_caller_cannot_choose_a_path_key_by_spelling() {
    let rules =
        "rule = [{ resource = '/t/{tenant}/*', key = 'path:tenant', window = { rate = '1/h' } }]";
    let routed = Router::new().route("/t/{tenant}/{*rest}", post(async || "ok"));
    // A router reads the path as sent. Another service might read either, so those share a budget.
    for (app, first_detour) in [(routed, 429), (anything(), 200)] {
        let site = Site::serve(app.layer(frozen(rules).0), false).await;
        for (path, expected) in [
            ("/t/acme/x", 200),
            ("/t/acme/..%2Fbeta%2Fx", first_detour),
            ("/t/acme/..%2Fgamma%2Fx", 429),
            ("/t/acme//x", 429),
            ("/t/beta/x", 200),
        ] {
            assert_eq!(site.status(&format!("POST {path}")).await, expected, "{path}");
        }
    }
}

#[tokio::test]
async fn only_keys_matches_a_host_as_sent_or_in_its_usual_spelling() {
    for (filter, host) in [("Shop.Example", "Shop.Example"), ("shop.example", "SHOP.example:443")] {
        let (layer, _) = frozen(&format!(
            "rule = [{{ resource = '*', key = 'header:host', only_keys = '{filter}', window = {{ rate = '1/h' }} }}]"
        ));
        let app = anything().layer(layer);
        for (host, expected) in [(host, 200), (host, 429), ("other", 200), ("other", 200)] {
            assert_eq!(status(&app, request("/").header("host", host)).await, expected, "{host}");
        }
    }
}

#[tokio::test]
async fn a_websocket_over_http2_counts_as_a_get() {
    let app =
        anything().layer(layer("rule = [{ resource = 'GET /ws', concurrency = { limit = 0 } }]"));
    assert_eq!(status(&app, request("CONNECT /ws")).await, 429);
}

#[tokio::test]
async fn a_nested_routers_own_part_of_the_path_is_no_spelling_of_it() {
    let (layer, _) = frozen(
        "rule = [{ resource = '/users', window = { rate = '0/s' } }, { resource = '/', window = { rate = '0/s' } }]",
    );
    let inner =
        anything().route("/", get(async || "ok")).route("/users", get(async || "ok")).layer(layer);
    let app = Router::new()
        .nest("/a", inner.clone())
        .nest_service("/b/{id}", inner.clone())
        .nest("/c", Router::new().nest("/d", inner));
    let targets = ["/a", "/a/users", "/b/1", "/b/1/", "/b/1/users", "/c/d", "/c/d/users"];
    assert_eq!(statuses(&app, targets).await, [200; 7]);
}
