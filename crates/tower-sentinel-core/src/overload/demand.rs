//! Whom to admit, whatever decides how many: the last thousand or so calls offered to a gate,
//! ranked by priority and then by how much their client asks for. Its size is fixed.

use crate::priority::Priority;
use crate::strategy::Claim;

/// All counts are halved at this many calls, so old demand fades.
const REMEMBERED: u32 = 1024;
/// Counters in each of the two rows that clients are hashed to.
const WIDTH: usize = 512;
/// A client that asks for less than one call in this many is in the best rank of its priority.
const FINEST_SHARE: u32 = 256;
/// Each rank holds clients that ask for twice as much as the one before. The last ones stay empty,
/// which keeps the priorities apart.
const RANKS: usize = 12;

/// Calls that all fit in what the gate admits may go this far past its limit, so they always pass.
const FAVOURED: f64 = 4.0;
/// Calls of a priority that the higher ones leave nothing for get only this much of the limit.
const OUTRANKED: f64 = 0.5;

/// Who asks for admission.
#[derive(Clone, Copy)]
pub(super) struct Applicant {
    priority: Priority,
    /// A fingerprint under a secret key, so nobody can choose whose counters to share.
    client: u64,
}

pub(super) struct Demand {
    /// A count-min sketch.
    by_client: [[u16; WIDTH]; 2],
    by_rank: [f32; 3 * RANKS],
    offered: u32,
    admitted: f32,
}

impl Default for Demand {
    fn default() -> Self {
        Self { by_client: [[0; WIDTH]; 2], by_rank: [0.0; 3 * RANKS], offered: 0, admitted: 0.0 }
    }
}

impl Applicant {
    pub(super) fn of(claim: &Claim<'_>) -> Self {
        Self { priority: claim.priority, client: claim.key }
    }

    fn best_rank(self) -> usize {
        match self.priority {
            Priority::Last | Priority::Never => 0,
            Priority::Normal => RANKS,
            Priority::First => 2 * RANKS,
        }
    }

    /// What a client asks for at one priority does not count against it at another.
    fn columns(self) -> [usize; 2] {
        [self.client, self.client >> 32]
            .map(|bits| (bits as usize % WIDTH + self.best_rank()) % WIDTH)
    }
}

impl Demand {
    fn rank(&self, who: Applicant) -> usize {
        let [first, second] = who.columns();
        let asked = u32::from(self.by_client[0][first].min(self.by_client[1][second]));
        who.best_rank() + (FINEST_SHARE * asked / (self.offered + 1) + 1).ilog2() as usize
    }

    /// The multiple of the gate's limit up to which this call is admitted. This is max-min
    /// fairness: the best ranks that all fit in what is admitted go first.
    pub(super) fn headroom(&self, who: Applicant) -> f64 {
        let all_fit = |ranks: usize| self.by_rank[..ranks].iter().sum::<f32>() <= self.admitted;
        // A client may straddle two ranks.
        if all_fit(self.rank(who) + 2) && self.offered > 0 {
            FAVOURED
        } else if all_fit(who.best_rank()) {
            1.0
        } else {
            OUTRANKED
        }
    }

    pub(super) fn record(&mut self, who: Applicant, is_admitted: bool) {
        self.by_rank[self.rank(who)] += 1.0;
        for (row, column) in self.by_client.iter_mut().zip(who.columns()) {
            row[column] += 1;
        }
        self.offered += 1;
        self.admitted += f32::from(is_admitted);
        if self.offered == REMEMBERED {
            self.by_client.as_flattened_mut().iter_mut().for_each(|count| *count /= 2);
            self.by_rank.iter_mut().for_each(|count| *count /= 2.0);
            (self.offered, self.admitted) = (self.offered / 2, self.admitted / 2.0);
        }
    }
}
