//! What `[http]` says of the look of responses.

use crate::value::text::{BadValue, Form, NoTable, as_form, bad, keywords, schema};

/// Which headers tell callers what is left. `true` and `false` convert to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateLimitHeaders {
    /// None.
    #[default]
    Off,
    /// `RateLimit` and `RateLimit-Policy`.
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    XRateLimit,
    /// All five.
    Both,
}

impl RateLimitHeaders {
    fn from_form(form: Form<NoTable>) -> Result<Self, BadValue> {
        match form {
            Form::Flag(flag) => Ok(flag.into()),
            Form::Text(text) if text.trim().eq_ignore_ascii_case("x-ratelimit") => {
                Ok(Self::XRateLimit)
            }
            Form::Text(text) if text.trim().eq_ignore_ascii_case("both") => Ok(Self::Both),
            _ => Err(bad!("expected true (the IETF's), \"x-ratelimit\", \"both\" or false")),
        }
    }

    fn to_form(self) -> Form<NoTable> {
        match self {
            Self::Off | Self::Ietf => Form::Flag(self == Self::Ietf),
            Self::XRateLimit => Form::Text("x-ratelimit".into()),
            Self::Both => Form::Text("both".into()),
        }
    }
}

impl From<bool> for RateLimitHeaders {
    fn from(is_on: bool) -> Self {
        if is_on { Self::Ietf } else { Self::Off }
    }
}

as_form!(RateLimitHeaders);
schema!(RateLimitHeaders, { "enum": [true, false, "x-ratelimit", "both"] });

keywords! {
    /// The body of a refusal.
    RefusalFormat {
        /// Its message.
        #[default]
        Text = "text",
        /// RFC 9457's problem details.
        Json = "json",
    }
}

/// How `[http]` wants refusals to look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Style {
    pub(crate) headers: RateLimitHeaders,
    pub(crate) format: RefusalFormat,
}
