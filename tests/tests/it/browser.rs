//! The page, in headless Chromium.

use std::process::{Command, Stdio};

use axum::routing::get;
use fantoccini::{Client, ClientBuilder, Locator, key::Key};
use futures_util::FutureExt;
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::json;
use tower_sentinel_dashboard::Dashboard;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

const MARKUP: &str = "<img src=x onerror=\"document.title='run'\">";

async fn open_browser(port: u16) -> Client {
    let mut arguments = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--window-size=1400,1000",
    ];
    arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    // Chromium does not start as root with its sandbox.
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
        arguments.push("--no-sandbox");
    }
    until("chromedriver listens", async || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    })
    .await;
    let capabilities =
        json!({ "goog:chromeOptions": { "args": arguments } }).as_object().unwrap().clone();
    ClientBuilder::new(HttpConnector::new())
        .capabilities(capabilities)
        .connect(&format!("http://127.0.0.1:{port}"))
        .await
        .unwrap()
}

async fn shows(browser: &Client, selector: &str, text: &str) {
    let read = async || browser.find(Locator::Css(selector)).await?.text().await;
    until(&format!("{selector} shows {text}"), async || {
        read().await.is_ok_and(|shown| shown.contains(text))
    })
    .await;
}

async fn press(browser: &Client, selector: &str, keys: &str) {
    browser.find(Locator::Css(selector)).await.unwrap().send_keys(keys).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_watches_traffic_and_lowers_a_limit_by_keyboard() {
    let port = free_port();
    let _driver = Process(
        Command::new("chromedriver")
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let browser = open_browser(port).await;
    let outcome = std::panic::AssertUnwindSafe(operate(&browser)).catch_unwind().await;
    browser.close().await.unwrap();
    outcome.unwrap();
}

async fn operate(browser: &Client) {
    let (layer, clock) =
        frozen("rule = [{ name = 'unused', resource = '/nowhere', breaker = { max_errors = 1 } }]");
    let (sentinel, dashboard) =
        (layer.handle(), Dashboard::with_token(layer.handle(), "secret").unwrap());
    let app = anything()
        .route("/cart/{id}", get(async || "ok"))
        .nest("/sentinel", dashboard.nested_at("/sentinel").unwrap());
    let site = Site::serve(app.layer(layer), false).await;

    browser.goto(&format!("http://{}/sentinel", site.address)).await.unwrap();
    shows(browser, "#status", "Signed out").await;
    press(browser, "#token", &format!("wrong{}", Key::Enter)).await;
    shows(browser, "#sign-in-error", "not accepted").await;
    press(browser, "#token", &format!("secret{}", Key::Enter)).await;
    shows(browser, "#no-resources", "No traffic yet").await;
    shows(browser, "#unmatched", "unused").await;
    shows(browser, "#breakers", "Closed").await;

    for _ in 0..7 {
        assert_eq!(site.status("/cart/1").await, 200);
    }
    for name in (0..5000).map(|number| format!("job-{number}")).chain([MARKUP.to_owned()]) {
        drop(sentinel.enter(&name).await.unwrap());
    }
    clock.advance(ms(1000));
    shows(browser, "#total-passed", "5,008").await;
    shows(browser, "#shown", "1–25 of 5,002").await;
    press(browser, "tbody .name", &Key::Enter.to_string()).await;
    shows(browser, "#rate-chart", "passed7").await;

    press(browser, "#search", "onerror").await;
    shows(browser, "tbody .name", MARKUP).await;
    assert!(browser.find_all(Locator::Css("img")).await.unwrap().is_empty());
    assert_eq!(browser.title().await.unwrap(), "tower-sentinel");

    press(browser, "#search", &format!("{}cart", Key::Backspace.to_string().repeat(7))).await;
    shows(browser, "tbody .name", "GET /cart/{id}").await;
    press(browser, "tbody .quiet", &Key::Enter.to_string()).await;
    shows(browser, "#verdict", "Valid: 2 rules").await;
    let editor = browser.active_element().await.unwrap();
    editor.send_keys("x").await.unwrap();
    shows(browser, "#verdict", "Line 2: window.rate").await;
    editor.send_keys(&format!("{}2{}{}", Key::Backspace, Key::Control, Key::Enter)).await.unwrap();
    shows(browser, "#verdict", "Applied").await;
    assert_eq!(
        [site.status("/cart/1").await, site.status("/cart/2").await, site.status("/cart/3").await],
        [200, 200, 429]
    );

    browser.execute("window.fetch = () => Promise.reject(new Error())", Vec::new()).await.unwrap();
    shows(browser, "#status", "Disconnected").await;
}
