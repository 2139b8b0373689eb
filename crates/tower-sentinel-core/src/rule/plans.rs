//! The limits of a plan.

use crate::strategy::Override;
use crate::value::text::{BadValue, Form, as_form, bad};

/// A key's table has seven bits for its plan.
pub(crate) const MAX_PLANS: usize = 100;

/// One entry of `plans`. An [`Override`] converts to one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Plan {
    /// The rule does not limit or count its calls.
    Unlimited,
    /// These fields replace the strategy's.
    Limits(Box<Override>),
}

impl Plan {
    fn from_form(form: Form<Override>) -> Result<Self, BadValue> {
        match form {
            Form::Table(limits) => Ok(limits.into()),
            Form::Text(text) if text.trim().eq_ignore_ascii_case("unlimited") => {
                Ok(Self::Unlimited)
            }
            _ => Err(bad!("expected a table such as {{ rate = \"1000/min\" }}, or \"unlimited\"")),
        }
    }

    fn to_form(&self) -> Form<&Override> {
        match self {
            Self::Unlimited => Form::Text("unlimited".into()),
            Self::Limits(limits) => Form::Table(limits),
        }
    }
}

impl From<Override> for Plan {
    fn from(limits: Override) -> Self {
        Self::Limits(limits.into())
    }
}

as_form!(Plan);

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Plan {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Plan".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let limits = generator.subschema_for::<Override>();
        schemars::json_schema!({ "anyOf": [limits, { "enum": ["unlimited"] }] })
    }
}
