//! Is there a queue? Lateness alone proves nothing, since a slower dependency looks the same. It
//! takes a spell in which most calls are late, and harm that mounts.

use super::scale::{
    Batch, FEW, Finish, LATE, MOST, NOISE, SAMPLE, Seconds, TARGET, grace, is_late,
};
use crate::stats::QueueSign;

/// Demand at this multiple of what it was is a surge.
const SURGE: f64 = 2.0;
/// A surge must last this share of a grace, or it is a burst.
const SURGE_LASTS: f64 = 1.0 / 8.0;
/// A batch lasts this share of the trouble so far, so slow growth stands out as surely as fast.
const BATCH_LASTS: f64 = 1.0 / 4.0;
/// Over two batches, a queue's backlog grows by this much, and the time to clear it by this much.
const BACKLOG_GROWS: f64 = 1.2;
const WAIT_GROWS: f64 = 1.4;
/// With no history, all calls look late, so growth must also be this many times what chance gives.
const BEYOND_CHANCE: f64 = 3.0;
/// A queue that does not grow is standing after this many graces, if it holds this much of one.
const STANDS_AFTER: f64 = 3.0;
const STANDING_WAIT: f64 = 0.75;
/// Answers at an even rate centre on the middle of their span. Chance moves that by about the second
/// of these over the root of their number, and a rate that rises moves it by more than the first.
const OFF_CENTRE: (f64, f64) = (0.05, 0.3);
/// A backlog of this many graces cannot wait for the answers to catch up.
const URGENT: f64 = 2.0;
/// With no surge to explain them, losses are borne for this share of a grace.
const LOSSES_BORNE: f64 = 0.5;
/// Late for this many graces and no worse, the service has simply become slower.
const NEW_USUAL_AFTER: f64 = 25.0;

pub(super) enum Finding {
    Nothing,
    /// With the calls that are served each second.
    Queue(QueueSign, f64),
    /// With the new usual time.
    Slower(Seconds),
}

/// Where things stood at the end of a batch.
#[derive(Clone, Copy)]
struct Mark {
    backlog: f64,
    in_flight: f64,
    served_rate: f64,
}

/// One spell in which most of the lane's calls are late.
#[derive(Default)]
pub(super) struct Watch {
    pub(super) spell: u64,
    began: Seconds,
    /// It rises at each admission and falls at each answer on time. So calls that never end count
    /// as late, and no survivor misleads.
    pub(super) lateness: f64,
    /// Calls admitted and not served: those in flight, and those lost after a wait.
    backlog: f64,
    /// The most that it has been when it was judged.
    peak: f64,
    offered: f64,
    served: f64,
    first_answer: Seconds,
    /// The sum of the times from the first answer to each.
    answer_times: Seconds,
    /// The rate of the same routes before the spell.
    pub(super) rate_before: f64,
    growing_since: Seconds,
    pub(super) is_steady: bool,
    /// The lane knows its usual time.
    pub(super) has_history: bool,
    batch: Batch,
    last_batch: Batch,
    previous: Option<Mark>,
    older: Option<Mark>,
}

impl Watch {
    /// While calls are on time, each admission may be the first of a spell.
    pub(super) fn is_between_spells(&self) -> bool {
        self.lateness < FEW
    }

    /// The latency at the end of a spell that was long enough to measure.
    pub(super) fn last_latency(&self) -> Option<Seconds> {
        self.previous.and((self.batch.served > 0.0).then(|| self.batch.took / self.batch.served))
    }

    pub(super) fn begin_spell(&mut self, now: Seconds, in_flight: f64, rate_before: f64) {
        *self = Self {
            spell: self.spell + 1,
            began: now,
            lateness: self.lateness.max(0.0),
            backlog: in_flight,
            rate_before,
            growing_since: now,
            batch: Batch::starting(now),
            ..Self::default()
        };
    }

    /// A route with no history may simply be slow, so its calls cannot make a surge.
    pub(super) fn admit(&mut self, has_history: bool) {
        self.offered += f64::from(has_history);
        self.lateness += 1.0;
        self.backlog += 1.0;
    }

    /// Forgets calls that turn out to be none of the lane's business.
    pub(super) fn excuse(&mut self, calls: f64) {
        self.lateness -= calls;
        self.backlog -= calls;
    }

    /// For a call that was late, but has left no work behind.
    pub(super) fn forget(&mut self, in_flight: f64) {
        (self.backlog, self.lateness) = (self.backlog - 1.0, self.lateness.min(2.0 * in_flight));
    }

    /// The last calls to finish.
    pub(super) fn recent(&self) -> Batch {
        self.last_batch.and(self.batch)
    }

    pub(super) fn finish(&mut self, call: Finish, usual: Seconds, in_flight: f64) {
        let is_on_time = !is_late(call.latency(), usual);
        if is_on_time {
            // A call that fails or is left at once says nothing either way.
            self.lateness -= if call.is_served { 1.0 + MOST } else { 1.0 };
        }
        // When the calls have gone, so has the evidence.
        self.lateness = self.lateness.min(2.0 * in_flight);
        self.backlog -= f64::from(call.is_served || is_on_time);
        if call.is_served {
            if self.served == 0.0 {
                self.first_answer = call.now;
            }
            self.served += 1.0;
            self.answer_times += call.now - self.first_answer;
        }
        if self.previous.is_none() && self.batch.calls() == 0.0 {
            // A pause before the first answer says nothing about the rate of answers.
            (self.batch.began, self.growing_since) = (call.now, call.now);
        }
        self.batch.add(call.is_served, call.latency(), usual);
    }

    /// `served_up_to` is the latest admission that has been served.
    pub(super) fn judge(
        &mut self,
        now: Seconds,
        in_flight: f64,
        usual: Seconds,
        served_up_to: Seconds,
    ) -> Finding {
        let (grace, age) = (grace(usual), now - self.began);
        // Where calls are lost and the others are on time, something is sick, and not busy.
        let is_slow = self.recent().slowdown() > TARGET;
        // Callers who give up sooner than a grace leave no time to wait it out.
        let is_losing = self.batch.lost >= (SAMPLE / 2.0).max(MOST * self.batch.served);
        let overall_rate = self.served / age.max(NOISE);
        let overall_rate =
            self.previous.map_or(overall_rate, |it| it.served_rate.max(overall_rate));
        let (rate, is_growing) = self.close_batch(now, in_flight).unwrap_or((overall_rate, false));
        let best_rate = rate.max(self.rate_before);

        let has_risen = |times: f64| self.offered > times * self.rate_before * age + SAMPLE;
        let exceeds = |calls: f64, graces: f64| calls > graces * grace * best_rate + SAMPLE;
        let is_stuck = is_slow && !self.is_catching_up(now);
        let is_overdue = is_stuck && exceeds(self.backlog, 1.0);
        // That no recent call has been served shows sooner than the mean does.
        let is_behind = is_slow || now - served_up_to > TARGET * usual;
        let is_urgent = (is_slow && is_losing) || (is_behind && exceeds(self.backlog, URGENT));
        let is_failing = is_slow && is_losing && exceeds(self.backlog, LOSSES_BORNE);
        // Clients that wait for each answer build no growing backlog.
        let is_standing =
            is_stuck && age > STANDS_AFTER * grace && exceeds(in_flight, STANDING_WAIT);

        // Once a burst is over, refusing the calls after it would not shorten its backlog.
        self.peak = self.peak.max(self.backlog);
        let is_surging = has_risen(SURGE) && age > SURGE_LASTS * grace && self.backlog >= self.peak;

        if in_flight <= 2.0 * FEW && self.growing_since != now {
            // No limit would be much lower than this.
            Finding::Nothing
        } else if (is_overdue || is_urgent) && is_surging {
            Finding::Queue(QueueSign::Surge, best_rate)
        } else if (is_overdue || is_failing) && is_growing {
            Finding::Queue(QueueSign::Growing, rate)
        } else if is_standing && has_risen(LATE) {
            Finding::Queue(QueueSign::Standing, rate)
        } else if self.growing_since == now && age > NEW_USUAL_AFTER * grace {
            Finding::Slower(in_flight / overall_rate.max(age.recip()))
        } else {
            Finding::Nothing
        }
    }

    /// A queue is served at an even rate. After a slowdown or a cold start, the rate rises.
    fn is_catching_up(&self, now: Seconds) -> bool {
        let centre = 0.5 + OFF_CENTRE.0 + OFF_CENTRE.1 / self.served.max(1.0).sqrt();
        self.answer_times > centre * self.served * (now - self.first_answer)
    }

    /// If the batch is complete and follows another: the rate of answers, and whether the backlog
    /// outgrows it.
    fn close_batch(&mut self, now: Seconds, in_flight: f64) -> Option<(f64, bool)> {
        let (batch, backlog) = (self.batch, self.backlog);
        if batch.calls() < SAMPLE || now - batch.began <= BATCH_LASTS * (now - self.growing_since) {
            return None;
        }
        let served_rate = batch.served / (now - batch.began);
        let (older, previous) = (self.older, self.previous);
        (self.older, self.previous) = (previous, Some(Mark { backlog, in_flight, served_rate }));
        (self.last_batch, self.batch) = (batch, Batch::starting(now));

        let previous = previous?;
        let mut is_growing = served_rate <= previous.served_rate
            && backlog - previous.backlog > (1.0 + MOST) * batch.served;
        if let Some(older) = older {
            let chance = BEYOND_CHANCE * (backlog + older.backlog).max(0.0).sqrt();
            is_growing |= (self.has_history || backlog - older.backlog > chance)
                && backlog > BACKLOG_GROWS * older.backlog
                && backlog * older.served_rate >= WAIT_GROWS * older.backlog * served_rate;
            self.is_steady = in_flight <= older.in_flight && batch.served >= MOST * batch.lost;
            if backlog <= older.backlog {
                self.growing_since = now;
            }
        }
        Some((served_rate.max(previous.served_rate), is_growing))
    }
}
