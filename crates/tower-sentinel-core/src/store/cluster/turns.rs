//! What one node knows of one key's queue. A turn that Redis has given is never taken back.

use super::books::Books;
use super::heard::end_of;
use super::holding::Holding;
use super::order::Reply;
use crate::strategy::queue::LeakyBucket;
use crate::strategy::{Algorithm, Answer, Claim, Denial, Grant};
use crate::time::{Timestamp, nanos};

/// Redis has no turn before this, under the limits with this serial.
#[derive(Default)]
pub(crate) struct NextTurn(Timestamp, u64);

impl Holding<LeakyBucket> for NextTurn {
    /// Each has its own deadline.
    const ASKS_ALONE: bool = true;

    fn defer(
        &mut self,
        books: &mut Books<LeakyBucket>,
        claim: &Claim<'_>,
        _: bool,
        refusal: Option<Denial>,
    ) -> Result<Grant, Denial> {
        refusal.map_or(Ok(()), Err)?;
        if self.1 != books.budgets.serial {
            *self = Self(Timestamp::default(), books.budgets.serial);
        }
        match books.whole(claim.plan).judge(self.0 - claim.now, claim, 0)? {
            Some(wait) => Err(Denial::Fetch(wait)),
            None => Ok(Grant { wait: 0, ticket: Timestamp::NEVER }),
        }
    }

    fn redeem(&mut self, books: &mut Books<LeakyBucket>, claim: &Claim<'_>, _: Timestamp) {
        books.commit_fallback(claim);
    }

    fn undo(&mut self, books: &mut Books<LeakyBucket>, claim: &Claim<'_>, ticket: Timestamp) {
        if ticket != Timestamp::NEVER {
            books.share(claim).undo(&mut books.fallback, claim, ticket);
        }
    }

    fn answer_alone(&mut self, reply: &Reply, now: Timestamp) -> Answer {
        self.0 = end_of(nanos(reply.wait), now);
        if reply.granted.is_some() { Answer::Turn(self.0) } else { Answer::Room }
    }

    fn is_idle(&self, now: Timestamp) -> bool {
        now >= self.0
    }
}
