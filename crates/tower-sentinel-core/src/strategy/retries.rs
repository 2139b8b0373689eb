//! A retry budget: retries as a share of first tries. A first try is a call that costs nothing.

use std::time::Duration;

use super::claim::{Algorithm, Change, Claim, Commit, Denial};
use super::definition::{Definition, Profile, Reach};
use super::warm_up::Ramp;
use super::window::{KEYED_BUCKETS, Ledger, SlidingWindow};
use crate::refusal::{Reason, Retry};
use crate::time::{Nanos, SECOND, Timestamp};
use crate::value::text::section;
use crate::value::{Invalid, Period, Rate, check_period, check_ratio};

section! {
    /// A retry budget, so that retries cannot multiply the load on a service that is failing.
    Retries {
        required {
            /// Retries to each first try: 0.2 allows a fifth more calls.
            ratio: f64,
        }
        optional {
            /// So many more are allowed in the window, for when calls are few: 10 by default.
            min_retries: u32 as u32,
            /// How long tries are remembered: 10 s by default.
            window: Period as Duration,
        }
    }
}

impl Retries {
    fn least(&self) -> u32 {
        self.min_retries.unwrap_or(10)
    }

    fn window_or_default(&self) -> Period {
        self.window.unwrap_or(Period(10 * SECOND))
    }
}

impl Definition for Retries {
    fn validate(&self) -> Result<(), Invalid> {
        check_ratio("ratio", Some(self.ratio))?;
        check_period("window", self.window)
    }

    fn describe(&self) -> String {
        let (least, window) = (self.least(), self.window_or_default());
        format!("in any {window}, {least} retries and {} more for each first try", self.ratio)
    }

    fn profile(&self) -> Profile {
        Profile { reach: Reach::HandMade, memory: self.window_or_default().0, ..Profile::default() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RetryShare {
    ratio: f64,
    least: f64,
    /// It only counts: its limit is never reached.
    counter: SlidingWindow,
}

#[derive(Default)]
pub(crate) struct Tries {
    first: Ledger,
    again: Ledger,
}

impl Tries {
    fn of(&mut self, claim: &Claim<'_>) -> &mut Ledger {
        if claim.cost == 0 { &mut self.first } else { &mut self.again }
    }
}

impl RetryShare {
    pub(crate) fn new(written: &Retries) -> Self {
        let unreachable = Rate::new(1e18, written.window_or_default().duration());
        let counter = SlidingWindow::new(unreachable, KEYED_BUCKETS, Ramp { cold: 1.0 });
        Self { ratio: written.ratio, least: written.least().into(), counter }
    }
}

impl Algorithm for RetryShare {
    type State = Tries;

    const COMMIT: Commit = Commit::OnArrival;

    fn check(&self, tries: &mut Tries, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let count = |ledger: &Ledger| ledger.used(claim.now, self.counter.period) as f64;
        let allowed = self.least + self.ratio * count(&tries.first);
        if claim.cost == 0 || count(&tries.again) + 1.0 <= allowed + 1e-9 {
            Ok(0)
        } else {
            Err(Denial::Refuse(Reason::Rate, Retry::Unknown))
        }
    }

    fn commit(&self, tries: &mut Tries, claim: &Claim<'_>) -> Timestamp {
        self.counter.commit(tries.of(claim), &Claim { cost: 1, ..*claim })
    }

    fn undo(&self, tries: &mut Tries, claim: &Claim<'_>, ticket: Timestamp) {
        self.counter.undo(tries.of(claim), &Claim { cost: 1, ..*claim }, ticket);
    }

    fn change(&self, tries: &mut Tries, _: &Claim<'_>, change: Change) {
        if change == Change::Reset {
            tries.again = Ledger::default();
        }
    }
}
