//! `when`, `unless` and `fold_keys`.

use tower_sentinel_core::Reason;

use super::*;

fn applies<const N: usize>(fields: &str, calls: [Request; N]) -> [bool; N] {
    let rig = Rig::one(&format!("window = {{ rate = '0/s' }}\n{fields}"));
    calls.map(|call| rig.offer(&call).is_err())
}

#[test]
fn every_entry_must_fit() {
    let calls = || {
        let app = |origin, name| from(origin).with("x-app", name);
        [app("a", "old"), app("a", "7"), app("a", "new"), app("b", "old"), from("a")]
    };
    let entries = "{ 'header:X-App' = ['old', 7], origin = 'a' }";
    assert_eq!(applies(&format!("when = {entries}"), calls()), [true, true, false, false, false]);
    assert_eq!(applies(&format!("unless = {entries}"), calls()), [false, false, true, true, true]);
    assert_eq!(
        applies("when = { 'header:x-app' = '' }", calls()),
        [false, false, false, false, true]
    );
}

#[test]
fn a_caller_gains_nothing_by_sending_two_values() {
    for field in ["when", "unless"] {
        let twice = get("/").with("x-app", "old").with("x-app", "new");
        assert_eq!(applies(&format!("{field} = {{ 'header:x-app' = 'old' }}"), [twice]), [true]);
    }
}

#[test]
fn ranges_exempt_and_a_missing_address_is_an_error_where_it_matters() {
    let rule = "window = { rate = '9/s' }\nunless = { ip = ['0.0.0.0/24'], origin = 'a' }";
    let with = |origin: &str, call| Request { origin: Some(origin.into()), ..call };
    let rig = Rig::one(rule);
    assert_eq!([client(255), client(256)].map(|it| rig.admitted(&with("a", it), 20)), [20, 9]);
    assert_eq!(rig.at(1000).refusal(&from("a")).reason(), Reason::MissingAddress);
    assert_eq!(rig.admitted(&from("b"), 20), 9);
    let written =
        |way| Rig::one(&format!("{rule}\nmissing_key = '{way}'")).admitted(&from("a"), 20);
    assert_eq!(["share", "skip"].map(written), [9, 20]);
}

#[test]
fn folded_keys_share_a_budget_with_their_overrides_and_by_hand() {
    let rig = Rig::one(
        "key = 'origin'\nfold_keys = true\nwindow = { rate = '1/h' }\noverrides = { VIP = { rate = '2/h' } }",
    );
    let passes = |keys: &[&str]| keys.iter().map(|key| rig.admitted(&from(key), 1)).sum::<usize>();
    assert_eq!(passes(&["Ann", "ann", " ANN "]), 1);
    assert_eq!(passes(&["42", "042", "+42", "420", "0", "00"]), 3);
    assert_eq!(passes(&["Straße", "STRASSE", "STRAẞE", "ÉVA", "éva"]), 2);
    assert_eq!(passes(&["vip", "Vip", "VIP"]), 2);
    assert_eq!(read(&rig, "aNN").remaining, 0);
}
