//! Counts that follow the calendar.

use std::time::Duration;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn quota(rate: &str, zone: &str) -> Rig {
    Rig::one(&format!(
        "quota = {{ rate = '{rate}', time_zone = '{zone}' }}\ncluster = false\nkey = 'origin'"
    ))
}

fn spend(rig: &Rig) -> usize {
    rig.admitted(&from("a"), 50)
}

#[test]
fn it_starts_again_at_the_calendars_boundary_and_no_sooner() {
    let cases = [
        ("month", "UTC", "2027-01-31T23:00:00Z", 60),
        ("month", "UTC", "2027-02-01T00:00:00Z", 28 * 24 * 60),
        ("month", "UTC", "2028-02-28T00:00:00Z", 48 * 60),
        ("day", "UTC", "2028-02-29T12:00:00Z", 12 * 60),
        ("month", "Europe/Berlin", "2027-12-31T22:30:00Z", 30),
        ("month", "europe/berlin", "2027-02-28T23:00:00Z", (31 * 24 - 1) * 60),
        // The days on which summer time begins and ends.
        ("day", "Europe/Berlin", "2027-03-27T23:00:00Z", 23 * 60),
        ("day", "Europe/Berlin", "2027-10-30T22:00:00Z", 25 * 60),
        ("hour", "Europe/Berlin", "2027-10-31T00:10:00Z", 50),
        // Here it begins at midnight.
        ("day", "America/Santiago", "2027-09-05T04:00:00Z", 23 * 60),
        ("hour", "Asia/Kathmandu", "2027-05-05T00:00:00Z", 15),
        ("week", "UTC", "2027-01-03T23:00:00Z", 60),
        ("week", "America/New_York", "2027-03-08T05:00:00Z", (7 * 24 - 1) * 60),
    ];
    for (unit, zone, date, minutes) in cases {
        let (rig, left) = (quota(&format!("10/{unit}"), zone), ms(minutes * 60_000));
        assert_eq!(spend(rig.on(date)), 10);
        assert_eq!(rig.refusal(&from("a")).retry_after(), Some(left), "{unit} {zone} {date}");
        assert_eq!(read(&rig, "a").reset, left);
        assert_eq!([spend(rig.after(left - ms(1))), spend(rig.after(ms(1)))], [0, 10]);
    }
}

#[test]
fn a_wall_clock_that_steps_back_frees_nothing() {
    let rig = quota("10/month", "UTC");
    let dates = ["01-31T23:59", "02-01T00:01", "01-31T23:58", "02-01T00:02", "03-01T00:00"];
    let spent = dates.map(|date| spend(rig.after(ms(1000)).on(&format!("2027-{date}:00Z"))));
    assert_eq!(spent, [10, 10, 0, 0, 10]);
}

#[test]
fn a_wrong_date_that_is_put_right_locks_nobody_out_until_then() {
    let rig = quota("10/day", "UTC");
    let dates = ["2099-01-01", "2027-01-01", "2027-01-02"];
    assert_eq!(dates.map(|date| spend(rig.on(&format!("{date}T12:00:00Z")))), [10, 0, 10]);
}

#[test]
fn later_months_pay_a_debt_whether_or_not_the_key_calls() {
    let rig = quota("10/month", "UTC");
    change(rig.on("2027-01-15T00:00:00Z"), "a", BudgetChange::Charge(43));
    assert_eq!(rig.refusal(&from("a")).retry_after(), Some(HOUR * 24 * (17 + 28 + 31 + 30)));
    assert_eq!(
        ["04-30", "05-01"].map(|day| spend(rig.on(&format!("2027-{day}T00:00:00Z")))),
        [0, 7]
    );
}

#[test]
fn a_reload_keeps_the_count_and_old_keys_go() {
    let rig = quota("10/day", "UTC");
    spend(rig.on("2027-01-15T12:00:00Z"));
    let monthly = "quota = { rate = '25/month' }\ncluster = false\nkey = 'origin'";
    rig.engine.replace(rules(&on_all(monthly)));
    assert_eq!((spend(rig.after(HOUR * 24)), rig.after(HOUR).rule().keys), (15, 1));
    assert_eq!(rig.after(HOUR * 24 * 16).rule().keys, 0);
}
