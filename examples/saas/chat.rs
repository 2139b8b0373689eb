//! A streaming answer, whose cost is known only as it goes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use tower_sentinel::CurrentEntry;

const MOST_EVENTS: u64 = 100;

/// The body is how many tokens the answer should take.
pub async fn answer(entry: CurrentEntry, wanted: String) -> Body {
    let tokens: u64 = wanted.trim().parse().unwrap_or(30);
    let events = tokens.div_ceil(100).clamp(1, MOST_EVENTS);
    Body::from_stream(stream::iter(1..=events).then(move |number| {
        // Charged as they are made, so that hanging up before the end saves nothing.
        entry.charge(tokens / events + u64::from(number <= tokens % events));
        async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Ok::<_, Infallible>(if number < events {
                ".".to_owned()
            } else {
                format!("{tokens} tokens")
            })
        }
    }))
}
