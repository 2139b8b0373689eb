//! The layer as middleware for reqwest.

use std::future::poll_fn;

use http::Extensions;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{Middleware, Next, Result};
use tower_sentinel_core::{Decision, Outcome};

use crate::admission::Admission;
use crate::body::ResponseBody;
use crate::layer::SentinelLayer;

/// `ClientBuilder::new(reqwest::Client::new()).with(layer.outbound()).build()` puts all of a
/// client's calls under the rules.
#[async_trait::async_trait]
impl Middleware for SentinelLayer {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        let checkpoint = self.client_checkpoint();
        let head = http::Request::builder().method(request.method()).uri(request.url().as_str());
        let mut head = head.body(()).map_err(reqwest_middleware::Error::middleware)?;
        *head.headers_mut() = std::mem::take(request.headers_mut());
        // Extractors see what `with_extension` has added.
        *head.extensions_mut() = extensions.clone();

        let admitted = match checkpoint.decide(&head) {
            Decision::Pass(entry) => Ok(entry),
            Decision::Refuse(refusal) => Err(refusal),
            Decision::Wait(waiting) => {
                let mut admission = Admission::new(waiting);
                poll_fn(|context| admission.poll(context, |it| checkpoint.resume(&head, it))).await
            }
        };
        let mut exchange = match admitted {
            Ok(entry) => checkpoint.forward(&mut head, entry),
            Err(refusal) => {
                let refused = checkpoint.refuse(&head, refusal).map(Body::from);
                return Ok(from_url(refused, request.url().clone()));
            }
        };
        *request.headers_mut() = std::mem::take(head.headers_mut());
        let response =
            next.run(request, extensions).await.inspect_err(|_| exchange.end(Outcome::Failure))?;

        let (url, mut response) = (response.url().clone(), http::Response::from(response));
        let exchange = exchange.on_head(&mut response);
        Ok(from_url(response.map(|body| Body::wrap(ResponseBody::inner(body, exchange))), url))
    }
}

/// reqwest reads the URL from an extension that only its builder can make.
fn from_url(mut response: http::Response<Body>, url: Url) -> Response {
    if let Some(with_url) = http::Response::builder().url(url).extensions_mut() {
        response.extensions_mut().extend(std::mem::take(with_url));
    }
    response.into()
}
