//! A window's debts and grants. A debt takes all room as soon as there is any, until it is paid.

use std::borrow::Cow;

use super::{Ledger, SlidingWindow};
use crate::strategy::claim::{Change, MOST_OWED};
use crate::time::Timestamp;

impl SlidingWindow {
    /// Books what the room that has come free by `now` has paid.
    #[inline]
    pub(super) fn pay(&self, ledger: &mut Ledger, now: Timestamp) {
        if ledger.owed() > 0 {
            self.pay_until(ledger, Self::time(ledger, now));
        }
    }

    /// The ledger as [`pay`](Self::pay) would leave it.
    pub(super) fn paid<'a>(&self, ledger: &'a Ledger, now: Timestamp) -> Cow<'a, Ledger> {
        let mut ledger = Cow::Borrowed(ledger);
        if ledger.owed() > 0 {
            self.pay(ledger.to_mut(), now);
        }
        ledger
    }

    #[cold]
    fn pay_until(&self, ledger: &mut Ledger, now: Timestamp) {
        while ledger.owed() > 0
            && let Some(expiry) = ledger.first_expiry(self.period).filter(|it| *it <= now)
        {
            // In each whole period, a full ledger pays its own total and comes out the same.
            let total = ledger.total();
            let elapsed = (now - ledger.newest().unwrap_or(now)) / self.period;
            let periods = (ledger.owed() as u64).checked_div(total).unwrap_or(0).min(elapsed);
            if total == self.limit && periods > 0 {
                ledger.postpone(periods * self.period);
                ledger.set_owed(ledger.owed() - (periods * total) as i64);
            } else {
                self.book(ledger, expiry);
            }
            if expiry == Timestamp::NEVER {
                return;
            }
        }
        self.book(ledger, now);
    }

    /// Pays with the room that there is at this time.
    fn book(&self, ledger: &mut Ledger, at: Timestamp) {
        if ledger.owed() <= 0 {
            return;
        }
        ledger.drop_expired(at, self.period);
        let mut amount = self.limit.saturating_sub(ledger.total()).min(ledger.owed() as u64);
        ledger.set_owed(ledger.owed() - amount as i64);
        while amount > 0 {
            let part = u32::try_from(amount).unwrap_or(u32::MAX);
            self.record(ledger, Self::time(ledger, at), part);
            amount -= u64::from(part);
        }
    }

    /// When a call of `cost` will fit under `limit`.
    pub(super) fn time_of_room(&self, ledger: &Ledger, limit: u64, cost: u64) -> Timestamp {
        let paid = self.paid(ledger, Timestamp::NEVER);
        let free = paid.falls_to((limit + ledger.credit()).saturating_sub(cost), self.period);
        free.max(paid.newest().filter(|_| ledger.owed() > 0).unwrap_or_default())
    }

    pub(super) fn apply(&self, ledger: &mut Ledger, change: Change, now: Timestamp) {
        self.pay(ledger, now);
        let (owed, most) = (ledger.owed(), MOST_OWED as i64);
        match change {
            Change::Refund { ticket, amount } if ticket + self.period > Self::time(ledger, now) => {
                let width = if self.is_exact() { 1 } else { self.width.max(1) };
                ledger.remove(ticket..ticket.floor(width) + width, amount);
                ledger.drop_empty();
            }
            Change::Charge(amount) => {
                ledger.set_owed(most.min(owed + amount.min(MOST_OWED) as i64))
            }
            Change::Grant(amount) => {
                ledger.set_owed((-most).max(owed - amount.min(MOST_OWED) as i64))
            }
            Change::Reset => *ledger = Ledger::default(),
            Change::Refund { .. } | Change::Pause(_) => {}
        }
        self.book(ledger, Self::time(ledger, now));
    }
}
