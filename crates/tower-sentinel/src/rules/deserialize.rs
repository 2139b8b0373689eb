//! Rules inside an application's own configuration, in any self-describing serde format.

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error};
use serde_path_to_error::Segment;
use tower_sentinel_core::rule::RuleFile;

use super::wording::reword;
use super::{Loader, Rules, RulesBuilder, RulesError};

/// Reads the rule file's fields and validates them. An empty table means no rules.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Config {
///     port: u16,
///     limits: tower_sentinel::Rules,
/// }
///
/// let config: Config = toml::from_str(r#"
///     port = 3000
///
///     [[limits.rule]]
///     resource = "POST /login"
///     window = { rate = "5/min" }
/// "#)?;
/// # Ok::<(), toml::de::Error>(())
/// ```
impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Loader::new().deserialize(deserializer)
    }
}

/// Like the `Deserialize` of [`Rules`], with this loader's extractors.
impl<'de> DeserializeSeed<'de> for &Loader {
    type Value = Rules;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Rules, D::Error> {
        self.build(RulesBuilder::deserialize(deserializer)?).map_err(Error::custom)
    }
}

/// Reads the rule file's fields and leaves validation for later, for rules that name extractors.
///
/// ```
/// use tower_sentinel::{Loader, RulesBuilder};
///
/// #[derive(serde::Deserialize)]
/// struct Config {
///     limits: RulesBuilder,
/// }
///
/// let config: Config = toml::from_str(r#"
///     [[limits.rule]]
///     resource = "*"
///     key = "custom:host"
///     window = { rate = "100/s" }
/// "#)?;
/// let loader = Loader::new().key("host", |request| request.uri().host().map(Into::into));
/// let rules = loader.build(config.limits)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'de> Deserialize<'de> for RulesBuilder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize::<D, RuleFile>(deserializer)
            .map(Self)
            .map_err(|error| Error::custom(locate(&error)))
    }
}

fn locate(error: &serde_path_to_error::Error<impl Error>) -> RulesError {
    let path: Vec<&Segment> = error.path().iter().collect();
    let (rule, within) = match &path[..] {
        [Segment::Map { key }, Segment::Seq { index }, within @ ..] if key == "rule" => {
            (Some((index + 1).to_string()), within)
        }
        whole => (None, whole),
    };
    let keys = within.iter().filter_map(|segment| match segment {
        Segment::Map { key } => Some(key.as_str()),
        _ => None,
    });
    // Further lines are the format's own account of where it was.
    let message = reword(error.inner().to_string().lines().next().unwrap_or_default());
    RulesError::new(message).in_rule(rule).in_field(&keys.collect::<Vec<_>>().join("."))
}
