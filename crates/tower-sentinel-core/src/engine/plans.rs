//! Which of a rule's plans a call is on.

use foldhash::{HashMap, HashSet};

use crate::rule::{Key, ValidRule};
use crate::store::cluster::plan_tag;
use crate::strategy::Strategy;

/// The rule's own limits.
pub(super) const NO_PLAN: u8 = 0;
const MOST_NUMBERS: usize = 127;

/// The plans' names by their numbers, from 1. Keys remember their plans by number, so a name keeps
/// its own through reloads.
#[derive(Default)]
pub(super) struct PlanNumbers(Vec<String>);

impl PlanNumbers {
    fn of(&mut self, name: &str, is_in_use: impl Fn(&str) -> bool) -> u8 {
        let place = self.0.iter().position(|known| known == name).unwrap_or_else(|| {
            if self.0.len() < MOST_NUMBERS {
                self.0.push(String::new());
            }
            let free = self.0.iter().rposition(|known| known.is_empty() || !is_in_use(known));
            let free = free.unwrap_or_default();
            name.clone_into(&mut self.0[free]);
            free
        });
        place as u8 + 1
    }
}

pub(super) struct Plans {
    pub(super) key: Key,
    /// `None` is unlimited.
    numbers: HashMap<Box<[u8]>, Option<u8>>,
    /// The fingerprints of the keys under `overrides`, which no plan frees.
    pub(super) overridden: HashSet<u64>,
}

impl Plans {
    /// With the limits of each number.
    pub(super) fn new<'a>(
        spec: &'a ValidRule,
        known: &mut PlanNumbers,
        overridden: impl Iterator<Item = u64>,
    ) -> Option<(Self, Vec<(u8, &'a Strategy)>)> {
        let key = spec.plan.as_ref()?.0.first()?.clone();
        let (mut numbers, mut limits) = (HashMap::default(), Vec::new());
        let is_in_use = |name: &str| spec.planned.iter().any(|plan| plan.0 == name);
        for (name, strategy) in &spec.planned {
            let numbered = strategy.as_ref().map(|it| (known.of(name, is_in_use), it));
            numbers.insert(key.canonical(name.as_bytes().into()).into(), numbered.map(|it| it.0));
            limits.extend(numbered);
        }
        Some((Self { key, numbers, overridden: overridden.collect() }, limits))
    }

    /// `None` for an unknown name, and `Some(None)` for an unlimited plan.
    #[inline]
    pub(super) fn number(&self, name: &[u8]) -> Option<Option<u8>> {
        self.numbers.get(name).copied()
    }

    /// Each limited plan's number, and what stands for it in Redis.
    pub(super) fn tags(&self) -> Vec<(u8, u64)> {
        self.numbers
            .iter()
            .filter_map(|(name, number)| Some(((*number)?, plan_tag(name))))
            .collect()
    }

    pub(super) fn name(&self, number: u8) -> Option<String> {
        let (name, _) = self.numbers.iter().find(|(_, own)| **own == Some(number))?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}
