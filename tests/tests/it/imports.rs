//! Imports run one way: no module needs a sibling that needs it back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The text of a module and all below it, each piece with how deep it lies.
fn sources(path: &Path, depth: usize) -> Vec<(usize, String)> {
    if path.is_dir() {
        let below = |file: std::path::PathBuf| {
            sources(&file, depth + usize::from(!file.ends_with("mod.rs")))
        };
        return path.read_dir().unwrap().flat_map(|file| below(file.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    vec![(depth, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect())]
}

fn assert_no_cycle(folder: &Path, module: &str) {
    let children = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let children: BTreeMap<_, _> = children
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path))
        .collect();
    let needs = |path: &Path| {
        let names = |name: &&String| {
            sources(path, 1).iter().any(|(depth, text)| {
                [
                    format!("{module}::{name}::"),
                    format!("{module}::{name};"),
                    format!(" {}{name}::", "super::".repeat(*depth)),
                ]
                .iter()
                .any(|import| text.contains(import))
            })
        };
        children
            .keys()
            .filter(names)
            .filter(|name| children[*name] != path)
            .collect::<BTreeSet<_>>()
    };
    let mut left: BTreeMap<_, _> =
        children.iter().map(|(name, path)| (name, needs(path))).collect();
    while let Some(leaf) =
        left.iter().find(|(_, needs)| needs.iter().all(|it| !left.contains_key(it))).map(|it| *it.0)
    {
        left.remove(leaf);
    }
    assert!(left.is_empty(), "{}: {left:?}", folder.display());
    children
        .iter()
        .filter(|(_, path)| path.is_dir())
        .for_each(|(name, path)| assert_no_cycle(path, &format!("{module}::{name}")));
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    for member in Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").read_dir().unwrap() {
        assert_no_cycle(&member.unwrap().path().join("src"), "crate");
    }
}
