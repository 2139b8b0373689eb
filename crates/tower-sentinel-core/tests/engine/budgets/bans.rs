//! Keys that stay refused.

use std::sync::{Arc, Mutex};

use tower_sentinel_core::{Decision, Event, Reason};

use super::*;

const LOGIN: &str = "key = 'origin'\nwindow = { rate = '5/min' }\ncount_if = [401]\nreset_if = ['success']\nban = '15min'";

fn at_once(rig: &Rig, calls: usize) -> Vec<Entry> {
    let enter =
        |_| if let Decision::Pass(it) = rig.engine.decide(&from("ann")) { Some(it) } else { None };
    (0..calls).filter_map(enter).collect()
}

#[test]
fn fifty_parallel_right_passwords_ban_nobody() {
    let rig = Rig::one(LOGIN);
    at_once(&rig, 50).into_iter().for_each(|entry| answer(entry, 200));
    assert_eq!((at_once(&rig, 50).len(), rig.rule().bans), (5, 0));
}

#[test]
fn no_race_between_right_passwords_bans_anybody() {
    let rig = Rig::one(&LOGIN.replace("reset_if = ['success']", ""));
    let log_in = |_| at_once(&rig, 3).into_iter().map(|entry| answer(entry, 200)).count();
    on_threads(4, || (0..3000).map(log_in).sum());
    assert!(rig.rule().refused > 0 && rig.rule().bans == 0, "{:?}", rig.rule());
}

#[test]
fn a_ban_begins_once_is_not_prolonged_and_outlasts_a_reload() {
    let (rig, heard) = (Rig::one(LOGIN), Arc::new(Mutex::new(Vec::new())));
    let all = Arc::clone(&heard);
    rig.engine.subscribe(move |event, _| {
        if let Event::Banned { key, time, .. } = event {
            all.lock().unwrap().push((key.to_string(), *time));
        }
    });
    let guesses = at_once(&rig, 50);
    assert_eq!((guesses.len(), rig.rule().bans), (5, 0));
    guesses.into_iter().for_each(|entry| answer(entry, 401));

    for (at, left) in [(1000, 900_000), (2000, 899_000), (900_999, 1)] {
        let refusal = rig.at(at).refusal(&from("ann"));
        assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::Banned, Some(ms(left))));
        assert_eq!(refusal.balance().map(|it| (it.remaining, it.reset)), Some((0, ms(left))));
        assert_eq!((&*rig.rule().banned[0].key, rig.rule().banned[0].time_left), ("ann", ms(left)));
        rig.engine.replace(rules(&on_all(&LOGIN.replace("window", "bucket"))));
    }
    drop(rig.enter(&from("bob")));
    drop(rig.at(901_000).enter(&from("ann")));
    assert_eq!(*heard.lock().unwrap(), [("ann".to_owned(), ms(900_000))]);
    assert!(rig.rule().banned.is_empty());
}

#[test]
fn a_short_ban_tells_of_the_longer_wait_for_the_budget() {
    let rig = Rig::one("key = 'origin'\nwindow = { rate = '1/h' }\nban = '1min'");
    drop(rig.enter(&from("a")));
    assert_eq!(
        [0, 1000].map(|at| rig.at(at).refusal(&from("a")).retry_after().unwrap().as_secs()),
        [3600, 3599]
    );
    // A try that comes too soon starts no other ban.
    assert_eq!(rig.at(3_599_000).refusal(&from("a")).retry_after(), Some(ms(1000)));
    drop(rig.at(3_600_000).enter(&from("a")));
}

#[test]
fn a_flood_washes_out_no_ban_and_its_own_stay_within_max_keys() {
    let rig = Rig::one("key = 'ip'\nwindow = { rate = '1/min' }\nban = '1h'\nmax_keys = 100");
    assert_eq!(rig.admitted(&client(0), 2), 1);
    (1..5000).for_each(|number| _ = rig.admitted(&client(number), 3));
    assert_eq!(
        (rig.at(120_000).refusal(&client(0)).reason(), rig.rule().bans),
        (Reason::Banned, 100)
    );

    // The places come free when the bans end.
    (0..20).for_each(|step| _ = rig.at(3_700_000 + 100 * step).engine.stats());
    assert_eq!((rig.admitted(&client(7), 2), rig.rule().bans), (1, 101));
}

#[test]
fn a_shadow_says_whom_it_would_ban() {
    let rig = Rig::one("key = 'origin'\nwindow = { rate = '1/min' }\nban = '1h'\nshadow = true");
    assert_eq!(rig.admitted(&from("a"), 2) + rig.at(120_000).admitted(&from("a"), 1), 3);
    assert_eq!((rig.rule().bans, rig.rule().shadow_refused), (1, 2));
}
