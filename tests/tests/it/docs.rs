//! The docs' rule files load, their links lead somewhere, and their Rust is compiled.

use std::path::{Path, PathBuf};

use tower_sentinel::Loader;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap())
        .map(|file| file.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn every_toml_snippet_is_a_valid_rule_file() {
    let mut checked = 0;
    for (path, text) in pages() {
        for snippet in text
            .split("```toml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .filter(|snippet| !snippet.starts_with("[dependencies]"))
        {
            assert_eq!(Loader::offline().toml(snippet).err(), None, "{}", path.display());
            checked += 1;
        }
    }
    assert!(checked >= 10);
}

#[test]
fn every_link_leads_somewhere_and_every_page_with_rust_is_a_doc_test() {
    for (path, text) in pages() {
        for target in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap())
            .filter(|target| !target.starts_with("http"))
        {
            assert!(path.with_file_name(target).exists(), "{}: {target}", path.display());
        }
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(
            !text.contains("```rust") || include_str!("../../src/snippets.rs").contains(name),
            "{name}"
        );
    }
}
