//! Whether a call meets a rule's `when` and `unless`.

use super::keys::{KeyReader, Lacks};
use crate::call::{Call, KeyValue};
use crate::rule::{Condition, Key, ValidRule};

/// Of several entries, the least is the answer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    LacksAddress,
    Ambiguous,
    Yes,
}

impl<C: Call> KeyReader<'_, C> {
    fn fit(&self, conditions: &[Condition]) -> Option<Fit> {
        let fit = |condition: &Condition| {
            let is_listed = match (&condition.key, self.caller.address) {
                (Key::Ip, None) => return Fit::LacksAddress,
                (Key::Ip, Some(address)) => condition.lists_address(address),
                (key, _) => match self.value(key) {
                    KeyValue::Ambiguous => return Fit::Ambiguous,
                    KeyValue::Missing => condition.lists(b""),
                    KeyValue::Present(value) => condition.lists(&value),
                },
            };
            if is_listed { Fit::Yes } else { Fit::No }
        };
        conditions.iter().map(fit).min()
    }

    /// Where that cannot be known, the rule applies, so that a caller gains nothing by the doubt.
    pub(super) fn meets(&self, spec: &ValidRule, lacks: &mut Lacks) -> bool {
        let [when, unless] = [&spec.required, &spec.exempt].map(|entries| self.fit(entries));
        let applies = when != Some(Fit::No) && unless != Some(Fit::Yes);
        lacks.address |= applies && [when, unless].contains(&Some(Fit::LacksAddress));
        applies
    }
}
