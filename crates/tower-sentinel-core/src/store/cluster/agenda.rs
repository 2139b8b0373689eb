//! What keys must do later with no call to prompt them: return a lease, renew permits, try again.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use crate::sync::Mutex;
use crate::time::Timestamp;

pub(super) trait Errand: Send + Sync {
    fn run(self: Arc<Self>, now: Timestamp);
}

#[derive(Default)]
struct Errands {
    /// By their time, and then their address. It keeps none alive.
    by_time: BTreeMap<(Timestamp, usize), Weak<dyn Errand>>,
    runner: Option<Waker>,
}

/// Invariant: the runner leaves its waker under the lock that it reads the first time under, so an
/// earlier errand always wakes it.
#[derive(Default)]
pub(super) struct Agenda(Mutex<Errands>);

impl Agenda {
    pub(super) fn add(&self, at: Timestamp, errand: Weak<dyn Errand>) {
        let mut errands = self.0.lock();
        let is_first = errands.by_time.first_key_value().is_none_or(|(first, _)| at < first.0);
        errands.by_time.insert((at, errand.as_ptr().addr()), errand);
        let runner = errands.runner.take_if(|_| is_first);
        drop(errands);
        runner.into_iter().for_each(Waker::wake);
    }

    /// Runs those that are due, and returns the time of the next.
    pub(super) fn run(&self, now: Timestamp, runner: &Waker) -> Option<Timestamp> {
        let mut errands = self.0.lock();
        let later = errands.by_time.split_off(&(now + 1, 0));
        let due = std::mem::replace(&mut errands.by_time, later);
        drop(errands);
        due.values().filter_map(Weak::upgrade).for_each(|errand| errand.run(now));
        let mut errands = self.0.lock();
        errands.runner = Some(runner.clone());
        errands.by_time.first_key_value().map(|(first, _)| first.0)
    }
}
