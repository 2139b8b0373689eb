//! A program of its own, since it reads the peak memory of the whole process.
#![cfg(target_os = "linux")]

use tower_sentinel::Rules;

fn peak_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn six_large_loads_at_once_take_about_the_memory_of_one() {
    let text = format!("unknown = [{}]", "{a=1},".repeat(150_000));
    let load = || assert_eq!(Rules::from_toml(&text).unwrap_err().field(), Some("unknown"));
    load();
    let alone = peak_kibibytes();
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(load)));
    let together = peak_kibibytes();
    assert!(together < 2 * alone, "{together} KiB, and {alone} KiB for one");
}
