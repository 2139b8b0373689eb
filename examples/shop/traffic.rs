//! Waves of customers, so that the dashboard has something to show.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

const TICK: Duration = Duration::from_millis(10);
const STOP_AFTER: Duration = Duration::from_secs(3600);

pub async fn send(shop: SocketAddr) {
    let (client, mut ticks) =
        (Client::builder(TokioExecutor::new()).build_http(), tokio::time::interval(TICK));
    let start = ticks.tick().await;
    while ticks.tick().await - start < STOP_AFTER {
        let seconds = start.elapsed().as_secs_f64();
        let wave = |period: f64| 1.0 - 0.7 * (seconds / period * std::f64::consts::TAU).cos();
        let provider = if seconds % 40.0 > 20.0 { "broken" } else { "card" };
        let mix = [
            ("GET", format!("/api/users/{}", fastrand::u32(1..1000)), 8.0 * wave(23.0)),
            ("GET", "/search".to_owned(), 22.0 * wave(31.0)),
            ("POST", "/orders".to_owned(), 5.0 * wave(17.0)),
            ("POST", "/login".to_owned(), 2.0),
            ("GET", "/events".to_owned(), 1.0),
            ("GET", format!("/pay/{provider}"), 4.0),
        ];
        for (method, path, _) in mix
            .into_iter()
            .filter(|(.., per_second)| fastrand::f64() < per_second * TICK.as_secs_f64())
        {
            // A few customers call far more than the rest.
            let customer = format!("203.0.113.{}", 1 + (fastrand::f64().powi(4) * 30.0) as u8);
            let request = Request::builder()
                .method(method)
                .uri(format!("http://{shop}{path}"))
                .header("x-forwarded-for", customer);
            let Ok(response) = request.body(Body::empty()).map(|request| client.request(request))
            else {
                continue;
            };
            tokio::spawn(async { response.await.ok()?.into_body().collect().await.ok() });
        }
    }
}
