//! What is wrong with rules, and where.

use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Messages quote the value at fault, which may be of any length.
const LONGEST_MESSAGE: usize = 600;

/// Why rules could not be loaded. It prints as the file, line, rule, field and likely fix.
///
/// Its [`source`](Error::source) is the `io::Error` or the syntax error behind it, unless that
/// quotes a URL, which may hold a password. Errors are equal if they say the same.
#[derive(Clone, PartialEq, Eq)]
pub struct RulesError(Box<Details>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Details {
    file: Option<PathBuf>,
    line: Option<usize>,
    rule: Option<String>,
    field: Option<String>,
    message: String,
    cause: Cause,
}

/// It is never changed, so a panic cannot leave it broken.
#[derive(Default)]
struct Cause(AssertUnwindSafe<Option<Arc<dyn Error + Send + Sync>>>);

impl Clone for Cause {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.0.clone()))
    }
}

/// The message already tells what the cause was.
impl PartialEq for Cause {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Cause {}

impl RulesError {
    /// An error with only a message, as from a [`RuleSource`](crate::RuleSource).
    pub fn new(message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        // A URL in the wrong field is quoted back, and its password would be too.
        if let Some((start, end)) =
            message.find("://").zip(message.rfind('@')).filter(|(start, end)| start < end)
        {
            message.replace_range(start + 3..end, "…");
        }
        let length = message.chars().count();
        if length > LONGEST_MESSAGE {
            let (start, end) = (
                message.chars().take(LONGEST_MESSAGE / 2),
                message.chars().skip(length - LONGEST_MESSAGE / 2),
            );
            message = start.chain(['…']).chain(end).collect();
        }
        Self(Box::new(Details { message, ..Details::default() }))
    }

    /// The file, if the rules came from one.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The line, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// The field, such as `bucket.burst`.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    /// What is wrong and how to fix it.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn caused_by(mut self, cause: impl Error + Send + Sync + 'static) -> Self {
        // A password cannot be cut out of another library's error.
        if !format!("{cause} {cause:?}").contains(":/") {
            self.0.cause = Cause(AssertUnwindSafe(Some(Arc::new(cause))));
        }
        self
    }

    pub(crate) fn in_file(mut self, file: Option<&Path>) -> Self {
        self.0.file = file.map(Path::to_owned);
        self
    }

    pub(crate) fn on_line(mut self, line: Option<usize>) -> Self {
        self.0.line = line;
        self
    }

    pub(crate) fn in_rule(mut self, rule: Option<String>) -> Self {
        self.0.rule = rule;
        self
    }

    pub(crate) fn in_field(mut self, field: &str) -> Self {
        self.0.field = (!field.is_empty())
            .then(|| field.chars().take(100).flat_map(char::escape_debug).collect());
        self
    }
}

/// The line of the byte at `offset`, from 1.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { file, line, rule, field, message, .. } = &*self.0;
        match (file, line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        rule.iter().try_for_each(|rule| write!(f, "rule {rule}: "))?;
        field.iter().try_for_each(|field| write!(f, "`{field}`: "))?;
        f.write_str(message)
    }
}

/// The same as `Display`, since that is what `?` in `main` prints.
impl fmt::Debug for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for RulesError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.cause.0.as_deref().map(|cause| cause as _)
    }
}
