//! The tokens that one node holds of one key's window, bucket or quota.

use super::books::Books;
use super::divisible::Divisible;
use super::holding::{Delivery, Holding};
use super::order::{Ask, Demand, Edit};
use super::rule::Edition;
use crate::strategy::{Change, Claim, Grant};
use crate::time::{MILLISECOND, Nanos, Timestamp, nanos};

/// With fewer calls in one life, a lease would take more trips to return than it saves.
const FEWEST_CALLS: u64 = 8;
/// However slow Redis is, a ban by hand must stop a key within a second.
const LONGEST_KEPT: Nanos = 750 * MILLISECOND;

/// What one reply granted. Each call is paid from one of these, whose number is its ticket.
#[derive(Default)]
struct Lot {
    number: Timestamp,
    edition: Edition,
    /// How much was for calls yet to come, how much of that is left, and until when.
    size: u64,
    left: u64,
    until: Timestamp,
    /// Set aside for calls that have waited for it.
    promised: u64,
    /// Taken by calls that are not yet settled.
    open: u64,
    /// What Redis does not yet count towards a ban.
    reserved: u64,
    /// Redis's, for refunds and for returns. `None` for an admission in an outage.
    tickets: Option<(u64, u64)>,
    fallback_ticket: Timestamp,
}

impl Lot {
    #[inline]
    fn is_live(&self, now: Timestamp) -> bool {
        self.size > 0 && now < self.until
    }

    fn is_done(&self) -> bool {
        self.left + self.promised + self.open + self.reserved == 0
    }

    fn send_back<A: Divisible>(
        &self,
        books: &mut Books<A>,
        edit: Edit,
        amount: u64,
        now: Timestamp,
    ) {
        if amount == 0 {
            return;
        }
        if let Some((refunds, returns)) = self.tickets {
            books.amend(edit, amount, if edit == Edit::Return { returns } else { refunds });
        }
        let amount = amount.try_into().unwrap_or(u32::MAX);
        books.change_fallback(Change::Refund { ticket: self.fallback_ticket, amount }, now);
    }

    /// A live lease serves the next call with it, which spares a trip.
    fn refund<A: Divisible>(&mut self, books: &mut Books<A>, amount: u32, now: Timestamp) {
        let kept = if self.is_live(now) { (self.size - self.left).min(amount.into()) } else { 0 };
        self.left += kept;
        self.send_back(books, Edit::Refund, u64::from(amount) - kept, now);
    }
}

/// The calls and tokens of the present life, and of the one before.
#[derive(Default)]
struct Pace {
    life: Nanos,
    since: Timestamp,
    used: [(u64, u64); 2],
    last_cost: u32,
}

impl Pace {
    #[inline]
    fn note(&mut self, calls: u64, tokens: u64, now: Timestamp) {
        let age = now - self.since;
        if age >= self.life {
            let before = if age < 2 * self.life { self.used[0] } else { (0, 0) };
            (self.since, self.used) = (now, [(0, 0), before]);
        }
        self.used[0] = (self.used[0].0 + calls, self.used[0].1.saturating_add(tokens));
    }

    /// Half of what was lately used in one life, so that little of it lapses.
    #[inline]
    fn lease_size(&self, now: Timestamp) -> u64 {
        let (calls, tokens) = self.used[0].max(self.used[1]);
        let is_busy = calls >= FEWEST_CALLS && now - self.since < 2 * self.life;
        if is_busy { (tokens / 2).min(u64::from(u32::MAX) / 2) } else { 0 }
    }
}

#[derive(Default)]
pub(crate) struct Lease {
    /// Oldest first. Those before `first_live` have lapsed.
    lots: Vec<Lot>,
    first_live: usize,
    last_number: Timestamp,
    pace: Pace,
    /// More is ordered when so little is left, so that no call has to wait for it.
    low_mark: u64,
    runs_low: bool,
}

impl Lease {
    fn find(&mut self, ticket: Timestamp) -> Option<&mut Lot> {
        let place = self.lots.binary_search_by_key(&ticket, |lot| lot.number).ok()?;
        self.lots.get_mut(place)
    }

    #[inline]
    fn live(&mut self, edition: Edition, now: Timestamp) -> impl Iterator<Item = &mut Lot> {
        let lots = self.lots.iter_mut().skip(self.first_live);
        lots.filter(move |lot| lot.is_live(now) && lot.edition == edition)
    }

    fn add(&mut self, lot: Lot) -> Timestamp {
        self.last_number = self.last_number + 1;
        self.lots.push(Lot { number: self.last_number, ..lot });
        self.last_number
    }

    /// Sends back what has lapsed or become final, and forgets the lots that are done with.
    fn tidy<A: Divisible>(&mut self, books: &mut Books<A>, now: Timestamp) {
        for lot in self.lots.iter_mut().filter(|lot| !lot.is_live(now)) {
            let unused = std::mem::take(&mut lot.left);
            lot.size = 0;
            lot.send_back(books, Edit::Return, unused, now);
            let released = lot.reserved.saturating_sub(lot.promised + lot.open);
            if released > 0 {
                lot.reserved -= released;
                books.amend(Edit::Release, released, 0);
            }
        }
        self.lots.retain(|lot| !lot.is_done() || lot.is_live(now));
        self.first_live = self.lots.iter().take_while(|lot| !lot.is_live(now)).count();
    }

    /// What is in hand pays first, or the key could spend it on top of its debt.
    fn pay_from_leases(&mut self, edition: Edition, mut amount: u64, now: Timestamp) -> u64 {
        for lot in self.live(edition, now) {
            let paid = amount.min(lot.left);
            (lot.left, amount) = (lot.left - paid, amount - paid);
        }
        amount
    }

    fn apply<A: Divisible>(
        &mut self,
        books: &mut Books<A>,
        change: Change,
        reaches_redis: bool,
        now: Timestamp,
    ) {
        let (edit, amount, change) = match change {
            Change::Charge(amount) => {
                match self.pay_from_leases(books.budgets.edition(books.plan), amount, now) {
                    0 => return,
                    rest => (Edit::Charge, rest, Change::Charge(rest)),
                }
            }
            Change::Grant(amount) => (Edit::Grant, amount, change),
            Change::Reset => {
                self.lots.iter_mut().for_each(|lot| (lot.size, lot.left) = (0, 0));
                (Edit::Reset, 0, change)
            }
            Change::Refund { .. } | Change::Pause(_) => return,
        };
        books.change_fallback(change, now);
        if reaches_redis {
            books.amend(edit, amount, 0);
        }
    }
}

impl<A: Divisible> Holding<A> for Lease {
    #[inline]
    fn admit(&mut self, books: &mut Books<A>, claim: &Claim<'_>, takes: bool) -> Option<Grant> {
        let (cost, edition) = (u64::from(claim.cost), books.budgets.edition(claim.plan));
        let (ticket, left) = {
            let mut lots = self.live(edition, claim.now);
            // Even a call that costs nothing needs a sign that the key is not in debt.
            let lot = lots.find(|lot| lot.left >= cost.max(1))?;
            if takes {
                lot.left -= cost;
                lot.open += if books.budgets.rule.reserves { cost } else { 0 };
            }
            (lot.number, lot.left + lots.map(|later| later.left).sum::<u64>())
        };
        if takes {
            self.pace.note(1, cost, claim.now);
            if left < self.low_mark {
                (self.low_mark, self.runs_low, books.is_stirred) = (0, true, true);
            }
        }
        Some(Grant { wait: 0, ticket })
    }

    fn redeem(&mut self, books: &mut Books<A>, claim: &Claim<'_>, ticket: Timestamp) {
        let cost = u64::from(claim.cost);
        self.pace.note(1, cost, claim.now);
        if let Some(lot) = self.find(ticket) {
            lot.promised = lot.promised.saturating_sub(cost);
            lot.open += if books.budgets.rule.reserves { cost } else { 0 };
            books.is_stirred |= !lot.is_live(claim.now) && lot.reserved > lot.promised + lot.open;
        }
    }

    fn forgo(&mut self, books: &mut Books<A>, ticket: Timestamp, cost: u32, now: Timestamp) {
        if let Some(lot) = self.find(ticket) {
            lot.promised = lot.promised.saturating_sub(cost.into());
            lot.refund(books, cost, now);
        }
    }

    fn adopt(&mut self, books: &mut Books<A>, claim: &Claim<'_>, ticket: Timestamp) -> Timestamp {
        self.tidy(books, claim.now);
        let open = if books.budgets.rule.reserves { claim.cost.into() } else { 0 };
        self.add(Lot { open, fallback_ticket: ticket, ..Lot::default() })
    }

    fn count(&mut self, books: &mut Books<A>, claim: &Claim<'_>) {
        books.commit_fallback(claim);
        if !books.is_down() {
            books.amend(Edit::Count, claim.cost.into(), 0);
        }
    }

    fn undo(&mut self, books: &mut Books<A>, claim: &Claim<'_>, ticket: Timestamp) {
        self.settle(books, claim, ticket, Some(Change::Refund { ticket, amount: claim.cost }));
    }

    fn settle(
        &mut self,
        books: &mut Books<A>,
        claim: &Claim<'_>,
        ticket: Timestamp,
        change: Option<Change>,
    ) {
        // Redis knows nothing of a call that was admitted without it.
        let (now, mut reaches_redis) = (claim.now, !books.is_down());
        if let Some(lot) = self.find(ticket) {
            reaches_redis = lot.tickets.is_some();
            lot.open = lot.open.saturating_sub(claim.cost.into());
            if let Some(Change::Refund { amount, .. }) = change {
                lot.refund(books, amount, now);
            }
            books.is_stirred |= !lot.is_live(now);
        }
        if let Some(Change::Charge(excess)) = change {
            self.pace.note(0, excess, now);
        }
        change.into_iter().for_each(|change| self.apply(books, change, reaches_redis, now));
    }

    fn change(&mut self, books: &mut Books<A>, change: Change, now: Timestamp) {
        self.apply(books, change, true, now);
    }

    fn prepare(
        &mut self,
        books: &mut Books<A>,
        demand: &mut Demand,
        plan: u8,
        now: Timestamp,
    ) -> bool {
        let edition = books.budgets.edition(plan);
        if demand.ask == Ask::Tokens {
            // What is left is too little for the call that waits, or under other limits.
            let useless = self
                .lots
                .iter_mut()
                .filter(|lot| lot.left < demand.least || lot.edition != edition);
            useless.for_each(|lot| lot.size = 0);
            self.pace.last_cost = demand.least.try_into().unwrap_or(u32::MAX);
        }
        self.tidy(books, now);
        self.pace.life = nanos(demand.life);
        let size = if books.whole(plan).leases() { self.pace.lease_size(now) } else { 0 };
        let runs_low = std::mem::take(&mut self.runs_low);
        let refills = runs_low
            && size > 0
            && demand.ask == Ask::Nothing
            && now >= books.heard.trusted_until();
        if refills {
            (demand.ask, demand.least) = (Ask::Tokens, self.pace.last_cost.max(1).into());
        }
        demand.extra = if demand.ask == Ask::Tokens { size } else { 0 };
        refills
    }

    fn receive(&mut self, books: &mut Books<A>, delivery: &Delivery<'_>) -> Timestamp {
        let &Delivery { demand, reply, plan, promised, sent, now } = delivery;
        if !reply.ban.is_zero() {
            self.lots.iter_mut().for_each(|lot| lot.size = 0);
        }
        let Some(granted) = reply.granted.filter(|_| demand.ask == Ask::Tokens) else {
            return Timestamp::NEVER;
        };
        let (rule, left) = (&books.budgets.rule, granted - promised);
        let reserved = if rule.reserves { granted } else { granted.saturating_sub(demand.needed) };
        // What was meant for a call that has left goes back at once, unless the key is busy.
        let size = if granted > demand.needed { left } else { 0 };
        self.low_mark = size.div_ceil(3);
        let lot = Lot {
            edition: books.budgets.edition(plan),
            size,
            left: size,
            until: sent + nanos(reply.life).min(LONGEST_KEPT),
            promised,
            reserved: if rule.ban > 0 { reserved } else { 0 },
            tickets: Some((reply.ticket, reply.lease_ticket)),
            fallback_ticket: books.commit_fallback(&Claim { plan, ..books.claim(granted, now) }),
            ..Lot::default()
        };
        lot.send_back(books, Edit::Refund, left - size, now);
        self.add(lot)
    }

    fn next_errand(&self, _: &mut Books<A>) -> Timestamp {
        let leases = self.lots.iter().skip(self.first_live).filter(|lot| lot.size > 0);
        leases.map(|lot| lot.until).min().unwrap_or(Timestamp::NEVER)
    }

    fn spare(&self, now: Timestamp) -> u64 {
        self.lots.iter().map(|lot| lot.promised + if lot.is_live(now) { lot.left } else { 0 }).sum()
    }

    fn is_pinned(&self, _: &Books<A>) -> bool {
        !self.lots.iter().all(Lot::is_done)
    }
}
