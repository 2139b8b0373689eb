//! The fields that say what a call has cost, once it is over.

use std::fmt;
use std::str::FromStr;

use super::key::Key;
use crate::value::text::{BadValue, Form, NoTable, as_form, bad, hint, schema};

/// What a call was answered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// `None` for a hand-made entry. A gRPC status is given as its HTTP counterpart.
    pub status: Option<u16>,
    /// It has failed, whatever its status says.
    pub has_failed: bool,
}

impl Reply {
    pub(crate) fn is_failure(self) -> bool {
        self.has_failed || self.status >= Some(400)
    }
}

/// One entry of `count_if` or `reset_if`. A status converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// A 2xx, gRPC's OK, or a hand-made entry that succeeds.
    Success,
    /// A 4xx or 5xx, any other gRPC status, or a hand-made entry that fails.
    Failure,
    /// One status, such as 401.
    Status(u16),
    /// The statuses with this first digit: 5 is `"5xx"`.
    Class(u8),
}

impl Answer {
    /// A hand-made entry has no status, so a failure fits any from 400 up, and a success any other.
    fn covers(self, reply: Reply) -> bool {
        match (self, reply.status) {
            (Self::Success, status) => !reply.has_failed && status < Some(300),
            (Self::Failure, _) => reply.is_failure(),
            (Self::Status(own), Some(status)) => own == status,
            (Self::Class(digit), Some(status)) => u16::from(digit) == status / 100,
            (Self::Status(own), None) => (own >= 400) == reply.has_failed,
            (Self::Class(digit), None) => (digit >= 4) == reply.has_failed,
        }
    }
}

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Self::Status(status)
    }
}

impl FromStr for Answer {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let word = text.trim().to_ascii_lowercase();
        match (word.as_bytes(), word.parse()) {
            (b"success", _) => Ok(Self::Success),
            (b"failure", _) => Ok(Self::Failure),
            ([digit @ b'1'..=b'5', b'x', b'x'], _) => Ok(Self::Class(digit - b'0')),
            (_, Ok(status @ 100..=599)) => Ok(Self::Status(status)),
            _ => Err(bad!(
                "{text:?} is not \"success\", \"failure\", a status such as 401, or a class such as \"5xx\"{}",
                hint(&word, ["success", "failure"])
            )),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Success => f.write_str("success"),
            Self::Failure => f.write_str("failure"),
            Self::Status(status) => status.fmt(f),
            Self::Class(digit) => write!(f, "{digit}xx"),
        }
    }
}

/// A list of [`Answer`]s. One, or an array of them or of statuses, converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answers(Vec<Answer>);

impl Answers {
    /// Whether any of them fits.
    #[doc(hidden)]
    pub fn cover(&self, reply: Reply) -> bool {
        self.0.iter().any(|answer| answer.covers(reply))
    }

    /// The builder can make entries that the file's parser would not.
    pub(super) fn check(&self) -> Result<(), BadValue> {
        if self.0.is_empty() {
            return Err(bad!("is empty; write a list such as [401, 403] or [\"failure\"]"));
        }
        self.0.iter().try_for_each(|answer| answer.to_string().parse::<Answer>().map(drop))
    }

    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        let words = form.words("[401, \"5xx\"]")?;
        words.iter().map(|word| word.parse()).collect::<Result<_, _>>().map(Self)
    }

    fn to_form(&self) -> Vec<String> {
        self.0.iter().map(Answer::to_string).collect()
    }
}

impl From<Answer> for Answers {
    fn from(answer: Answer) -> Self {
        Self(vec![answer])
    }
}

impl<T: Into<Answer>, const N: usize> From<[T; N]> for Answers {
    fn from(answers: [T; N]) -> Self {
        Self(answers.map(Into::into).into())
    }
}

impl fmt::Display for Answers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_form().join(" or "))
    }
}

as_form!(Answers);
schema!(Answers, {
    "type": ["array", "string", "integer"], "items": { "type": ["string", "integer"] },
    "examples": [["failure"], ["success"], [401, "5xx"]]
});

/// Where a call's real cost comes from. `true` and `false` convert to one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settle {
    /// Nowhere: what it takes on entry is final.
    Never,
    /// The handler gives it, with `charge`.
    Handler,
    /// This header or trailer of the response.
    Header(String),
    /// The length of the response's body.
    Bytes,
}

impl Settle {
    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        let expected = || bad!("expected true, \"header:NAME\" or \"bytes\"");
        match form {
            Form::Flag(flag) => Ok(flag.into()),
            Form::Text(text) if text.trim().eq_ignore_ascii_case("bytes") => Ok(Self::Bytes),
            Form::Text(text) => match text.parse() {
                Ok(Key::Header(name)) => Ok(Self::Header(name)),
                _ => Err(expected()),
            },
            _ => Err(expected()),
        }
    }

    fn to_form(&self) -> Form<NoTable> {
        match self {
            Self::Never | Self::Handler => Form::Flag(*self == Self::Handler),
            Self::Header(name) => Form::Text(format!("header:{name}")),
            Self::Bytes => Form::Text("bytes".into()),
        }
    }

    pub(super) fn check(&self) -> Result<(), BadValue> {
        Self::from_form(self.to_form()).map(drop)
    }
}

impl From<bool> for Settle {
    fn from(by_handler: bool) -> Self {
        if by_handler { Self::Handler } else { Self::Never }
    }
}

as_form!(Settle);
schema!(Settle, { "type": ["boolean", "string"], "examples": [true, "header:x-tokens-used", "bytes"] });
