//! Parsing a regular expression, unless that alone would take too much time or memory.

use std::convert::Infallible;

use regex_syntax::ast::{
    self, Ast, ClassPerl, ClassPerlKind, ClassSetBinaryOp, ClassSetItem, Flag,
};
use regex_syntax::hir::Hir;
use regex_syntax::hir::translate::TranslatorBuilder;

use crate::value::text::{BadValue, bad};

const MAX_SOURCE_BYTES: usize = 256 << 10;
const MAX_COST: usize = 32 << 20;

// Costs are in bytes, and time counts as the bytes that could be compiled meanwhile.
const SOURCE_BYTE_COST: usize = 32;
/// Each `\w` or `\p{..}` gets its own copy of a Unicode table.
const LARGE_TABLE_COST: usize = 8 << 10;
const SMALL_TABLE_COST: usize = 1 << 10;
/// Under `(?i)`, every character of a class is visited.
const WIDE_FOLD_COST: usize = 64 << 10;
/// The most characters in a range that is not wide.
const NARROW: u32 = 256;

/// Returns the expression's tree, and what making it cost.
pub(super) fn parse(source: &str) -> Result<(Hir, usize), BadValue> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(bad!(
            "the regular expression is too large: it is longer than {} KiB; split it between rules",
            MAX_SOURCE_BYTES >> 10
        ));
    }
    let syntax = ast::parse::Parser::new()
        .parse(source)
        .map_err(|error| bad!("the regular expression is not valid: {}", error.kind()))?;
    let Ok(class_cost) = ast::visit(&syntax, ClassCost::default());
    let cost = class_cost.saturating_add(source.len() * SOURCE_BYTE_COST);
    if cost > MAX_COST {
        return Err(bad!(
            "the regular expression is too large: it has too many Unicode classes; write ASCII ones, such as [a-z0-9]"
        ));
    }
    let tree = TranslatorBuilder::new()
        .utf8(false)
        .dot_matches_new_line(true)
        .build()
        .translate(source, &syntax)
        .map_err(|error| bad!("the regular expression is not valid: {}", error.kind()))?;
    Ok((tree, cost))
}

/// Estimates, from above, what it costs to turn the classes into lists of characters.
#[derive(Default)]
struct ClassCost {
    tables: usize,
    wide_folds: usize,
    ignores_case: bool,
    /// Whether the brackets being read hold many characters so far.
    is_wide: bool,
}

impl ClassCost {
    fn add_perl(&mut self, class: &ClassPerl) {
        self.tables +=
            if class.kind == ClassPerlKind::Word { LARGE_TABLE_COST } else { SMALL_TABLE_COST };
    }

    fn add_unicode(&mut self) {
        self.tables += LARGE_TABLE_COST;
        self.wide_folds += 1;
    }
}

impl ast::Visitor for ClassCost {
    type Output = usize;
    type Err = Infallible;

    fn finish(self) -> Result<usize, Infallible> {
        let folds = if self.ignores_case { self.wide_folds } else { 0 };
        Ok(self.tables.saturating_add(folds.saturating_mul(WIDE_FOLD_COST)))
    }

    fn visit_post(&mut self, node: &Ast) -> Result<(), Infallible> {
        let flags = match node {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        self.ignores_case |=
            flags.and_then(|flags| flags.flag_state(Flag::CaseInsensitive)) == Some(true);
        match node {
            Ast::ClassPerl(class) => self.add_perl(class),
            Ast::ClassUnicode(_) => self.add_unicode(),
            Ast::ClassBracketed(_) => {
                self.wide_folds += usize::from(std::mem::take(&mut self.is_wide))
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_post(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        self.is_wide |= match item {
            ClassSetItem::Perl(class) => {
                self.add_perl(class);
                class.negated || class.kind == ClassPerlKind::Word
            }
            ClassSetItem::Unicode(_) => {
                self.add_unicode();
                true
            }
            ClassSetItem::Bracketed(inner) => {
                self.wide_folds += usize::from(self.is_wide);
                inner.negated
            }
            ClassSetItem::Range(range) => {
                u32::from(range.end.c).abs_diff(range.start.c.into()) > NARROW
            }
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => false,
        };
        Ok(())
    }

    fn visit_class_set_binary_op_post(&mut self, _: &ClassSetBinaryOp) -> Result<(), Infallible> {
        // Each side is folded by itself.
        self.wide_folds += 2 * usize::from(self.is_wide);
        Ok(())
    }
}
