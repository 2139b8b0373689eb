//! The gate for a pool or a dependency. docs/overload.md gives the reasoning.
//!
//! A route that answers on time earns a [`Window`], and calls inside it are never refused. All
//! others share one [`Lane`], which gets a limit when there is a queue.
//!
//! Invariant: a window is locked before the lane, and a call that fits its window in a healthy
//! service does not lock the lane at all.

mod lane;
mod limit;
mod scale;
mod sizing;
mod slots;
mod usual;
mod watch;
mod window;

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

use self::lane::Lane;
use self::scale::{Finish, in_seconds};
use self::window::{Outlook, Window};
use super::SHED;
use super::demand::Applicant;
use crate::stats::DownstreamStats;
use crate::store::{Alert, Factory, Limiter, reuse};
use crate::strategy::{Claim, Commit, Denial, Grant, Interest, Outcome, Progress};
use crate::sync::Mutex;
use crate::thread;
use crate::time::{Nanos, Timestamp};

/// At this many calls a second, a route gets a window for each thread. Below it, one window learns
/// sooner, and its lock is seldom contended.
const BUSY_ROUTE: f64 = 1000.0;

/// What all routes share. It lasts as long as the engine.
pub(crate) struct Downstream {
    /// With the number of its last call.
    lane: CachePadded<Mutex<(Lane, u64)>>,
    outlook: AtomicCell<Outlook>,
}

impl Default for Downstream {
    fn default() -> Self {
        let lane = Lane::default();
        let (outlook, shared) = (lane.outlook().into(), Mutex::default());
        *shared.lock() = (lane, 0);
        Self { lane: shared.into(), outlook }
    }
}

impl Downstream {
    pub(crate) fn gate(self: &Arc<Self>) -> Factory {
        let shared = Arc::clone(self);
        let make = Box::new(move |state: &mut _| -> Box<dyn Limiter> {
            Box::new(Gate { shared: Arc::clone(&shared), windows: reuse(state) })
        });
        Factory { commit: Commit::OnStart, interest: Interest::Work, make }
    }

    /// `None` while there is no limit.
    pub(crate) fn report(&self) -> Option<DownstreamStats> {
        self.lane.lock().0.report()
    }

    fn with_lane<R>(&self, act: impl FnOnce(&mut Lane, &mut u64) -> R) -> R {
        let (lane, last_number) = &mut *self.lane.lock();
        let result = act(lane, last_number);
        self.outlook.store(lane.outlook());
        result
    }
}

type Locked = CachePadded<Mutex<Window>>;

/// One route's. Thread 0 keeps the first when the others get their own.
#[derive(Default)]
struct Windows {
    first: Locked,
    by_thread: OnceLock<Box<[Locked]>>,
}

impl Windows {
    /// Whether the thread has a window of its own.
    fn is_split_for(&self, thread: u32) -> bool {
        thread > 0 && self.by_thread.get().is_some()
    }

    fn of(&self, thread: u32, is_split: bool) -> &Locked {
        let own =
            self.by_thread.get().filter(|_| is_split).and_then(|all| all.get(thread as usize));
        own.unwrap_or(&self.first)
    }

    fn split_if_busy(&self, first: &Window) {
        if self.by_thread.get().is_none() && first.rate.each_second() > BUSY_ROUTE {
            let sibling = |_| {
                let window = Locked::default();
                *window.lock() = first.sibling();
                window
            };
            self.by_thread.get_or_init(|| (0..*thread::NUMBERS).map(sibling).collect());
        }
    }
}

/// A call's time of admission, whose last bits are these flags. In the lane the time is unique,
/// and so is also the call's number.
#[derive(Clone, Copy)]
struct Ticket(u64);

impl Ticket {
    const IN_LANE: u64 = 1;
    const BEGAN_CALM: u64 = 2;
    const IS_SPLIT: u64 = 4;
    const TICK: u64 = 8;

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    fn number(self) -> u64 {
        self.0 & !(Self::TICK - 1)
    }
}

struct Gate {
    shared: Arc<Downstream>,
    windows: Arc<Windows>,
}

impl Gate {
    /// For a call that may not fit its window. With `number`, an admission is recorded. Returns
    /// whether it goes in the lane.
    fn place(
        lane: &mut Lane,
        window: &mut Window,
        claim: &Claim<'_>,
        number: Option<u64>,
    ) -> Result<bool, Denial> {
        let (now, who) = (in_seconds(claim.now.0), Applicant::of(claim));
        lane.steer(now);
        lane.examine(now, window);
        if window.has_room(now, &lane.outlook()) {
            return Ok(false);
        }
        if lane.refuses(now, window, who) {
            return Err(SHED);
        }
        number.into_iter().for_each(|number| lane.admit(now, number, window, who));
        Ok(true)
    }
}

impl Limiter for Gate {
    fn alert(&self) -> Alert {
        if self.shared.outlook.load().is_limited { Alert::Choosing } else { Alert::Counting }
    }

    fn check(&self, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        if self.shared.outlook.load().is_limited {
            let is_split = self.windows.is_split_for(claim.thread);
            let window = &mut *self.windows.of(claim.thread, is_split).lock();
            self.shared.with_lane(|lane, _| Self::place(lane, window, claim, None))?;
        }
        Ok(0)
    }

    fn take(&self, claim: &Claim<'_>) -> Result<Grant, Denial> {
        let (outlook, is_split) =
            (self.shared.outlook.load(), self.windows.is_split_for(claim.thread));
        let window = &mut *self.windows.of(claim.thread, is_split).lock();
        let mut ticket = Ticket(Ticket(claim.now.0).number());
        let is_calm = window.is_calm(&outlook);
        if outlook.is_limited || !window.has_room(in_seconds(claim.now.0), &outlook) {
            self.shared.with_lane(|lane, last| {
                let number = ticket.number().max(last.saturating_add(Ticket::TICK));
                if Self::place(lane, window, claim, Some(number))? {
                    (*last, ticket) = (number, Ticket(number | Ticket::IN_LANE));
                }
                Ok(())
            })?;
        }
        if !ticket.has(Ticket::IN_LANE) {
            window.admit();
            self.windows.split_if_busy(window);
        }
        ticket.0 |=
            u64::from(is_calm) * Ticket::BEGAN_CALM + u64::from(is_split) * Ticket::IS_SPLIT;
        Ok(Grant { wait: 0, ticket: Timestamp(ticket.0) })
    }

    fn undo(&self, claim: &Claim<'_>, Timestamp(ticket): Timestamp) {
        let ticket = Ticket(ticket);
        let mut window = self.windows.of(claim.thread, ticket.has(Ticket::IS_SPLIT)).lock();
        if ticket.has(Ticket::IN_LANE) && !window.has_adopted(in_seconds(ticket.number())) {
            self.shared.with_lane(|lane, _| lane.undo(ticket.number()));
        } else {
            window.release();
        }
    }

    fn observe(
        &self,
        claim: &Claim<'_>,
        Timestamp(ticket): Timestamp,
        progress: Progress,
    ) -> Interest {
        let (ticket, outlook) = (Ticket(ticket), self.shared.outlook.load());
        let call = Finish {
            admitted: in_seconds(ticket.number()),
            now: in_seconds(claim.now.0),
            is_served: matches!(
                progress,
                Progress::Ended(Outcome::Success | Outcome::Unreported)
                    | Progress::Flowing { is_failure: false }
            ),
        };
        let mut window = self.windows.of(claim.thread, ticket.has(Ticket::IS_SPLIT)).lock();
        let in_lane = ticket.has(Ticket::IN_LANE) && !window.has_adopted(call.admitted);
        let usual = in_lane.then(|| window.usual.or(outlook.usual).mean);
        let is_lesson = window.hear(call, ticket.has(Ticket::BEGAN_CALM), &outlook);
        match usual {
            Some(_) if window.is_natural_loss(call) && !outlook.is_limited => {
                self.shared.with_lane(|lane, _| lane.forget(ticket.number()));
            }
            Some(usual) => self
                .shared
                .with_lane(|lane, _| lane.finish(ticket.number(), call, usual, is_lesson)),
            None => window.release(),
        }
        Interest::Nothing
    }
}
