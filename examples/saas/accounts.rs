//! Who is calling. A real service would ask its database.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use tower_sentinel::{Loader, Refusal, Sentinel};

#[derive(Clone, Copy)]
struct Tenant {
    name: &'static str,
    plan: &'static str,
}

/// What `custom:tenant` and `custom:plan` read.
pub fn loader() -> Loader {
    Loader::new()
        .key("tenant", |request| Some(request.extensions().get::<Tenant>()?.name.into()))
        .key("plan", |request| Some(request.extensions().get::<Tenant>()?.plan.into()))
}

pub async fn sign_in(mut request: Request, next: Next) -> Result<Response, StatusCode> {
    let tenant = match request.headers().get("x-api-key").map(|key| key.as_bytes()) {
        Some(b"free-key") => Tenant { name: "acme", plan: "free" },
        Some(b"pro-key") => Tenant { name: "globex", plan: "pro" },
        Some(b"staff-key") => Tenant { name: "support", plan: "staff" },
        _ => return Err(StatusCode::UNAUTHORIZED),
    };
    request.extensions_mut().insert(tenant);
    Ok(next.run(request).await)
}

/// The body is `account:password`. The layer reads no bodies, so the handler makes the entry.
pub async fn log_in(
    State(sentinel): State<Sentinel>,
    body: String,
) -> Result<(StatusCode, &'static str), Refusal> {
    let (account, password) = body.split_once(':').unwrap_or((&body, ""));
    let entry = sentinel.enter("login").arg(account).await?;
    // Hashing a password takes a while, which is when parallel guesses would get through.
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    if password == "sesame" {
        entry.succeed();
        Ok((StatusCode::OK, "welcome"))
    } else {
        entry.fail();
        Ok((StatusCode::UNAUTHORIZED, "wrong password"))
    }
}
