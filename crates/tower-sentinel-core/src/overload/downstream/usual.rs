//! What a route or the lane is like while there is no queue.

use super::scale::{FEW, GRACE_CALLS, LEAST_GRACE, QUICKEST, SAMPLE, Seconds, fade, grace};

/// Latency is remembered for this many graces, so that a creeping queue does not come to seem usual.
const LATENCY_MEMORY: f64 = 100.0;
/// A rate is remembered for this many graces: long enough to know what came before a surge.
const RATE_MEMORY: f64 = 5.0;

/// How long calls usually take.
#[derive(Clone, Copy, Default)]
pub(super) struct Usual {
    pub(super) mean: Seconds,
    pub(super) median: Seconds,
    /// How many calls it rests on.
    pub(super) weight: f64,
    faded_at: Seconds,
}

impl Usual {
    /// The first real call replaces it.
    pub(super) fn guess(latency: Seconds) -> Self {
        let latency = latency.max(QUICKEST);
        Self { mean: latency, median: latency, ..Self::default() }
    }

    #[inline]
    pub(super) fn learn(&mut self, now: Seconds, latency: Seconds) {
        if now - self.faded_at > LEAST_GRACE {
            let age = now - std::mem::replace(&mut self.faded_at, now);
            let kept = self.weight * fade(age, LATENCY_MEMORY * grace(self.mean));
            self.weight = kept.max(self.weight.min(SAMPLE));
        }
        self.weight += 1.0;
        let (latency, share) = (latency.max(QUICKEST), self.weight.recip());
        if self.weight <= FEW {
            self.mean += (latency - self.mean) * share;
            self.median = self.mean;
            return;
        }
        // A few very long calls must not make a long queue look usual.
        self.mean += (latency.min(GRACE_CALLS * self.median) - self.mean) * share;
        // Equal steps towards each call settle where half are above, and shrink as evidence grows.
        let step = 0.5 * self.weight.sqrt() * share;
        let factor = if latency > self.median { 1.0 + step } else { 1.0 - step + step * step };
        self.median = self.mean.min(self.median * factor);
    }

    /// With little history of its own, a route is taken to be like `others`.
    #[inline]
    pub(super) fn or(self, others: Self) -> Self {
        let own = (self.weight / (2.0 * FEW)).min(1.0);
        let blend = |mine: f64, theirs: f64| theirs + (mine - theirs) * own;
        Self {
            mean: blend(self.mean, others.mean),
            median: blend(self.median, others.median),
            ..self
        }
    }
}

/// Calls a second, over the last few graces.
#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    pub(super) calls: f64,
    span: Seconds,
}

impl Rate {
    pub(super) fn age(&mut self, by: Seconds, grace: Seconds) {
        let (memory, kept) = (RATE_MEMORY * grace, fade(by, RATE_MEMORY * grace));
        self.calls *= kept;
        self.span = self.span * kept + memory * (1.0 - kept);
    }

    pub(super) fn each_second(self) -> f64 {
        self.calls / self.span.max(LEAST_GRACE)
    }
}
