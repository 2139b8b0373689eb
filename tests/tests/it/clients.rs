//! Calls to a partner: reqwest, `Retry-After` and retry budgets.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::routing::{any, get};
use http::{HeaderMap, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tower::retry::{Policy, Retry};
use tower::{Layer, ServiceExt};
use tower_sentinel::{Reason, Refusal, Rules, SentinelLayer};
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

/// It answers `/STATUS` with the `Retry-After` that the request has, and counts its calls.
async fn partner() -> (String, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&calls);
    let answer = async move |Path(code): Path<u16>, mut headers: HeaderMap, body: String| {
        count.fetch_add(1, Relaxed);
        headers.remove("content-length");
        (StatusCode::from_u16(code).unwrap(), headers, body)
    };
    let app = Router::new()
        .route("/{code}", any(answer))
        .route("/large", get(async || vec![0u8; 99_000]));
    (format!("http://{}", Site::serve(app, false).await.address), calls)
}

fn client(layer: &SentinelLayer) -> ClientWithMiddleware {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(layer.outbound())
        .build()
}

#[tokio::test]
async fn reqwest_sends_what_it_was_given_and_holds_a_permit_until_the_body_is_read() {
    let (layer, _) =
        frozen("rule = [{ resource = { host = '127.0.0.1' }, concurrency = { limit = 1 } }]");
    let ((url, calls), client) = (partner().await, client(&layer));
    let echo =
        client.post(format!("{url}/201")).header("x-a", "b").body("text").send().await.unwrap();
    assert_eq!(
        (echo.status().as_u16(), echo.url().path(), &echo.headers()["x-a"]),
        (201, "/201", &"b".parse().unwrap())
    );
    assert_eq!((echo.content_length(), &*echo.text().await.unwrap()), (Some(4), "text"));

    let large = client.get(format!("{url}/large")).send().await.unwrap();
    let refused = client.get(format!("{url}/200")).send().await.unwrap();
    assert_eq!(
        (refused.status().as_u16(), refused.url().path(), calls.load(Relaxed)),
        (429, "/200", 1)
    );
    assert_eq!(refused.extensions().get::<Refusal>().unwrap().reason(), Reason::Concurrency);
    assert_eq!(large.bytes().await.unwrap().len(), 99_000);

    assert!(client.get(format!("http://127.0.0.1:{}", free_port())).send().await.is_err());
    let total = layer.handle().stats().resources[0].total;
    assert_eq!((total.succeeded, total.failed), (2, 1));
}

#[tokio::test]
async fn no_call_goes_out_before_the_time_that_a_partner_asks_for() {
    let date = "Sat, 02 Jan 2027 10:00:00 GMT";
    for (status, asked, seconds) in [
        (429, "30", 30),
        (503, "Sat, 02 Jan 2027 10:00:45 GMT", 45),
        (429, "99999999999999999999999", 60),
        (429, "-5", 0),
        (429, "soon", 0),
        (500, "30", 0),
    ] {
        let (layer, clock) = frozen(
            "rule = [{ resource = { host = '127.0.0.1' }, retry_after = { max = '1min' } }]",
        );
        let ((url, calls), client) = (partner().await, client(&layer));
        client
            .get(format!("{url}/{status}"))
            .header("retry-after", asked)
            .header("date", date)
            .send()
            .await
            .unwrap();
        if seconds > 0 {
            clock.advance(ms(seconds * 1000 - 1));
            let refused = client.get(format!("{url}/200")).send().await.unwrap();
            assert_eq!(
                (&refused.headers()["retry-after"], calls.load(Relaxed)),
                (&1.into(), 1),
                "{asked}"
            );
            clock.advance(ms(1));
        }
        assert_eq!(client.get(format!("{url}/200")).send().await.unwrap().status(), 200, "{asked}");
    }
}

#[tokio::test]
async fn a_call_that_was_queued_when_the_partner_spoke_does_not_go_out() {
    let (layer, clock) = frozen(
        "rule = [{ resource = 'partner', retry_after = { max = '1min' } },
                 { resource = 'partner', queue = { rate = '1/s', max_wait = '9s' } }]",
    );
    let sentinel = layer.handle();
    let first = sentinel.enter("partner").await.unwrap();
    let queued = tokio::spawn(async move { sentinel.enter("partner").await.map(drop) });
    until("it waits", async || layer.handle().stats().rules[1].waiting == 1).await;
    first.retry_after(ms(5000));
    clock.advance(ms(1000));
    assert_eq!(queued.await.unwrap().unwrap_err().retry_after(), Some(ms(4000)));
}

#[tokio::test]
async fn a_refusal_hook_tells_inbound_from_outbound() {
    let rules = "rule = [{ resource = '*', window = { rate = '0/s' } }, { resource = 'stock', window = { rate = '0/s' } }]";
    let layer = SentinelLayer::builder()
        .refusal(|_, request, response| {
            *response.body_mut() = request.is_inbound().to_string().into()
        })
        .build(Rules::from_toml(rules).unwrap());
    for (layer, expected) in [(layer.outbound_to("stock"), "false"), (layer, "true")] {
        let response = layer.layer(anything()).oneshot(request("/").body(Body::empty()).unwrap());
        assert_eq!(read(response.await.unwrap().map(Body::new)).await.body(), expected);
    }
}

#[derive(Clone)]
struct Thrice(u8);

impl Policy<(), usize, Infallible> for Thrice {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, (): &mut (), _: &mut Result<usize, Infallible>) -> Option<Self::Future> {
        self.0 += 1;
        (self.0 <= 3).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, (): &()) -> Option<()> {
        Some(())
    }
}

#[tokio::test]
async fn retries_stay_within_their_share_of_first_tries() {
    let (layer, clock) = frozen(
        "rule = [{ resource = 'stock.retries', retries = { ratio = 0.2, min_retries = 3 } }]",
    );
    let error = layer.handle().retry_budget("stock.retry").unwrap_err();
    assert!(error.to_string().contains("did you mean `stock.retries`?"), "{error}");

    let (budget, tries) =
        (layer.handle().retry_budget("stock.retries").unwrap(), AtomicUsize::new(0));
    let failing = tower::service_fn(async |()| Ok(tries.fetch_add(1, Relaxed) + 1));
    let service = Retry::new(budget.limit(Thrice(0)), failing);
    for _ in 0..100 {
        service.clone().oneshot(()).await.unwrap();
    }
    assert_eq!(tries.swap(0, Relaxed), 100 + 20 + 3);
    clock.advance(ms(10_000));
    assert_eq!(service.oneshot(()).await.unwrap(), 4);
    assert_eq!(layer.handle().stats().rules[0].refused, 99);
}
