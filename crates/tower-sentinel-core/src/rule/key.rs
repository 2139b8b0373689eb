//! What splits a rule's budget, and what a call takes from it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::value::text::{BadValue, Form, NoTable, as_form, bad, hint, keywords, schema};

/// One part of a rule's key. Each value of the key has a budget of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// The resource's name: method and route template.
    Route,
    /// The route template without the method, or the path itself where no template is known.
    Template,
    /// The client's address. IPv6 is grouped by /64.
    Ip,
    /// The calling service.
    Origin,
    /// A request header.
    Header(String),
    /// A query parameter.
    Query(String),
    /// A cookie.
    Cookie(String),
    /// A named path parameter.
    Path(String),
    /// A hand-made entry's Nth argument, or the Nth path parameter. `-1` is the last.
    Arg(i16),
    /// The answer of the extractor with this name.
    Custom(String),
}

impl Key {
    /// Whether values of this kind may be credentials.
    pub(crate) fn may_be_secret(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Cookie(_) | Self::Query(_) | Self::Custom(_))
    }

    /// Whether browsers leave it out of a CORS preflight.
    pub(crate) fn is_credential(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Cookie(_) | Self::Origin | Self::Custom(_))
    }

    /// The usual spelling of a value that a service would read the same in several.
    pub(crate) fn canonical<'a>(&self, value: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        let Self::Header(name) = self else { return value };
        let respelt = match name.as_str() {
            "host" | "x-forwarded-host" | "origin" => {
                let ports = [&b":80"[..], b":443"];
                let host =
                    ports.iter().find_map(|port| value.strip_suffix(*port)).unwrap_or(&value);
                let host = host.strip_suffix(b".").unwrap_or(host);
                (host.len() < value.len() || host.iter().any(u8::is_ascii_uppercase))
                    .then(|| host.to_ascii_lowercase())
            }
            "authorization" => [&b"Bearer "[..], b"Basic "].into_iter().find_map(|scheme| {
                let (written, token) = value.split_at_checked(scheme.len())?;
                let is_usual = written == scheme && token.trim_ascii_start().len() == token.len();
                (!is_usual && written.eq_ignore_ascii_case(scheme))
                    .then(|| [scheme, token.trim_ascii_start()].concat())
            }),
            _ => None,
        };
        respelt.map_or(value, Cow::Owned)
    }
}

/// One spelling for all that differ in letter case, surrounding spaces, or a number's leading zeros.
pub(crate) fn fold(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    let is_folded = |byte: &u8| byte.is_ascii_graphic() && !byte.is_ascii_uppercase();
    if value.iter().all(is_folded) && !matches!(*value, [b'0' | b'+', _, ..]) {
        return value;
    }
    // By way of capitals, since ß and ss, or ς and σ, have the same ones.
    let text = String::from_utf8_lossy(&value).trim().to_lowercase().to_uppercase().to_lowercase();
    let digits = text.strip_prefix('+').unwrap_or(&text);
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let number = Some(digits.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    if is_number { number } else { &text }.as_bytes().to_vec().into()
}

pub(super) fn is_header_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

impl FromStr for Key {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        const KINDS: &str = "route, template, ip, origin, header:NAME, query:NAME, cookie:NAME, \
                             path:NAME, arg:N, custom:NAME";
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let (kind, name) = (kind.trim().to_ascii_lowercase(), name.trim().to_owned());
        Ok(match (kind.as_str(), name.is_empty()) {
            ("route", true) => Self::Route,
            ("template", true) => Self::Template,
            ("ip", true) => Self::Ip,
            ("origin", true) => Self::Origin,
            ("header", false) if is_header_name(&name) => Self::Header(name.to_ascii_lowercase()),
            ("header", false) => return Err(bad!("{name:?} is not a header's name")),
            ("query", false) => Self::Query(name),
            ("cookie", false) => Self::Cookie(name),
            ("path", false) => Self::Path(name),
            ("custom", false) => Self::Custom(name),
            ("arg", false) => Self::Arg(
                name.parse().map_err(|_| bad!("{text:?} needs a number, as in \"arg:0\""))?,
            ),
            _ => {
                return Err(bad!(
                    "{text:?} is not one of {KINDS}{}",
                    hint(&kind, KINDS.split(", "))
                ));
            }
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Route => f.write_str("route"),
            Self::Template => f.write_str("template"),
            Self::Ip => f.write_str("ip"),
            Self::Origin => f.write_str("origin"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Path(name) => write!(f, "path:{name}"),
            Self::Arg(place) => write!(f, "arg:{place}"),
            Self::Custom(name) => write!(f, "custom:{name}"),
        }
    }
}

/// A rule's whole key. A [`Key`] or an array of them converts to one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys(pub(crate) Vec<Key>);

impl Keys {
    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        form.texts("\"ip\"")?.iter().map(|text| text.parse()).collect::<Result<_, _>>().map(Self)
    }

    fn to_form(&self) -> Form<NoTable> {
        Form::from_texts(self.0.iter().map(Key::to_string).collect())
    }
}

impl From<Key> for Keys {
    fn from(key: Key) -> Self {
        Self(vec![key])
    }
}

impl<const N: usize> From<[Key; N]> for Keys {
    fn from(keys: [Key; N]) -> Self {
        Self(keys.into())
    }
}

impl From<Vec<Key>> for Keys {
    fn from(keys: Vec<Key>) -> Self {
        Self(keys)
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Key::to_string).collect::<Vec<_>>().join("+"))
    }
}

as_form!(Keys);
schema!(Keys, {
    "type": ["string", "array"], "items": { "type": "string" },
    "examples": ["ip", "route", "origin", "header:x-api-key", "query:user", "cookie:session", "path:id", "arg:0"]
});

/// Who is who, when overload protection sheds. What converts to [`Keys`] converts to one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FairBy(pub(crate) Vec<Key>);

impl FairBy {
    /// All callers are alike.
    pub const NONE: Self = Self(Vec::new());

    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        match form {
            Form::Text(text) if text.trim().eq_ignore_ascii_case("none") => Ok(Self::NONE),
            keys => Keys::from_form(keys).map(Self::from),
        }
    }

    fn to_form(&self) -> Form<NoTable> {
        if self.0.is_empty() { Form::Text("none".into()) } else { Keys(self.0.clone()).to_form() }
    }
}

impl<T: Into<Keys>> From<T> for FairBy {
    fn from(keys: T) -> Self {
        Self(keys.into().0)
    }
}

as_form!(FairBy);
schema!(FairBy, {
    "type": ["string", "array"], "items": { "type": "string" },
    "examples": ["ip", "header:x-api-key", "none"]
});

keywords! {
    /// What becomes of calls that lack a rule's key.
    MissingKey {
        /// They share one budget.
        #[default]
        Share = "share",
        /// The rule does not apply to them.
        Skip = "skip",
    }
}

/// What one call takes from a rule's budget. A number converts to one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cost {
    /// Always this much.
    Fixed(u32),
    /// The answer of the extractor with this name.
    Custom(String),
}

impl Cost {
    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        let cost = match form {
            Form::Whole(amount) => u32::try_from(amount).ok().map(Self::Fixed),
            Form::Text(text) => match text.parse() {
                Ok(Key::Custom(name)) => Some(Self::Custom(name)),
                _ => None,
            },
            _ => None,
        };
        cost.ok_or_else(|| bad!("expected a whole number such as 5, or \"custom:NAME\""))
    }

    fn to_form(&self) -> Form<NoTable> {
        match self {
            Self::Fixed(amount) => Form::Whole((*amount).into()),
            Self::Custom(name) => Form::Text(format!("custom:{name}")),
        }
    }
}

impl From<u32> for Cost {
    fn from(amount: u32) -> Self {
        Self::Fixed(amount)
    }
}

as_form!(Cost);
schema!(Cost, { "type": ["integer", "string"], "minimum": 1, "pattern": "^custom:" });
