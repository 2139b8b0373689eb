//! One node's share of a cluster's limit.

use super::*;
use crate::store::cluster::Divisible;
use crate::time::SECOND;

#[test]
fn a_window_scales_its_limit_and_stretches_its_period_to_hold_a_call() {
    let shape = |window: SlidingWindow| (window.limit, window.period);
    assert_eq!(shape(window(90, 10).scale(2, 3, 1)), (60, SECOND));
    assert_eq!(shape(window(10, 10).scale(1, 5, 6)), (6, 3 * SECOND));
    assert_eq!(shape(window(10, 10).scale(1, 5, 99)), (10, 5 * SECOND));
    assert_eq!(shape(window(0, 10).scale(1, 5, 1)), (0, SECOND));
}

#[test]
fn a_bucket_scales_its_rate_and_burst_and_still_holds_a_call() {
    assert_eq!(bucket(80, 200).scale(3, 4, 1).burst, 150.0);
    assert_eq!(bucket(80, 200).scale(2, 4, 1), bucket(40, 100));
    assert_eq!(bucket(80, 8).scale(1, 4, 5), bucket(20, 5));
    assert_eq!(bucket(80, 8).scale(1, 4, 99), bucket(20, 8));
}

#[test]
fn a_queue_scales_its_gap() {
    assert_eq!(queue("rate = '100/s'").scale(2, 3, 1).gap, 15e6);
}
