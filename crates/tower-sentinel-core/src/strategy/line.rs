//! The calls that wait for one budget, in the order they came: for a turn in a queue, or for a
//! permit. One that leaves gives up its place.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use crate::time::{Nanos, Timestamp};

/// How many calls may wait for a rule, unless it says otherwise.
pub(super) const MAX_QUEUED: u32 = 100_000;

/// A line comes and goes, so its tickets are numbered here, where none can repeat. They start above
/// any time, which is what the other tickets are.
static NEXT_TICKET: AtomicU64 = AtomicU64::new(1 << 63);

/// It takes one word while nobody waits.
#[derive(Debug, Default)]
pub(crate) struct Line(Option<Box<Places>>);

#[derive(Debug, Default)]
pub(super) struct Places {
    by_ticket: BTreeMap<Timestamp, Place>,
    /// The sum of the places' sizes.
    pub(super) total: u64,
    /// When the line last moved, or began.
    pub(super) moved: Timestamp,
    /// How long it has lately taken to move by one unit of size.
    pub(super) pace: Nanos,
    /// The limit or gap that the calls wait under. Calls that began under older rules move the
    /// line too, so it cannot go by theirs.
    pub(super) terms: u64,
    /// To be woken once no lock is held.
    woken: Vec<Waker>,
}

#[derive(Debug)]
struct Place {
    size: u64,
    waker: Option<Waker>,
}

impl Line {
    /// `None` if nobody waits.
    #[inline]
    pub(super) fn places(&mut self) -> Option<&mut Places> {
        self.0.as_deref_mut().filter(|places| !places.by_ticket.is_empty())
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.0.as_ref().map_or(0, |places| places.by_ticket.len() as u64)
    }

    /// Returns the ticket. A line that was empty has `moved` at this time.
    pub(super) fn join(&mut self, size: u64, moved: Timestamp, terms: u64) -> Timestamp {
        let places = self.0.get_or_insert_default();
        if places.by_ticket.is_empty() {
            (places.moved, places.terms) = (moved, terms);
        }
        let ticket = Timestamp(NEXT_TICKET.fetch_add(1, Relaxed));
        places.by_ticket.insert(ticket, Place { size, waker: None });
        places.total += size;
        ticket
    }

    /// Whether the call is still in the line. If so, `waker` hears of its turn.
    pub(super) fn holds(&mut self, ticket: Timestamp, waker: Option<&Waker>) -> bool {
        let Some(Places { by_ticket, woken, .. }) = self.places() else { return false };
        let Some(place) = by_ticket.get_mut(&ticket) else { return false };
        if let Some(new) =
            waker.filter(|new| !place.waker.as_ref().is_some_and(|it| it.will_wake(new)))
        {
            // Even dropping a waker can run a task's code.
            woken.extend(place.waker.replace(new.clone()));
        }
        true
    }

    #[inline]
    pub(super) fn take_woken(&mut self) -> Vec<Waker> {
        let Some(places) = &mut self.0 else { return Vec::new() };
        let woken = std::mem::take(&mut places.woken);
        self.0.take_if(|places| places.by_ticket.is_empty());
        woken
    }
}

impl Places {
    /// The first call's ticket and size.
    pub(super) fn first(&self) -> Option<(Timestamp, u64)> {
        self.by_ticket.first_key_value().map(|(ticket, place)| (*ticket, place.size))
    }

    pub(super) fn wake_first(&mut self) {
        self.woken.extend(self.by_ticket.values_mut().next().and_then(|it| it.waker.take()));
    }

    /// Takes a call out and wakes it. Returns its size.
    pub(super) fn remove(&mut self, ticket: Timestamp) -> Option<u64> {
        let Place { size, waker } = self.by_ticket.remove(&ticket)?;
        self.woken.extend(waker);
        self.total -= size;
        Some(size)
    }

    pub(super) fn scale(&mut self, factor: f64) {
        self.by_ticket
            .values_mut()
            .for_each(|it| it.size = (it.size as f64 * factor).ceil() as u64);
        self.total = self.by_ticket.values().map(|place| place.size).sum();
    }

    /// Gives the call after `ticket` a new size, and returns its old one.
    pub(super) fn resize_next(&mut self, ticket: Timestamp, size: u64) -> Option<u64> {
        let (_, next) = self.by_ticket.range_mut(ticket..).next()?;
        self.total = self.total - next.size + size;
        Some(std::mem::replace(&mut next.size, size))
    }
}

/// How many more may wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Room {
    most: u64,
    is_keyed: bool,
}

impl Room {
    pub(crate) fn new(max_queued: Option<u32>, is_keyed: bool) -> Self {
        Self { most: max_queued.unwrap_or(MAX_QUEUED).into(), is_keyed }
    }

    /// `waiting` is over all keys, and `own` under the call's. A key may join only while it has
    /// fewer places than are free, so it takes half at most, and a newcomer finds room.
    pub(super) fn admits(self, waiting: u64, own: u64) -> bool {
        waiting + if self.is_keyed { own } else { 0 } < self.most
    }
}
