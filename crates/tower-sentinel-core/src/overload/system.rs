//! Sentinel's system limits on mean latency and on load.

use std::sync::Arc;

use super::{Pressure, SHED};
use crate::strategy::{Algorithm, Claim, Commit, Denial, Interest, Progress};
use crate::time::{MILLISECOND, Nanos, SECOND, Timestamp};

const SLICES: usize = 10;
const SLICE: Nanos = SECOND / SLICES as u64;

#[derive(Clone)]
pub(crate) enum System {
    MaxLatency(Nanos),
    MaxLoad(Arc<Pressure>),
}

#[derive(Default)]
pub(crate) struct LastSecond {
    in_flight: u64,
    slices: [Slice; SLICES],
}

#[derive(Clone, Copy, Default)]
struct Slice {
    start: Timestamp,
    answered: u64,
    latency: Nanos,
    fastest: Nanos,
}

impl Algorithm for System {
    type State = LastSecond;

    const COMMIT: Commit = Commit::OnStart;
    const INTEREST: Interest = Interest::Everything;

    fn check(&self, state: &mut LastSecond, claim: &Claim<'_>) -> Result<Nanos, Denial> {
        let recent = || {
            state
                .slices
                .iter()
                .filter(|slice| slice.answered > 0 && claim.now - slice.start < SECOND)
        };
        let overloaded = match self {
            Self::MaxLatency(max) => {
                let (answered, latency) = recent().fold((0, 0), |sum, slice| {
                    (sum.0 + slice.answered, slice.latency.saturating_add(sum.1))
                });
                latency > max.saturating_mul(answered)
            }
            // By Little's law, calls beyond the best throughput times the best latency only queue.
            Self::MaxLoad(pressure) if pressure.load_is_high() => {
                let peak = recent().map(|slice| slice.answered).max().unwrap_or(0);
                let fastest =
                    recent().map(|slice| slice.fastest).min().unwrap_or(0).max(MILLISECOND);
                state.in_flight > (peak.saturating_mul(fastest) / SLICE).max(1)
            }
            Self::MaxLoad(_) => false,
        };
        if overloaded { Err(SHED) } else { Ok(0) }
    }

    fn commit(&self, state: &mut LastSecond, claim: &Claim<'_>) -> Timestamp {
        state.in_flight += 1;
        claim.now
    }

    fn undo(&self, state: &mut LastSecond, _: &Claim<'_>, _: Timestamp) {
        state.in_flight = state.in_flight.saturating_sub(1);
    }

    fn observe(
        &self,
        state: &mut LastSecond,
        claim: &Claim<'_>,
        ticket: Timestamp,
        progress: Progress,
    ) -> Interest {
        self.undo(state, claim, ticket);
        if let Progress::Answered { latency, .. } = progress {
            let (start, slice) = (
                claim.now.floor(SLICE),
                &mut state.slices[(claim.now.0 / SLICE) as usize % SLICES],
            );
            if slice.start < start || slice.answered == 0 {
                *slice = Slice { start, answered: 0, latency: 0, fastest: latency };
            }
            slice.answered += 1;
            slice.latency = slice.latency.saturating_add(latency);
            slice.fastest = slice.fastest.min(latency);
        }
        Interest::Nothing
    }
}
