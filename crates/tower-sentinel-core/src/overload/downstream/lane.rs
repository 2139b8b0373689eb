//! The lane, which all calls outside their route's window share. The [`Watch`] decides when it
//! needs a limit, the [`Limit`] how many it admits, and [`Demand`] whom.

use std::time::Duration;

use super::limit::{CUT, Limit};
use super::scale::{FEW, Finish, LATE, NOISE, SAMPLE, Seconds, TARGET, grace};
use super::slots::{Slot, Slots};
use super::usual::{Rate, Usual};
use super::watch::{Finding, Watch};
use super::window::{Outlook, Stage, Window};
use crate::overload::demand::{Applicant, Demand};
use crate::stats::{DownstreamStats, QueueSign};

/// A slot is leased for this many times what its call should take.
const LEASE: f64 = 6.0;
/// A route is slow by nature once it has been silent for this share of a grace...
const SILENT_FOR: f64 = 0.5;
/// ...and its calls are this share of the lane's.
const SILENT_SHARE: f64 = 1.0 / 8.0;

pub(super) struct Lane {
    usual: Usual,
    /// The usual time of the calls that are arriving now.
    arriving: Seconds,
    rate: Rate,
    rate_at: Seconds,
    era: u32,
    slots: Slots,
    /// The latest admission that has been served. Leases run on this clock, so a call loses its
    /// slot by being overtaken, and not by waiting in a queue.
    served_up_to: Seconds,
    watch: Watch,
    limit: Option<(Limit, QueueSign)>,
    demand: Demand,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            usual: Usual::guess(NOISE),
            arriving: NOISE,
            rate: Rate::default(),
            rate_at: 0.0,
            era: 0,
            slots: Slots::default(),
            served_up_to: 0.0,
            watch: Watch::default(),
            limit: None,
            demand: Demand::default(),
        }
    }
}

impl Lane {
    pub(super) fn outlook(&self) -> Outlook {
        Outlook {
            is_limited: self.limit.is_some(),
            is_steady: self.watch.is_steady,
            era: self.era,
            lateness: self.watch.lateness,
            grace: grace(self.arriving),
            usual: self.usual,
        }
    }

    pub(super) fn report(&self) -> Option<DownstreamStats> {
        let (limit, sign) = self.limit.as_ref()?;
        let calls = Some(limit.last_round).filter(|calls| calls.served > 0.0);
        Some(DownstreamStats {
            sign: *sign,
            limit: limit.calls.ceil() as u64,
            in_flight: self.slots.in_use() as u64,
            latency: calls.and_then(|it| Duration::try_from_secs_f64(it.took / it.served).ok()),
            slowdown: calls.filter(|_| self.usual.weight >= FEW).map(|it| it.slowdown()),
        })
    }

    /// Brings the limit up to date, or lifts it.
    pub(super) fn steer(&mut self, now: Seconds) {
        let Some((limit, _)) = &mut self.limit else { return };
        limit.note_waste(self.slots.expire(self.served_up_to, now));
        self.slots.expire(now - limit.longest_standstill(self.arriving), now);
        if limit.gives_up_draining(now, self.arriving) {
            self.slots = Slots::default();
        }
        limit.steer(now, self.slots.in_use());
        if limit.is_idle(now, self.slots.in_use(), self.arriving) {
            let stretch = limit.stretch();
            (self.limit, self.watch.lateness) = (None, 0.0);
            if stretch > LATE {
                self.relearn(stretch * self.arriving);
            }
        }
    }

    /// The service has become slower for good.
    fn relearn(&mut self, latency: Seconds) {
        (self.usual, self.arriving) = (Usual::guess(latency), latency);
        (self.era, self.watch.lateness) = (self.era.wrapping_add(1), 0.0);
    }

    /// Notices a route that is slow by nature, and hands it its calls: none has finished, though
    /// later ones of other routes have, and they are a good part of the lane. A queue that many
    /// routes share leaves no such route.
    pub(super) fn examine(&mut self, now: Seconds, window: &mut Window) {
        let Stage::Silent { since, calls } = window.stage else { return };
        if now - since > SILENT_FOR * grace(self.arriving)
            && self.served_up_to > since
            && calls >= FEW.max(SILENT_SHARE * self.slots.in_use())
        {
            let calls = self.slots.release_all_of(window.id());
            self.watch.excuse(calls);
            window.adopt(now, calls);
        }
    }

    /// Whether the call must be refused. If so, that is recorded.
    pub(super) fn refuses(&mut self, now: Seconds, window: &Window, who: Applicant) -> bool {
        let Some((limit, _)) = &mut self.limit else { return false };
        let is_full = self.slots.in_use() >= self.demand.headroom(who) * limit.calls;
        if is_full {
            limit.refused_at = now;
            self.demand.record(who, false);
            self.note_arrival(window);
        }
        is_full
    }

    fn note_arrival(&mut self, window: &Window) {
        self.arriving += (window.usual.or(self.usual).mean - self.arriving) / SAMPLE;
    }

    pub(super) fn admit(&mut self, now: Seconds, call: u64, window: &mut Window, who: Applicant) {
        self.note_arrival(window);
        self.rate.age(now - std::mem::replace(&mut self.rate_at, now), grace(self.arriving));
        let stretch = self.limit.as_ref().map_or(1.0, |(limit, _)| limit.stretch().max(1.0));
        let should_take = stretch * (self.arriving + window.usual.or(self.usual).mean + NOISE);
        match self.limit {
            Some(_) => self.demand.record(who, true),
            None => self.watch(now, window),
        }
        window.note_use_of_lane(now);
        self.rate.calls += 1.0;
        self.slots.take(call, Slot { window: window.id(), until: now + LEASE * should_take });
    }

    fn watch(&mut self, now: Seconds, window: &mut Window) {
        let (watch, in_flight, usual) = (&mut self.watch, self.slots.in_use(), self.arriving);
        if watch.is_between_spells() {
            // A spell that cleared by itself is the best guide that a service of bursts will get.
            if let Some(latency) = watch.last_latency().filter(|_| self.usual.weight < SAMPLE) {
                self.usual = Usual::guess(latency);
            }
            watch.begin_spell(now, in_flight, self.rate.each_second());
        }
        if std::mem::replace(&mut window.spell, watch.spell) != watch.spell {
            watch.rate_before += window.rate.each_second();
        }
        watch.has_history = self.usual.weight >= SAMPLE;
        watch.admit(window.usual.weight > 0.0);
        match watch.judge(now, in_flight, usual, self.served_up_to) {
            Finding::Nothing => {}
            Finding::Slower(latency) => self.relearn(latency),
            Finding::Queue(sign, served_rate) => {
                let calls = match sign {
                    // A surge explains the lateness and leaves no time, so trust the usual times.
                    QueueSign::Surge => TARGET * served_rate * usual + FEW,
                    _ => in_flight.min(served_rate * grace(usual)) / CUT,
                };
                let limit = Limit::new(now, calls, served_rate * usual, in_flight, watch.recent());
                self.limit = Some((limit, sign));
            }
        }
    }

    /// `usual` is the route's mean time, and `is_lesson` whether the route learnt from the call.
    pub(super) fn finish(&mut self, number: u64, call: Finish, usual: Seconds, is_lesson: bool) {
        if is_lesson {
            self.usual.learn(call.now, call.latency());
        }
        if call.is_served {
            self.served_up_to = self.served_up_to.max(call.admitted);
        }
        let has_slot = self.slots.release(number).is_some();
        let is_overtaken = !has_slot && call.admitted < self.served_up_to;
        match &mut self.limit {
            Some((limit, _)) => limit.finish(call, usual, is_overtaken),
            None if has_slot => self.watch.finish(call, usual, self.slots.in_use()),
            None => {}
        }
    }

    /// For a call whose loss is no sign of a queue.
    pub(super) fn forget(&mut self, number: u64) {
        if self.slots.release(number).is_some() && self.limit.is_none() {
            self.watch.forget(self.slots.in_use());
        }
    }

    /// Takes back an admission that another rule has refused.
    pub(super) fn undo(&mut self, number: u64) {
        if self.slots.release(number).is_some() && self.limit.is_none() {
            self.watch.excuse(1.0);
        }
    }
}
