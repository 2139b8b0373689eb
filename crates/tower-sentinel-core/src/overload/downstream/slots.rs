//! The lane's calls in flight. Each holds its slot on a lease, so that long polls and calls that
//! hang cannot clog the lane.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::scale::{Seconds, in_seconds};

#[derive(Default)]
pub(super) struct Slots {
    /// By the call's number, which is its time of admission.
    held: HashMap<u64, Slot>,
    /// The bits of each lease's end, which sort as the times do, and the call's number.
    leases: BTreeSet<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    /// Tells the routes apart.
    pub(super) window: usize,
    pub(super) until: Seconds,
}

impl Slots {
    pub(super) fn in_use(&self) -> f64 {
        self.held.len() as f64
    }

    pub(super) fn take(&mut self, call: u64, slot: Slot) {
        self.held.insert(call, slot);
        self.leases.insert((slot.until.to_bits(), call));
    }

    /// `None` if the call has lost its slot already.
    pub(super) fn release(&mut self, call: u64) -> Option<Slot> {
        self.held
            .remove(&call)
            .inspect(|slot| _ = self.leases.remove(&(slot.until.to_bits(), call)))
    }

    /// Frees the slots whose leases had ended by `time`, and returns how long they have been held.
    pub(super) fn expire(&mut self, time: Seconds, now: Seconds) -> Seconds {
        let mut held = 0.0;
        while let Some(&(_, call)) = self.leases.first().filter(|it| f64::from_bits(it.0) <= time) {
            self.release(call);
            held += (now - in_seconds(call)).max(0.0);
        }
        held
    }

    /// Frees the slots of one window's route, and counts them.
    pub(super) fn release_all_of(&mut self, window: usize) -> f64 {
        let calls = self.held.iter().filter(|(_, slot)| slot.window == window);
        let calls: Vec<u64> = calls.map(|(call, _)| *call).collect();
        calls.into_iter().filter_map(|call| self.release(call)).count() as f64
    }
}
