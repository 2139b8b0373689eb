//! Rules in code.

use tower_sentinel_core::rule::{Cluster, Http, Overload, Rule, RuleFile, Statistics};

use super::{Loader, Rules, RulesError};

/// The rule file as typed values. It goes through the same validation.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::Rules;
/// use tower_sentinel::rule::{Http, Key, Queue, Rate, Rule, Window};
///
/// let rules = Rules::builder()
///     .http(Http::new().exclude(["/health"]))
///     .rule(Rule::new("POST /login").key(Key::Ip).window(Window::new(Rate::per_minute(5))))
///     .rule(Rule::new("POST /orders").queue(Queue::new(Rate::per_second(100)).max_wait(Duration::from_millis(100))))
///     .build()?;
/// # Ok::<(), tower_sentinel::RulesError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RulesBuilder(pub(super) RuleFile);

impl RulesBuilder {
    /// Adds a rule.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.0.rules.push(rule);
        self
    }

    /// Sets the `[http]` section.
    pub fn http(mut self, http: Http) -> Self {
        self.0.http = Some(http);
        self
    }

    /// Sets the `[stats]` section.
    pub fn stats(mut self, stats: Statistics) -> Self {
        self.0.stats = Some(stats);
        self
    }

    /// Sets the `[overload]` section.
    pub fn overload(mut self, overload: Overload) -> Self {
        self.0.overload = Some(overload);
        self
    }

    /// Sets the `[cluster]` section.
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.0.cluster = Some(cluster);
        self
    }

    /// Validates the rules. If they name custom extractors, use [`Loader::build`].
    pub fn build(self) -> Result<Rules, RulesError> {
        Loader::new().build(self)
    }
}

impl Loader {
    /// Like [`RulesBuilder::build`].
    pub fn build(&self, builder: RulesBuilder) -> Result<Rules, RulesError> {
        self.load_typed(builder.0)
    }
}
