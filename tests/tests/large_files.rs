//! The memory that loading takes, for the largest real files and for texts made to waste it.
//! A program of its own, since it counts the allocations of every thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

use peak_alloc::PeakAlloc;
use tower_sentinel::internal::Validated;
use tower_sentinel::{Loader, Rules, RulesError};

const LARGEST: usize = 16 << 20;

#[global_allocator]
static MEMORY: PeakAlloc = PeakAlloc;

/// Each test holds this throughout, so that it counts only its own memory.
fn alone() -> MutexGuard<'static, ()> {
    static RUNNING: Mutex<()> = Mutex::new(());
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// As many of `item` as fit in the largest file.
fn filled(start: &str, item: &str, end: &str) -> String {
    format!("{start}{}{end}", item.repeat((LARGEST - start.len() - end.len()) / item.len()))
}

fn assert_refused(load: impl FnOnce() -> Result<Rules, RulesError>, why: &str, mebibytes: usize) {
    let before = MEMORY.current_usage();
    MEMORY.reset_peak_usage();
    let error = load().map(drop).unwrap_err();
    let peak = MEMORY.peak_usage().saturating_sub(before);
    assert!(error.message().contains(why), "{why}: {error}");
    assert!(peak < mebibytes << 20, "{why}: {peak} bytes");
}

#[test]
fn toml_that_no_rules_need_is_refused_before_it_is_parsed() {
    let _alone = alone();
    let cases = [
        (filled("a = [", "{a=1},", "]"), "more tables and lists"),
        (filled("a = [", "[[1]],", "]"), "more tables and lists"),
        (filled("", "[[a]]\n", ""), "more tables and lists"),
        (list(300_000, |at| format!("k{at}.a.a.a.a = 1\n")), "more tables and lists"),
        (filled("a = [", "1,", "]"), "more values"),
        (filled("rule = []", "\n", ""), "more words, signs and spaces"),
        (format!("{}a = 1", "a . 'b' . ".repeat(5)), "key of more than 10 parts"),
    ];
    for (text, why) in cases {
        // One copy of the text, and nothing else.
        assert_refused(|| Rules::from_toml(&text), why, 17);
    }
}

#[test]
fn signs_in_strings_and_comments_do_not_count() {
    let _alone = alone();
    let signs = "{[.".repeat(400_000);
    let text =
        format!("# {signs}\n[[rule]]\nresource = '*'\nmessage = '{signs}'\nwindow.rate = '1/s'");
    assert_eq!(Rules::from_toml(&text).unwrap().set().rules.len(), 1);
}

#[test]
fn too_many_inline_rules_are_refused_before_they_are_built() {
    let _alone = alone();
    let text = format!("rule = [{}]", "{resource='a'},".repeat(100_001));
    assert_refused(|| Rules::from_toml(&text), "has more rules", 120);
}

#[test]
fn an_access_list_is_not_copied_for_each_override() {
    let _alone = alone();
    let text = format!(
        "[[rule]]\nresource = '*'\naccess.deny = [{}]\n[rule.overrides]\n{}",
        "'a',".repeat(2000),
        list(2000, |at| format!("k{at} = {{}}\n"))
    );
    assert_refused(|| Rules::from_toml(&text), "no limits to override", 10);
}

#[test]
fn json_that_no_rules_need_is_refused_part_way() {
    let _alone = alone();
    let others = list(2000, |at| {
        format!(
            "{{resource: 'a', count: 1, limitApp: '{at:0200}'}}, {{resource: 'a', count: 1, limitApp: 'other'}},"
        )
    });
    let api =
        format!("{{apiName: 'a', predicateItems: [{{pattern: '/{}'}}]}},", "a".repeat(100_000));
    let cases = [
        (filled("[", "{a:1},", "]"), "more tables and lists", 300),
        (filled("[", "1,", "]"), "more values", 250),
        (
            filled("[{resource: 'a', strategy: 0, limitApp: '", "a,", "'}]"),
            "origins and API paths",
            50,
        ),
        (format!("[{others}]"), "origins and API paths", 20),
        (
            format!("[{api}{}]", "{resource: 'a', count: 1},".repeat(1000)),
            "origins and API paths",
            20,
        ),
    ];
    for (text, why, mebibytes) in cases {
        assert_refused(|| Loader::new().sentinel_json(&text), why, mebibytes);
    }
}

#[test]
fn notes_stop_before_they_fill_the_memory() {
    let _alone = alone();
    // Each note repeats the name, with every character escaped.
    let (name, strays) = ("\u{10fffd}".repeat(100), list(98, |at| format!("x{at}: 1,")));
    let text =
        format!("[{}]", list(1000, |_| format!("{{resource: '{name}', count: 1, {strays}}},")));
    let rules = Loader::new().sentinel_json(&text).unwrap();
    assert!(rules.notes().iter().map(String::len).sum::<usize>() < 65 << 20);
    assert!(rules.notes().iter().any(|note| note == "has more notes, which are left out"));
}

#[test]
fn the_largest_real_files_load() {
    let _alone = alone();
    let address = |at: usize| std::net::Ipv4Addr::from(at as u32 + (10 << 24));
    let rules = list(100_000, |at| {
        format!(
            "[[rule]]\nresource = '/a/{at}/{{id}}'\nkey = ['route', 'ip']\norigin = {{ except = ['vip'] }}\nbucket = {{ rate = '100/s', burst = 20, warm_up = {{ over = '9s' }} }}\n"
        )
    });
    let denied = list(1_070_000, |at| format!("'{}',", address(at)));
    let overrides = list(540_000, |at| format!("'{}' = {{ limit = 1 }}\n", address(at)));
    let texts = [
        (rules, 100_000),
        (format!("[[rule]]\nresource = '*'\naccess.deny = [{denied}]"), 1),
        (
            format!(
                "[[rule]]\nresource = '*'\nkey = 'ip'\nconcurrency.limit = 1\n[rule.overrides]\n{overrides}"
            ),
            1,
        ),
    ];
    for (text, count) in texts {
        assert!(text.len() > LARGEST / 10 * 9, "{}", text.len());
        assert_eq!(Rules::from_toml(&text).unwrap().set().rules.len(), count);
    }
}
