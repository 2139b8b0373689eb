//! Lengths of time as JSON has them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

fn number(time: &Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

fn time(number: f64) -> Duration {
    Duration::from_micros((number * 1000.0).round() as u64)
}

pub(super) fn serialize<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    number(time).serialize(serializer)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    f64::deserialize(from).map(time)
}

pub(super) mod optional {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(
        time: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        time.as_ref().map(number).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(time))
    }
}
