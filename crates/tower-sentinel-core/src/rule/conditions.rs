//! `when` and `unless`: which calls a rule is for, by the values of any keys.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use foldhash::HashSet;

use super::key::Key;
use crate::address::{Network, Ranges};
use crate::value::text::{BadValue, Form, NoTable, as_form, bad, require, schema};
use crate::value::{Invalid, at};

const MAX_ENTRIES: usize = 8;

/// Keys, each with the values that fit it. A call fits if it does for every key.
///
/// ```
/// # use tower_sentinel_core::rule::{Conditions, Key, Rule};
/// let rule = Rule::new("*").unless(Conditions::new(Key::Ip, ["10.0.0.0/8"]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conditions(Vec<(Key, Vec<String>)>);

impl Conditions {
    /// The values of [`Key::Ip`] are addresses and ranges. `""` stands for a missing value.
    pub fn new(key: Key, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Vec::new()).and(key, values)
    }

    /// Adds a key that must fit too.
    #[must_use]
    pub fn and(mut self, key: Key, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.push((key, values.into_iter().map(Into::into).collect()));
        self.0.sort_by_cached_key(|(key, _)| key.to_string());
        self
    }

    /// The keys that it reads.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().map(|(key, _)| key)
    }

    pub(super) fn compile(&self, field: &str) -> Result<Vec<Condition>, Invalid> {
        require! {
            (1..=MAX_ENTRIES).contains(&self.0.len()) => field, "has from 1 to {MAX_ENTRIES} keys";
            self.0.windows(2).all(|pair| pair[0].0 != pair[1].0) => field, "names a key twice";
        }
        let compile = |(key, values): &(Key, Vec<String>)| {
            let key: Key = at(field, key.to_string().parse())?;
            require!(!values.is_empty() => field, "`{key}` has no values, so no call could fit");
            let (addresses, texts) =
                if key == Key::Ip { (&values[..], &[][..]) } else { (&[][..], &values[..]) };
            let ranges: Result<Vec<Network>, _> = addresses.iter().map(|it| it.parse()).collect();
            let texts = texts.iter().map(|it| key.canonical(it.trim().as_bytes().into()).into());
            Ok(Condition { texts: texts.collect(), ranges: Ranges::new(at(field, ranges)?), key })
        };
        self.0.iter().map(compile).collect()
    }

    fn from_form(form: Form<BTreeMap<String, Form<NoTable>>>) -> Result<Self, BadValue> {
        let Form::Table(entries) = form else {
            return Err(bad!("expected a table such as {{ \"header:x-app\" = [\"old\"] }}"));
        };
        let read = |(key, values): (String, Form<NoTable>)| {
            Ok((key.parse()?, values.words("[\"a\", \"b\"]")?))
        };
        let mut all: Vec<(Key, _)> =
            entries.into_iter().map(read).collect::<Result<_, BadValue>>()?;
        all.sort_by_cached_key(|(key, _)| key.to_string());
        Ok(Self(all))
    }

    fn to_form(&self) -> BTreeMap<String, &[String]> {
        self.0.iter().map(|(key, values)| (key.to_string(), &values[..])).collect()
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(key, values): &(Key, Vec<String>)| format!("{key} is in {values:?}");
        f.write_str(&self.0.iter().map(entry).collect::<Vec<_>>().join(" and "))
    }
}

as_form!(Conditions);
schema!(Conditions, {
    "type": "object",
    "additionalProperties": { "type": ["array", "string", "integer"], "items": { "type": ["string", "integer"] } },
    "examples": [{ "header:x-app": ["old", "older"] }, { "ip": ["10.0.0.0/8"] }]
});

/// One entry, ready for calls.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub(crate) key: Key,
    texts: HashSet<Box<[u8]>>,
    ranges: Ranges,
}

impl Condition {
    pub(crate) fn lists(&self, value: &[u8]) -> bool {
        self.texts.contains(value)
    }

    pub(crate) fn lists_address(&self, address: IpAddr) -> bool {
        self.ranges.contain(address)
    }
}
