//! The paths that a service might take a request's path for.
//!
//! A file server resolves `//`, `.`, `..` and `%2F`, and a layer may trim a slash or a prefix. A
//! rule applies if any spelling fits it, so that none of them is a way around it.

use crate::rule::decode;

/// One path, in every spelling that counts.
#[derive(Debug)]
pub struct Spellings<'a> {
    pub(crate) sent: &'a str,
    /// Without repeats, the plainest last. The usual path has none.
    pub(super) others: Vec<String>,
    /// Whether the first of the others is the sent path, normalised.
    pub(super) is_respelt: bool,
}

impl<'a> Spellings<'a> {
    /// A route whose `template` ends in a slash is not the one without it.
    #[inline]
    pub fn new(sent: &'a str, routed: Option<String>, template: Option<&str>) -> Self {
        let mut spellings = Self { sent, others: Vec::new(), is_respelt: false };
        if routed.is_some() || may_be_unusual(sent) {
            spellings.respell(routed, template.is_none_or(|template| !template.ends_with('/')));
        }
        spellings
    }

    fn respell(&mut self, routed: Option<String>, trims: bool) {
        let mut normal = vec![normalised(self.sent)];
        self.is_respelt = normal[0] != self.sent;
        normal.extend(routed.as_deref().map(normalised));
        let trimmed = normal.iter().filter_map(|path| path.strip_suffix('/'));
        let trimmed = trimmed.filter(|path| trims && !path.is_empty()).map(str::to_owned);
        let trimmed: Vec<String> = trimmed.collect();
        normal.splice(1..1, routed);
        for path in normal.into_iter().chain(trimmed) {
            if path != self.sent && !self.others.contains(&path) {
                self.others.push(path);
            }
        }
    }

    pub(crate) fn are_one(&self) -> bool {
        self.others.is_empty()
    }

    /// The plainest that fits, or else the one that was sent.
    pub(crate) fn plainest(&self, fits: impl Fn(&str) -> bool) -> &str {
        self.others.iter().rfind(|path| fits(path)).map_or(self.sent, String::as_str)
    }

    /// The plainest first.
    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.others.iter().rev().map(String::as_str).chain([self.sent])
    }
}

/// True for every path that has another spelling, and for a few that do not.
#[inline]
fn may_be_unusual(path: &str) -> bool {
    let bytes = path.as_bytes();
    // With no early exit, the compiler does many bytes at once.
    let pairs = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    pairs.fold(bytes.len() > 1 && bytes.ends_with(b"/"), |is_unusual, (&first, &second)| {
        is_unusual
            | (second == b'%')
            | (second == b'\\')
            | ((first == b'/') & ((second == b'/') | (second == b'.')))
    })
}

/// With every kind of slash read as one, and with no empty, `.` or `..` segment. It keeps a last
/// slash, and stays encoded, so that nothing is decoded twice.
fn normalised(path: &str) -> String {
    if !path.starts_with('/') {
        return path.to_owned();
    }
    let slashed = ["%2F", "%2f", "%5C", "%5c", "\\"]
        .iter()
        .fold(path.to_owned(), |path, slash| path.replace(slash, "/"));
    let (mut normal, mut is_folder) = (String::with_capacity(path.len()), true);
    for segment in slashed.split('/') {
        is_folder = true;
        match &*decode(segment) {
            b"" | b"." => {}
            b".." => normal.truncate(normal.rfind('/').unwrap_or(0)),
            _ => {
                normal.extend(["/", segment]);
                is_folder = false;
            }
        }
    }
    normal + if is_folder { "/" } else { "" }
}

#[cfg(all(test, not(sentinel_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_looks_usual_has_no_other_spelling() {
        let mut random = fastrand::Rng::with_seed(7);
        let parts = ["/", "/", "/a", "/b", "c", ".", "..", "%2F", "%2e", "\\", "%61"];
        let mut usual = 0;
        for _ in 0..20_000 {
            let rest = (0..random.usize(..6)).map(|_| parts[random.usize(..parts.len())]);
            let path: String = ["/"].into_iter().chain(rest).collect();
            let mut general = Spellings { sent: &path, others: Vec::new(), is_respelt: false };
            general.respell(None, true);
            assert_eq!(Spellings::new(&path, None, None).others, general.others, "{path}");
            usual += usize::from(!may_be_unusual(&path));
        }
        assert!((1000..19_000).contains(&usual));
    }
}
