//! Which rules keep their budgets when one set replaces another.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::set::RuleSet;
use super::validate::ValidRule;

/// What a rule takes over from the old rule at this place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Heritage {
    All(usize),
    Bans(usize),
    Nothing,
}

/// State of another shape is of no use, and threads on the old rules would fight over it. Redis
/// knows a rule by its identity alone.
fn fits(old: &ValidRule, new: &ValidRule) -> bool {
    old.key == new.key
        && old.strategy.name() == new.strategy.name()
        && old.is_cluster() == new.is_cluster()
        && (old.id == new.id || !new.is_cluster())
}

impl RuleSet {
    /// For each rule. Among look-alikes, unchanged rules choose first.
    pub(crate) fn heritage_from(&self, old: &Self) -> Vec<Heritage> {
        let mut heritage = vec![Heritage::Nothing; self.rules.len()];
        let mut families: HashMap<&str, Vec<usize>> = HashMap::default();
        for (place, rule) in old.rules.iter().enumerate().rev() {
            families.entry(&rule.family).or_default().push(place);
        }
        let likenesses: [fn(&ValidRule, &ValidRule) -> bool; 3] = [
            |old, new| old.written == new.written,
            |old, new| old.id == new.id && old.is_shadow() == new.is_shadow(),
            |_, _| true,
        ];
        for is_alike in likenesses {
            for (rule, own) in
                self.rules.iter().zip(&mut heritage).filter(|it| *it.1 == Heritage::Nothing)
            {
                let Some(family) = families.get_mut(&*rule.family) else { continue };
                let is_heir = |place: &usize| {
                    fits(&old.rules[*place], rule) && is_alike(&old.rules[*place], rule)
                };
                if let Some(at) = family.iter().rposition(is_heir) {
                    *own = Heritage::All(family.remove(at));
                }
            }
        }
        // A ban is the key's, whatever the strategy. In Redis it lies with the budget.
        for (rule, own) in
            self.rules.iter().zip(&mut heritage).filter(|it| *it.1 == Heritage::Nothing)
        {
            let mut family = families.get(&*rule.family).into_iter().flatten();
            let passes_bans =
                |old: &ValidRule| old.key == rule.key && !old.is_cluster() && !rule.is_cluster();
            if let Some(place) = family.find(|place| passes_bans(&old.rules[**place])) {
                *own = Heritage::Bans(*place);
            }
        }
        heritage
    }

    /// In words: the budgets of `old` that would start again under these rules, and why.
    pub fn restarts_from(&self, old: &Self) -> Vec<String> {
        let heritage = self.heritage_from(old);
        let place_of =
            |it: &Heritage| if let Heritage::All(place) = it { Some(*place) } else { None };
        let kept: HashSet<usize> = heritage.iter().filter_map(place_of).collect();
        // A rule with no heir lives on in a new one that has its name, or else its resource or key.
        let mut by_id: HashMap<&str, &ValidRule> = HashMap::default();
        let mut by_resource: HashMap<String, &ValidRule> = HashMap::default();
        let mut by_key: HashMap<String, &ValidRule> = HashMap::default();
        let key = |rule: &ValidRule| format!("{:?} {}", rule.key_parts(), rule.strategy.name());
        let resource = |rule: &ValidRule| format!("{} {}", rule.pattern, rule.strategy.name());
        for (rule, _) in self.rules.iter().zip(&heritage).filter(|it| place_of(it.1).is_none()) {
            by_id.insert(&rule.id, rule);
            by_key.entry(key(rule)).or_insert(rule);
            by_resource.entry(resource(rule)).or_insert(rule);
        }
        let is_elsewhere = self.cluster.prefix() != old.cluster.prefix();
        let restart = |(place, rule): (usize, &Arc<ValidRule>)| {
            let cause = if kept.contains(&place) {
                (is_elsewhere && rule.is_cluster()).then(|| "the namespace changes".to_owned())?
            } else if let Some(new) = by_id.get(&*rule.id) {
                let field = match () {
                    () if new.key != rule.key => "key",
                    () if new.is_cluster() != rule.is_cluster() => "`cluster`",
                    () => "strategy",
                };
                format!("its {field} changes")
            } else if let Some(new) = by_resource.get(&resource(rule)) {
                format!("it becomes `{}`", new.id)
            } else {
                format!("it is gone, and `{}` is new", by_key.get(&key(rule))?.id)
            };
            Some(format!("the budgets of `{}` start again, since {cause}", rule.id))
        };
        let has_budget =
            |it: &(usize, &Arc<ValidRule>)| it.1.is_enabled() && it.1.profile.takes_cost;
        old.rules.iter().enumerate().filter(has_budget).filter_map(restart).collect()
    }
}
