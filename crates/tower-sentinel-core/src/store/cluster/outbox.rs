//! One key's amendments on their way to Redis.
//!
//! Invariant: what has been sent is sent again unchanged, under its first serial, until Redis has
//! answered. Redis remembers the last serial that it applied, so each is applied once.

use super::order::{Amendment, Edit, Parcel};
use crate::time::{Nanos, SECOND, Timestamp};

/// Half of the time for which Redis remembers.
const GIVE_UP_AFTER: Nanos = 30 * SECOND;

#[derive(Default)]
pub(super) struct Outbox {
    unsent: Vec<Amendment>,
    sent: Option<(Timestamp, Parcel)>,
}

impl Outbox {
    pub(super) fn push(&mut self, new: Amendment) {
        if new.edit == Edit::Reset {
            self.unsent.retain(|it| matches!(it.edit, Edit::Ban | Edit::Release));
        }
        // The order of amounts does not matter, except around a reset.
        let mut since_reset = self.unsent.iter_mut().rev().take_while(|it| it.edit != Edit::Reset);
        match since_reset.find(|it| (it.edit, it.ticket) == (new.edit, new.ticket)) {
            Some(same) if new.edit == Edit::Ban => *same = new,
            Some(same) => same.amount = same.amount.saturating_add(new.amount),
            None => self.unsent.push(new),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_none() && !self.has_unsent()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// What the order with this serial is to carry.
    pub(super) fn load(&mut self, serial: u64, now: Timestamp) -> Option<Parcel> {
        self.sent.take_if(|(at, _)| now - *at > GIVE_UP_AFTER);
        if self.sent.is_none() && self.has_unsent() {
            self.sent =
                Some((now, Parcel { serial, amendments: std::mem::take(&mut self.unsent).into() }));
        }
        self.sent.as_ref().map(|(_, parcel)| parcel.clone())
    }

    pub(super) fn acknowledge(&mut self) {
        self.sent = None;
    }
}
