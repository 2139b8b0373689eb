//! Rules on their way to validation, with where each came from.

use tower_sentinel_core::rule::{Invalid, RuleFile};

use super::error::RulesError;
use super::source::Source;
use super::toml_text;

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
