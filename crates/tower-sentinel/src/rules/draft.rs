//! Rules on their way to validation, with where each came from.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use tower_sentinel_core::rule::{Invalid, RuleFile};

use super::error::{RulesError, line_at};
use super::toml_text;

const MAX_BYTES: usize = 16 << 20;
const TOO_LARGE: &str = "is larger than the limit of 16 MiB";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Toml,
    Json,
}

pub(crate) struct Source<'a> {
    path: Option<PathBuf>,
    text: Cow<'a, str>,
    pub(super) format: Format,
}

impl<'a> Source<'a> {
    pub(super) fn from_text(text: &'a str, format: Format) -> Result<Self, RulesError> {
        Self { path: None, text: text.into(), format }.within_limit()
    }

    pub(super) fn read(path: &Path) -> Result<Self, RulesError> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| match file.metadata()?.len() {
            length if length > MAX_BYTES as u64 => Err(std::io::Error::other(TOO_LARGE)),
            _ => file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text),
        });
        read.map_err(|error| {
            match error.kind() {
                ErrorKind::InvalidData => RulesError::new("is not UTF-8 text; save it as UTF-8"),
                _ => RulesError::new(error),
            }
            .in_file(Some(path))
        })?;
        let format = match path
            .extension()
            .and_then(|extension| extension.to_str())
            .map(str::to_ascii_lowercase)
            .as_deref()
        {
            Some("toml") => Format::Toml,
            Some("json" | "json5") => Format::Json,
            _ => format_of(&text),
        };
        Self { path: Some(path.to_owned()), text: text.into(), format }.within_limit()
    }

    fn within_limit(self) -> Result<Self, RulesError> {
        if self.text.len() > MAX_BYTES { Err(self.error(TOO_LARGE)) } else { Ok(self) }
    }

    pub(crate) fn text(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }

    pub(crate) fn error(&self, message: impl fmt::Display) -> RulesError {
        RulesError::new(message).in_file(self.path.as_deref())
    }

    pub(crate) fn error_at(&self, offset: Option<usize>, message: impl fmt::Display) -> RulesError {
        self.error(message).on_line(offset.map(|offset| line_at(self.text(), offset)))
    }
}

/// For files named as config servers name them, with no extension. No TOML starts like JSON's rules.
fn format_of(text: &str) -> Format {
    let mut start = text.chars().filter(|letter| !letter.is_whitespace() && *letter != '\u{feff}');
    match (start.next(), start.next()) {
        (Some('{' | '/'), _) | (Some('['), Some('{' | ']' | '/')) => Format::Json,
        _ => Format::Toml,
    }
}

/// Says where a problem with one rule or section is.
type Locator<'a> = Box<dyn Fn(&Invalid) -> RulesError + 'a>;

#[derive(Default)]
pub(crate) struct Draft<'a> {
    pub(crate) file: RuleFile,
    pub(crate) notes: Vec<String>,
    /// Each with the place of the first rule that it speaks for.
    rules: Vec<(usize, Locator<'a>)>,
    sections: Vec<(&'static str, &'a Source<'a>)>,
}

impl<'a> Draft<'a> {
    pub(super) fn from_code(file: RuleFile) -> Self {
        Self { file, ..Self::default() }
    }

    pub(super) fn add_toml(&mut self, source: &'a Source<'a>) -> Result<(), RulesError> {
        let file = toml_text::read(source)?;
        self.set_section("http", source, file.http, |own| &mut own.http)?;
        self.set_section("stats", source, file.stats, |own| &mut own.stats)?;
        self.set_section("overload", source, file.overload, |own| &mut own.overload)?;
        self.set_section("cluster", source, file.cluster, |own| &mut own.cluster)?;
        self.add_rules(file.rules, move |invalid| toml_text::locate(source, invalid));
        Ok(())
    }

    /// `locate` gets places that count from the first of these rules.
    pub(crate) fn add_rules(
        &mut self,
        rules: impl IntoIterator<Item = tower_sentinel_core::rule::Rule>,
        locate: impl Fn(&Invalid) -> RulesError + 'a,
    ) {
        self.rules.push((self.file.rules.len(), Box::new(locate)));
        self.file.rules.extend(rules);
    }

    fn set_section<T>(
        &mut self,
        name: &'static str,
        source: &'a Source<'a>,
        given: Option<T>,
        own: fn(&mut RuleFile) -> &mut Option<T>,
    ) -> Result<(), RulesError> {
        let Some(section) = given else { return Ok(()) };
        if own(&mut self.file).replace(section).is_some() {
            let message = format!("an earlier file has [{name}] too; keep it in one of them");
            return Err(toml_text::locate(
                source,
                &Invalid { rule: None, field: vec![name.to_owned()], message },
            ));
        }
        self.sections.push((name, source));
        Ok(())
    }

    pub(super) fn locate(&self, invalid: &Invalid) -> RulesError {
        let by_rule = invalid.rule.and_then(|place| {
            let (first, locate) = self.rules.iter().rfind(|(first, _)| *first <= place)?;
            Some(locate(&Invalid { rule: Some(place - first), ..invalid.clone() }))
        });
        let section = self.sections.iter().find(|(name, _)| {
            invalid.rule.is_none() && invalid.field.first().is_some_and(|first| first == name)
        });
        by_rule
            .or_else(|| section.map(|(_, source)| toml_text::locate(source, invalid)))
            .unwrap_or_else(|| {
                RulesError::new(&invalid.message)
                    .in_rule(invalid.rule.map(|place| (place + 1).to_string()))
                    .in_field(&invalid.field.join("."))
            })
    }
}
