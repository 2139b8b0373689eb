//! Puts slightly unordered lines back in order, in bounded memory.
//!
//! Lines are held by the second until a line `window` later has been read. A second's lines that
//! have no finer stamp are then spread evenly over it, in the order of the file.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::arrival::Arrival;

/// Past this, the oldest second is played early.
const MOST_HELD: usize = 500_000;

pub(super) struct Order {
    window: u64,
    seconds: BTreeMap<u64, Vec<Arrival>>,
    held: usize,
    /// Lines of an earlier second than this are too late to sort.
    open_from: u64,
    numbered: u64,
    spare: Vec<Arrival>,
}

impl Order {
    pub(super) fn new(window: Duration) -> Self {
        let window = window.as_secs_f64().ceil() as u64;
        Self {
            window,
            seconds: BTreeMap::new(),
            held: 0,
            open_from: 0,
            numbered: 0,
            spare: Vec::new(),
        }
    }

    pub(super) fn is_late(&self, arrival: &Arrival) -> bool {
        arrival.at.as_secs() < self.open_from
    }

    pub(super) fn number(&mut self, arrival: Arrival) -> Arrival {
        self.numbered += 1;
        Arrival { number: self.numbered - 1, ..arrival }
    }

    pub(super) fn push(
        &mut self,
        arrival: Arrival,
        mut play: impl FnMut(Arrival) -> io::Result<()>,
    ) -> io::Result<()> {
        let (second, arrival) = (arrival.at.as_secs(), self.number(arrival));
        self.seconds.entry(second).or_insert_with(|| std::mem::take(&mut self.spare)).push(arrival);
        self.held += 1;
        while self.seconds.first_key_value().is_some_and(|(oldest, _)| {
            oldest.saturating_add(self.window) < second || self.held > MOST_HELD
        }) {
            self.release_oldest(&mut play)?;
        }
        Ok(())
    }

    pub(super) fn finish(
        &mut self,
        mut play: impl FnMut(Arrival) -> io::Result<()>,
    ) -> io::Result<()> {
        while self.held > 0 {
            self.release_oldest(&mut play)?;
        }
        Ok(())
    }

    fn release_oldest(
        &mut self,
        play: &mut impl FnMut(Arrival) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some((second, mut arrivals)) = self.seconds.pop_first() else { return Ok(()) };
        // A second that is played early, for want of room, may still get more lines.
        self.open_from = second + u64::from(self.held <= MOST_HELD);
        self.held -= arrivals.len();
        let count = arrivals.len() as u64;
        for (place, arrival) in (0..).zip(&mut arrivals).filter(|(_, arrival)| arrival.is_coarse) {
            arrival.at += Duration::from_nanos(1_000_000_000 * place / count);
        }
        arrivals.sort_by_key(|arrival| arrival.at);
        arrivals.drain(..).try_for_each(play)?;
        self.spare = arrivals;
        Ok(())
    }
}
