//! Limits on what a text may hold. Once parsed, a table of two bytes takes hundreds, so the limit
//! on a file's bytes does not by itself bound memory.

use toml_parser::lexer::TokenKind;

use super::error::RulesError;
use super::source::Source;

/// Ten for each of the most rules, or more overrides than fit in the largest file.
const MAX_TABLES: usize = 1_000_000;
/// More addresses or fields than fit in the largest file.
const MAX_VALUES: usize = 2_500_000;
const MAX_TOML_TOKENS: usize = 10_000_000;
/// Each part nests a table, and the parser recurses. The longest key of a rule has four.
const MAX_KEY_PARTS: usize = 10;

/// What has been found in one text so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    /// Lists count too.
    pub(crate) tables: usize,
    /// Texts, numbers and flags.
    pub(crate) values: usize,
}

impl Size {
    pub(crate) fn check(self) -> Result<(), String> {
        if self.tables > MAX_TABLES {
            Err(too_many("tables and lists", MAX_TABLES))
        } else if self.values > MAX_VALUES {
            Err(too_many("values", MAX_VALUES))
        } else {
            Ok(())
        }
    }
}

fn too_many(what: &str, limit: usize) -> String {
    format!("has more {what} than the limit of {limit}; split it into several files")
}

/// Counts from above and allocates nothing. It ignores the grammar, since the parser goes on
/// building after a mistake.
pub(super) fn check_toml(source: &Source<'_>) -> Result<(), RulesError> {
    let (mut size, mut dots, mut previous) = (Size::default(), 0, TokenKind::Newline);
    for (count, token) in toml_parser::Source::new(source.text()).lex().enumerate() {
        let refuse = |message: String| source.error_at(Some(token.span().start()), message);
        if count > MAX_TOML_TOKENS {
            return Err(refuse(too_many("words, signs and spaces", MAX_TOML_TOKENS)));
        }
        let kind = token.kind();
        if kind == TokenKind::Whitespace {
            continue;
        }
        let opens_table = matches!(
            kind,
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket | TokenKind::Dot
        );
        let is_key = matches!(kind, TokenKind::Equals | TokenKind::Dot);
        size.tables += usize::from(opens_table);
        size.values += usize::from(is_word(previous) && !is_key);
        size.check().map_err(refuse)?;

        dots = if kind == TokenKind::Dot || is_word(kind) {
            dots + usize::from(kind == TokenKind::Dot)
        } else {
            0
        };
        if dots >= MAX_KEY_PARTS {
            return Err(refuse(format!(
                "has a key of more than {MAX_KEY_PARTS} parts; put text with dots in quotes"
            )));
        }
        previous = kind;
    }
    Ok(())
}

fn is_word(kind: TokenKind) -> bool {
    use TokenKind::{Atom, BasicString, LiteralString, MlBasicString, MlLiteralString};
    matches!(kind, Atom | BasicString | LiteralString | MlBasicString | MlLiteralString)
}
