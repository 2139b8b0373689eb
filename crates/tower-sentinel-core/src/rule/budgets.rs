//! The checks on a rule's options for settling, bans and plans.

use super::key::Key;
use super::pattern::Pattern;
use super::plans::MAX_PLANS;
use super::settling::{Answers, Reply, Settle};
use super::validate::ValidRule;
use crate::strategy::Reach;
use crate::value::text::{Invalid, require};
use crate::value::{at, check_period};

impl ValidRule {
    /// Where its calls' real costs come from.
    pub fn settle_by(&self) -> &Settle {
        self.settle.as_ref().unwrap_or(&Settle::Never)
    }

    /// Whether what a call takes on entry is not final.
    pub fn reserves(&self) -> bool {
        self.count_if.is_some() || self.reset_if.is_some() || *self.settle_by() != Settle::Never
    }

    pub(super) fn check_budgets(&self) -> Result<(), Invalid> {
        self.check_settling()?;
        self.check_plans()?;
        let kind = self.strategy.name();
        let is_inbound = matches!(self.pattern, Pattern::Any | Pattern::Path(_));
        require! {
            self.when.is_none() || self.when != self.unless => "unless", "is the same as `when`, so the rule would never apply";
            self.profile.reach != Reach::Outbound || !is_inbound => "resource",
                "`{kind}` is for calls that you make: write {{ host = \"NAME\" }}, or a hand-made entry's name";
            self.profile.reach != Reach::HandMade || matches!(self.pattern, Pattern::Name(_))
                => "resource", "`{kind}` needs a name such as \"stock.retries\", for `Sentinel::retry_budget`";
            self.profile.calendar_unit.is_none() || self.cluster.is_some() => kind,
                "must say cluster = true or false, since a count in memory starts again with the process";
        }
        Ok(())
    }

    fn check_settling(&self) -> Result<(), Invalid> {
        let kind = self.strategy.name();
        let fields = [
            ("count_if", self.count_if.is_some()),
            ("reset_if", self.reset_if.is_some()),
            ("settle", *self.settle_by() != Settle::Never),
            ("ban", self.ban.is_some()),
        ];
        for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set) {
            require! {
                self.profile.settles => field, "works with window, bucket and quota, not with `{kind}`";
                self.counts.is_none() => field, "does not work with `counts`; remove one of them";
            }
        }
        at("count_if", self.count_if.as_ref().map_or(Ok(()), Answers::check))?;
        at("reset_if", self.reset_if.as_ref().map_or(Ok(()), Answers::check))?;
        at("settle", self.settle_by().check())?;
        check_period("ban", self.ban)?;

        let replies = || (100..600).map(|status| Reply { status: Some(status), has_failed: false });
        let does_both = |(counts, resets): (&Answers, &Answers)| {
            replies().any(|reply| counts.cover(reply) && resets.cover(reply))
        };
        let is_outbound = matches!(self.pattern, Pattern::Host { .. });
        require! {
            !self.count_if.as_ref().zip(self.reset_if.as_ref()).is_some_and(does_both)
                => "reset_if", "shares an answer with `count_if`, which would never be counted";
            *self.settle_by() != Settle::Handler || !is_outbound => "settle",
                "an outbound call has no handler; use \"header:NAME\" or \"bytes\", or a hand-made entry";
        }
        Ok(())
    }

    fn check_plans(&self) -> Result<(), Invalid> {
        let Some(key) = &self.plan else {
            require!(self.plans.is_none() => "plans", "needs `plan`, the key that names each call's plan");
            return Ok(());
        };
        let count = self.plans.as_ref().map_or(0, |plans| plans.len());
        require! {
            key.0.len() == 1 => "plan", "is one key, such as \"custom:plan\"";
            count > 0 => "plan", "needs `plans`, such as plans = {{ pro = {{ rate = \"1000/min\" }} }}";
            count <= MAX_PLANS => "plans", "there are {count}, and the limit is {MAX_PLANS}";
            self.counts.is_none() => "plan", "does not work with `counts`; remove one of them";
        }
        at("plan", key.to_string().parse::<Key>()).map(drop)
    }
}
