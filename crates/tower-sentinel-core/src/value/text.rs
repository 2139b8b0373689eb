//! How the model's values are read from text, and what is said when they are wrong.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, value};

/// A value that could not be read. The message says how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(pub(crate) String);

/// The first thing wrong with a [`RuleFile`](crate::rule::RuleFile).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{}`: {message}", field.join("."))]
pub struct Invalid {
    /// The rule's place in the file, from 0; `None` for the other sections.
    pub rule: Option<usize>,
    /// The way to the field, such as `["bucket", "burst"]`.
    pub field: Vec<String>,
    /// What is wrong and how to fix it.
    pub message: String,
}

impl Invalid {
    /// `field` is dotted, as in `bucket.burst`.
    pub fn new(field: &str, message: impl fmt::Display) -> Self {
        Self {
            rule: None,
            field: field.split('.').map(str::to_owned).collect(),
            message: message.to_string(),
        }
    }
}

/// Returns an [`Invalid`] for the first condition that does not hold: `holds => field, message;`.
macro_rules! require {
    ($($holds:expr => $field:expr, $message:literal $(, $argument:expr)*);+ $(;)?) => {$(
        let holds: bool = $holds;
        if !holds {
            return Err($crate::value::Invalid::new($field, format_args!($message $(, $argument)*)));
        }
    )+};
}

macro_rules! bad {
    ($($message:tt)+) => { $crate::value::BadValue(format!($($message)+)) };
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    // Jaro's measure misses a swap of two letters in a very short word.
    let likeness = |other: &str| {
        let is_one_slip = strsim::osa_distance(&word, other) == 1;
        strsim::jaro(&word, other).max(if is_one_slip { 0.8 } else { 0.0 })
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(&candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// `; did you mean `x`?`, or nothing.
pub fn hint<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(word, candidates)
        .map_or_else(String::new, |likely| format!("; did you mean `{likely}`?"))
}

/// Describes a type with hand-written serde to the JSON Schema.
macro_rules! schema {
    ($type:ident, $schema:tt) => {
        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Serde for a type that is written as a string.
macro_rules! as_text {
    ($type:ident, $example:expr) => {
        impl $type {
            fn from_form(form: $crate::value::text::Form) -> Result<Self, $crate::value::BadValue> {
                match form {
                    $crate::value::text::Form::Text(text) => text.parse(),
                    _ => Err($crate::value::text::bad!(
                        "expected text in quotes, such as \"{}\"",
                        $example
                    )),
                }
            }

            fn to_form(self) -> String {
                self.to_string()
            }
        }

        $crate::value::text::as_form!($type);
    };
}

/// An enum of words, read in any letter case.
macro_rules! keywords {
    ($(#[$doc:meta])* $type:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type { $($(#[$variant_doc])* $variant,)+ }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::value::BadValue;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::value::text::bad!("{text:?} is not one of {:?}", [$($word),+])),
                }
            }
        }

        $crate::value::text::as_text!($type, Self::default());
        $crate::value::text::schema!($type, { "enum": [$($word),+] });
    };
}

/// A table of the rule file. Each field gets a builder method with the same name and docs:
/// `required` ones through `new`, `optional` ones wrapped in `Some`, and `lists` from any strings.
macro_rules! section {
    (
        $(#[$meta:meta])*
        $type:ident {
            required { $($(#[doc = $required_doc:literal])+ $required:ident: $required_type:ty,)* }
            optional { $($(#[doc = $doc:literal])+ $field:ident: $field_type:ty $(as $given:ty)?,)* }
            $(lists { $($(#[doc = $list_doc:literal])+ $list:ident,)* })?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields, expecting = "a table, such as { field = value }")]
        #[non_exhaustive]
        pub struct $type {
            $($(#[doc = $required_doc])+ pub $required: $required_type,)*
            $(
                $(#[doc = $doc])+
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $field: Option<$field_type>,
            )*
            $($(
                $(#[doc = $list_doc])+
                #[serde(default, skip_serializing_if = "Vec::is_empty")]
                pub $list: Vec<String>,
            )*)?
        }

        impl $type {
            /// Leaves every optional field at its default.
            pub fn new($($required: $crate::value::text::given!($required_type, $required)),*) -> Self {
                Self { $($required: $required.into(),)* $($field: None,)* $($($list: Vec::new(),)*)? }
            }

            $(
                $(#[doc = $doc])+
                #[must_use]
                pub fn $field(mut self, value: $crate::value::text::given!($field_type $(as $given)?)) -> Self {
                    self.$field = Some(value.into());
                    self
                }
            )*

            $($(
                $(#[doc = $list_doc])+
                #[must_use]
                pub fn $list(mut self, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
                    self.$list = items.into_iter().map(Into::into).collect();
                    self
                }
            )*)?
        }
    };
}

/// The type that a builder method takes. Numbers are taken as they are, so that literals infer.
macro_rules! given {
    ($type:ty, limit) => { $type };
    ($type:ty, ratio) => { $type };
    ($type:ty, $name:ident) => { impl Into<$type> };
    ($type:ty as $given:ty) => { $given };
    ($type:ty) => { impl Into<$type> };
}

pub(crate) use {as_text, bad, given, keywords, require, schema, section};

/// A field that can be written in several ways. Unlike an untagged enum, it keeps the errors of
/// what is inside.
#[derive(serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Form<Table = de::IgnoredAny> {
    Flag(bool),
    Whole(i64),
    Fraction(f64),
    Text(String),
    List(Vec<String>),
    Table(Table),
}

impl<Table> Form<Table> {
    /// One string or a list of them.
    pub(crate) fn texts(self, example: &str) -> Result<Vec<String>, BadValue> {
        match self {
            Self::Text(text) => Ok(vec![text]),
            Self::List(list) => Ok(list),
            _ => Err(bad!("expected text or a list, such as {example}")),
        }
    }

    /// Like [`texts`](Self::texts), where a number or a flag stands for its text.
    pub(crate) fn words(self, example: &str) -> Result<Vec<String>, BadValue> {
        match self {
            Self::Flag(flag) => Ok(vec![flag.to_string()]),
            Self::Whole(number) => Ok(vec![number.to_string()]),
            other => other.texts(example),
        }
    }

    pub(crate) fn from_texts(mut texts: Vec<String>) -> Self {
        if texts.len() == 1 { Self::Text(texts.remove(0)) } else { Self::List(texts) }
    }
}

impl<'de, Table: Deserialize<'de>> Deserialize<'de> for Form<Table> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor(PhantomData))
    }
}

struct FormVisitor<Table>(PhantomData<Table>);

impl<'de, Table: Deserialize<'de>> de::Visitor<'de> for FormVisitor<Table> {
    type Value = Form<Table>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a table")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Form::Flag(flag))
    }

    fn visit_i64<E>(self, whole: i64) -> Result<Self::Value, E> {
        Ok(Form::Whole(whole))
    }

    fn visit_u64<E>(self, whole: u64) -> Result<Self::Value, E> {
        Ok(Form::Whole(i64::try_from(whole).unwrap_or(i64::MAX)))
    }

    fn visit_f64<E>(self, fraction: f64) -> Result<Self::Value, E> {
        Ok(Form::Fraction(fraction))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Form::Text(text.to_owned()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut texts = Vec::new();
        while let Some(item) = items.next_element::<Form>()? {
            texts.push(match item {
                Form::Text(text) => text,
                Form::Whole(number) => number.to_string(),
                _ => return Err(de::Error::custom("this list holds only text and whole numbers")),
            });
        }
        Ok(Form::List(texts))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
        Table::deserialize(value::MapAccessDeserializer::new(fields)).map(Form::Table)
    }
}

/// Serde for a type with `from_form` and `to_form`.
macro_rules! as_form {
    ($type:ident) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(&self.to_form(), serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::from_form(serde::Deserialize::deserialize(deserializer)?)
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use as_form;

/// The table of a [`Form`] that is never written as one.
pub(crate) type NoTable = std::collections::BTreeMap<String, String>;
