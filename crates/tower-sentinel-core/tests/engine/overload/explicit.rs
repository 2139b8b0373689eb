//! Sentinel's system rules.

use tower_sentinel_core::Reason;

use crate::support::*;

#[test]
fn a_cpu_limit_under_double_load_settles_without_flapping() {
    let rig = Rig::new("[overload]\nmax_cpu = 0.8\nnever_shed = ['/poll']");
    // 250 requests a reading are offered, and 125 would fill the quota.
    let quarters: Vec<usize> = (0..240)
        .map(|_| rig.after(ms(250)).burst(250))
        .inspect(|passed| {
            rig.engine.pressure().report_host(Some((*passed as f64 / 125.0).min(1.0)), None)
        })
        .collect();
    assert!(quarters[20..].iter().all(|passed| (95..=105).contains(passed)), "{quarters:?}");
    assert_eq!(rig.admitted(&get("/poll"), 100), 100);
}

#[test]
fn system_limits_cover_all_inbound_traffic_together() {
    let rig = Rig::new("[overload]\nmax_rate = '5/s'\nmax_in_flight = 2");
    let held = [rig.enter(&get("/a")), rig.enter(&get("/b"))];
    let refusal = rig.refusal(&get("/c"));
    assert_eq!(
        (refusal.rule(), refusal.reason(), refusal.status()),
        ("overload: max_in_flight", Reason::Overload, 503)
    );
    assert_eq!(rig.admitted(&tower_sentinel_core::Target::named("db"), 9), 9);
    drop(held);
    assert_eq!(rig.burst(9), 3);

    let rig = Rig::new("[overload]\nmax_latency = '100ms'");
    for (latency, then_passes) in [(100, 1), (102, 0)] {
        let mut entry = rig.enter(&get("/"));
        rig.after(ms(latency));
        entry.answered(false);
        assert_eq!(rig.burst(1), then_passes);
    }
    assert_eq!(rig.after(ms(1000)).burst(1), 1);

    let rig = Rig::new("[overload]\nmax_load = 4.0");
    let _held = [rig.enter(&get("/")), rig.enter(&get("/"))];
    for (load, passes) in [(4.0, 1), (4.1, 0)] {
        rig.engine.pressure().report_host(None, Some(load));
        assert_eq!(rig.burst(1), passes);
    }
}
