//! Keys as 64-bit fingerprints, under a secret, so that callers cannot pick keys that collide.

use std::hash::{BuildHasher, Hasher, RandomState};

use crate::address::{Client, Network};
use crate::call::KeyValue;
use crate::rule::{Key, ValidRule, fold};

/// One part of one call's key.
pub(super) enum Part<'a> {
    Address(Client),
    Value(KeyValue<'a>),
}

pub(super) struct Fingerprints {
    texts: RandomState,
    secrets: [u64; 3],
}

impl Fingerprints {
    pub(super) fn new() -> Self {
        let texts = RandomState::new();
        Self { secrets: [0u8, 1, 2].map(|seed| texts.hash_one(seed) | 1), texts }
    }

    /// Adds a part. The mixing is a permutation, so two addresses never share a fingerprint.
    #[inline]
    pub(super) fn extend(&self, so_far: u64, part: &Part<'_>) -> u64 {
        let [first, second, third] = self.secrets;
        let word = match part {
            Part::Address(client) => client.0,
            Part::Value(KeyValue::Missing) => second,
            Part::Value(KeyValue::Ambiguous) => third,
            Part::Value(KeyValue::Present(bytes)) => {
                let mut hasher = self.texts.build_hasher();
                hasher.write(bytes);
                hasher.finish()
            }
        };
        let word = (so_far ^ word ^ first).wrapping_mul(second);
        let word = (word ^ word >> 32).wrapping_mul(third);
        word ^ word >> 32
    }

    /// The fingerprint of a key as `overrides` spells it.
    pub(super) fn of_written(&self, rule: &ValidRule, text: &str) -> u64 {
        let keys = rule.key_parts();
        keys.iter().zip(text.splitn(keys.len(), '|')).fold(0, |so_far, (key, text)| {
            let part = match (key, text.parse::<Network>()) {
                (Key::Ip, Ok(network)) => Part::Address(network.0.addr().into()),
                _ => {
                    let value = key.canonical(text.as_bytes().into());
                    let folds = rule.fold_keys == Some(true);
                    Part::Value(KeyValue::Present(if folds { fold(value) } else { value }))
                }
            };
            self.extend(so_far, &part)
        })
    }
}
