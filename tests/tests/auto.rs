//! What a layer does to its process. Each case runs in a process of its own, with its own
//! environment, folder and threads.

use std::process::Command;

fn describe(folder: &std::path::Path, variable: Option<&str>) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_auto"));
    let output = command
        .current_dir(folder)
        .env("SENTINEL_RULES", variable.unwrap_or_default())
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn auto_follows_the_variable_then_the_folder_and_its_threads_end_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    assert_eq!(describe(folder.path(), None), "[] with 0 threads\n");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);

    write("sentinel.toml", "rule = [{ name = 'here', resource = '*', window = { rate = '1/s' } }]");
    write("other.toml", "overload = { adaptive = true }");
    assert_eq!(describe(folder.path(), None), "[\"here\"] with 1 threads\n");
    assert_eq!(
        describe(folder.path(), Some("other.toml:sentinel.toml")),
        "[\"here\"] with 2 threads\n"
    );
    assert!(describe(folder.path(), Some("gone.toml")).contains("gone.toml: No such file"));
}
