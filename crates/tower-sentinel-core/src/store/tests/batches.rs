//! The batches that a busy window sets aside.

use super::*;
use crate::store::batch::Batch;
use crate::store::batched::Batched;

#[test]
fn batches_give_the_verdicts_and_balances_of_a_plain_window() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let buckets = [1, 7, 50, 1000][random.usize(..4)];
        let (mut states, mut now, mut refused) = ([None, None], 0, 0);
        // Each round is a reload with another limit.
        for _ in 0..4 {
            let limits = Limits::new(window(random.u32(1001..3000), buckets));
            let [batched, plain] = &mut states;
            let both = [Batched::boxed(&limits, batched), Single::boxed(&limits, plain)];
            for _ in 0..3000 {
                now += [0, 20_000, 20_000, 900_000][random.usize(..4)] * random.u64(..3);
                let (cost, thread) = ([0, 1, 1, 1, 9][random.usize(..5)], random.u32(..40));
                let (claim, action) =
                    (Claim { thread, ..claim(Timestamp(now), cost) }, random.u32(..100));
                let [ours, expected] = both.each_ref().map(|limiter| match action {
                    0 => (None, limiter.balance(&claim)),
                    1 => (
                        retry(limiter.take(&claim).map(|it| limiter.undo(&claim, it.ticket))),
                        None,
                    ),
                    2..10 => (retry(limiter.check(&claim)), None),
                    _ => (retry(limiter.take(&claim)), None),
                });
                assert_eq!(ours, expected, "seed {seed}");
                refused += usize::from(ours.0.is_some());
            }
        }
        assert!((100..11_000).contains(&refused));
    }
}

#[test]
fn a_batch_pays_within_its_tokens_and_limit_and_reports_its_newest_call() {
    let batch = Batch::default();
    for start in [1000, 5000] {
        batch.fill(10, 99, Timestamp(start), 100);
        let spend =
            |now, cost| batch.spend(99, Timestamp(start + now), cost).map(|at| at.0 - start);
        assert_eq!([spend(40, 3), spend(20, 3), spend(50, 5)], [Some(40), Some(40), None]);
        let covers = |limit, cost| batch.covers(limit, Timestamp(start), cost);
        assert_eq!([covers(99, 4), covers(99, 5), covers(98, 1)], [true, false, false]);

        let used = batch.empty().unwrap();
        assert_eq!((used.size, used.spent, used.newest), (10, 6, Timestamp(start + 40)));
        assert!(batch.empty().is_none() && spend(40, 0).is_none());
    }
}
