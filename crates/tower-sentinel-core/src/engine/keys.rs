//! A call's key: reading its parts, and reducing them to a fingerprint.

use std::borrow::Cow;
use std::fmt::Write;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::call::{Address, Call, IPV4_GROUPS, KeyValue};
use crate::rule::{
    Http, Key, MissingKey, Network, PathPattern, Segment, ValidRule, decode, segments,
};

const SHOWN_CHARS: usize = 80;

/// One part of one call's key.
enum Part<'a> {
    /// An IPv4 address or an IPv6 /64.
    Address(u64),
    NoAddress,
    Value(KeyValue<'a>),
}

/// Secret-keyed, so that callers cannot pick keys that collide.
pub(super) struct Fingerprints {
    texts: RandomState,
    secrets: [u64; 3],
}

impl Fingerprints {
    pub(super) fn new() -> Self {
        let texts = RandomState::new();
        Self { secrets: [0u8, 1, 2].map(|seed| texts.hash_one(seed) | 1), texts }
    }

    /// A permutation, so two addresses never share a fingerprint.
    #[inline]
    fn scramble(&self, word: u64) -> u64 {
        let [first, second, third] = self.secrets;
        let word = (word ^ first).wrapping_mul(second);
        let word = (word ^ word >> 32).wrapping_mul(third);
        word ^ word >> 32
    }

    #[inline]
    pub(super) fn of_address(&self, address: Address) -> u64 {
        self.scramble(address.group)
    }

    fn extend(&self, so_far: u64, part: &Part<'_>) -> u64 {
        let word = match part {
            Part::Address(group) => *group,
            Part::NoAddress | Part::Value(KeyValue::Missing) => self.secrets[1],
            Part::Value(KeyValue::Ambiguous) => self.secrets[2],
            Part::Value(KeyValue::Present(bytes)) => {
                let mut hasher = self.texts.build_hasher();
                hasher.write(bytes);
                hasher.finish()
            }
        };
        self.scramble(so_far ^ word)
    }

    /// The fingerprint of a key as `overrides` spells it.
    pub(super) fn of_written(&self, keys: &[Key], text: &str) -> u64 {
        keys.iter().zip(text.splitn(keys.len(), '|')).fold(0, |so_far, (key, text)| {
            match (key, text.parse::<Network>()) {
                (Key::Ip, Ok(network)) => {
                    self.extend(so_far, &Part::Address(Address::from(network.0.addr()).group))
                }
                _ => self.extend(so_far, &Part::Value(present(text))),
            }
        })
    }
}

fn present(text: &str) -> KeyValue<'_> {
    KeyValue::Present(text.as_bytes().into())
}

/// Why a keyed rule does not apply to a call.
pub(super) enum Exempt {
    Skipped,
    /// Lumping all clients into one budget would be an outage.
    NoAddress,
}

/// Reads one rule's key from one call.
pub(super) struct KeyReader<'a, C> {
    pub(super) call: &'a C,
    pub(super) rule: &'a ValidRule,
    pub(super) http: &'a Http,
    pub(super) route: &'a str,
    pub(super) template: Option<&'a PathPattern>,
}

impl<'a, C: Call> KeyReader<'a, C> {
    fn part(&self, key: &Key) -> Part<'a> {
        let call = self.call;
        Part::Value(match key {
            Key::Ip => {
                return call
                    .ip(self.http)
                    .map_or(Part::NoAddress, |address| Part::Address(address.group));
            }
            Key::Route => present(self.route),
            Key::Template => match (call.target().name, self.template) {
                (Some(name), _) => present(name),
                (None, Some(template))
                    if !template.is_open_ended() || call.target().template.is_some() =>
                {
                    present(&template.path)
                }
                (None, _) => KeyValue::Present(decode(call.path())),
            },
            Key::Origin => KeyValue::from(call.origin(self.http)),
            Key::Path(name) => self.param(|pattern| {
                pattern.params().find(|param| param.0 == name).map(|param| param.1)
            }),
            Key::Arg(number) => match call.args() {
                Some(args) => KeyValue::from(
                    nth(args.len(), *number)
                        .and_then(|at| args.get(at)?.as_deref())
                        .map(Cow::Borrowed),
                ),
                None => self.param(|pattern| {
                    let named = || pattern.params().filter(|param| !param.0.is_empty());
                    named().nth(nth(named().count(), *number)?).map(|param| param.1)
                }),
            },
            Key::Header(_) | Key::Query(_) | Key::Cookie(_) | Key::Custom(_) => call.value(key),
        })
    }

    /// The parameter that `find` picks from the rule's pattern, or else from the route's template.
    fn param(&self, find: impl Fn(&PathPattern) -> Option<usize>) -> KeyValue<'a> {
        let path = self.call.path();
        let value = self.rule.pattern.path().into_iter().chain(self.template).find_map(|pattern| {
            let place = find(pattern)?;
            match pattern.segments[place] {
                Segment::Rest(_) => path.splitn(place + 2, '/').nth(place + 1),
                _ => segments(path)?.nth(place),
            }
        });
        value.map_or(KeyValue::Missing, |text| KeyValue::Present(decode(text)))
    }

    pub(super) fn fingerprint(&self, fingerprints: &Fingerprints) -> Result<u64, Exempt> {
        let filter = self.rule.key_filter.as_ref();
        let skips = self.rule.missing_key == Some(MissingKey::Skip) || filter.is_some();
        let (mut fingerprint, mut is_ambiguous) = (0, false);
        for key in self.rule.key_parts() {
            let part = self.part(key);
            match part {
                Part::NoAddress => return Err(Exempt::NoAddress),
                Part::Value(KeyValue::Missing) if skips => return Err(Exempt::Skipped),
                Part::Value(KeyValue::Ambiguous) => is_ambiguous = true,
                _ => {}
            }
            fingerprint = fingerprints.extend(fingerprint, &part);
        }
        if let Some(filter) = filter.filter(|_| !is_ambiguous) {
            let mut text = String::new();
            self.write(&mut text, |text, _, value| text.push_str(value));
            if !filter.is_match(text.as_bytes()) {
                return Err(Exempt::Skipped);
            }
        }
        Ok(fingerprint)
    }

    fn write(&self, text: &mut String, write_value: impl Fn(&mut String, &Key, &str)) {
        for (place, key) in self.rule.key_parts().iter().enumerate() {
            text.push_str(if place > 0 { "|" } else { "" });
            // Writing to a `String` cannot fail.
            let _ = match self.part(key) {
                Part::Address(group) if group & IPV4_GROUPS == IPV4_GROUPS => {
                    write!(text, "{}", Ipv4Addr::from_bits(group as u32))
                }
                Part::Address(group) => {
                    write!(text, "{}/64", Ipv6Addr::from_bits(u128::from(group) << 64))
                }
                Part::NoAddress | Part::Value(KeyValue::Missing) => text.write_str("(missing)"),
                Part::Value(KeyValue::Ambiguous) => text.write_str("(ambiguous)"),
                Part::Value(KeyValue::Present(bytes)) => {
                    write_value(text, key, &String::from_utf8_lossy(&bytes));
                    Ok(())
                }
            };
        }
    }

    /// The key for people to read. With a `mask`, what may be secret is replaced by that tag, and
    /// only a long value keeps its first letters.
    pub(super) fn describe(&self, text: &mut String, mask: Option<u16>) {
        self.write(text, |text, key, value| match mask.filter(|_| key.may_be_secret()) {
            Some(tag) => {
                text.extend(value.chars().take(if value.chars().nth(19).is_some() {
                    4
                } else {
                    0
                }));
                let _ = write!(text, "…{tag:04x}");
            }
            None => text.extend(value.chars().take(SHOWN_CHARS)),
        });
    }

    /// The key in a spelling that is the same on every node, and differs for different keys.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        for key in self.rule.key_parts() {
            let (tag, bytes): (u8, Cow<'_, [u8]>) = match self.part(key) {
                Part::NoAddress | Part::Value(KeyValue::Missing) => (0, Cow::default()),
                Part::Value(KeyValue::Ambiguous) => (1, Cow::default()),
                Part::Value(KeyValue::Present(bytes)) => (2, bytes),
                Part::Address(group) => (3, group.to_be_bytes().to_vec().into()),
            };
            encoded.push(tag);
            encoded.extend((bytes.len() as u64).to_be_bytes());
            encoded.extend_from_slice(&bytes);
        }
        encoded
    }
}

/// The place of the `number`th of `count` things; negative numbers count from the end.
fn nth(count: usize, number: i16) -> Option<usize> {
    usize::try_from(number).ok().or_else(|| count.checked_sub(number.unsigned_abs().into()))
}
