use fastrand::Rng;

use tower_sentinel_core::rule::Regex;

/// Parts of expressions. The last few match bytes, and so rule out a smaller alphabet.
#[rustfmt::skip]
const ATOMS: &[&str] = &[
    "a", "k", "/", "é", "ß", "中", ".", "(?-s:.)", "[^/]", "[^é]", "[à-ü]", "[a-zé-中]", r"\w",
    r"\W", r"\d", r"\D", r"\s", r"[\w-]", r"[\w--\d]", r"\p{Greek}", r"\p{Lu}", r"\PL", "(?i:k)",
    "(?i:é)", "(?i:σ)", "(?i:[r-t])", r"\b", r"\B", r"\b{start}", r"\b{end-half}", r"(?-u:\b)",
    r"(?-u:\B)", r"(?-u:\w)", "^", "(?m:$)", r"\x{80}", r"[\x{80}-\x{D7FF}]",
    r"[\x{E000}-\x{10FFFF}]", r"[a&&b]", r"(?-u:\xC3\xA9)", r"(?-u:.)", r"(?-u:\xC3)",
];
const LETTERS: &str = "aakK/-_1 \n\u{7f}\u{80}ªéÉèüßſ\u{212a}σςΣ٣中文\u{a0}\u{301}€😀\u{d7ff}\u{e000}\u{fffd}\u{10ffff}";

fn expression(rng: &mut Rng, depth: u8) -> String {
    if depth == 0 {
        return ATOMS[rng.usize(..ATOMS.len())].to_owned();
    }
    let (one, other) = (expression(rng, depth - 1), expression(rng, depth - 1));
    match rng.u8(..7) {
        0 | 1 => format!("{one}{other}"),
        2 => format!("{one}|{other}"),
        3 => format!("({one}|{other})+"),
        4 => format!("(?:{one})*{other}"),
        5 => format!("(?:{one}){{1,2}}(?:{other})?"),
        _ => one,
    }
}

fn text(rng: &mut Rng, letters: &[char]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..rng.usize(..4) {
        let letter = if rng.u8(..8) == 0 {
            rng.char(..'\u{3000}')
        } else {
            letters[rng.usize(..letters.len())]
        };
        bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes());
    }
    if rng.u8(..16) == 0 {
        // Often this leaves half a character.
        bytes.pop();
    }
    bytes
}

fn plain(source: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(&format!("(?s)^(?:{source})$")).unwrap()
}

fn error(source: &str) -> String {
    Regex::new(source).unwrap_err().to_string()
}

#[test]
fn it_matches_exactly_what_the_regex_crate_does() {
    let (mut rng, letters) = (Rng::with_seed(11), Vec::from_iter(LETTERS.chars()));
    let mut translated_matches = 0;
    for _ in 0..500 {
        let source = expression(&mut rng, 2);
        let (ours, theirs) = (Regex::new(&source).unwrap(), plain(&source));
        for _ in 0..300 {
            let text = text(&mut rng, &letters);
            let expected = theirs.is_match(&text);
            assert_eq!(ours.is_match(&text), expected, "{source} on {}", text.escape_ascii());
            translated_matches +=
                u32::from(expected && !source.contains("(?-u") && !text.is_ascii());
        }
    }
    assert!(translated_matches > 2000, "{translated_matches}");
}

#[test]
fn every_character_is_in_the_right_group() {
    let source = r"[\w--\p{Greek}]|\s|€";
    let (ours, theirs) = (Regex::new(source).unwrap(), plain(source));
    for letter in '\0'..=char::MAX {
        let text = letter.to_string();
        assert_eq!(ours.is_match(text.as_bytes()), theirs.is_match(text.as_bytes()), "{letter:?}");
    }
}

#[test]
fn an_expression_that_tells_thousands_of_characters_apart_still_works() {
    let name: String = ('一'..).take(2000).collect();
    let regex = Regex::new(&format!(r"{name}\w")).unwrap();
    assert!(regex.is_match(format!("{name}é").as_bytes()));
    assert!(!regex.is_match(format!("{name}€").as_bytes()));
}

#[test]
fn the_deepest_nesting_that_parses_also_compiles() {
    let nested = |depth| format!("{}é{}", "(".repeat(depth), ")+".repeat(depth));
    assert!(Regex::new(&nested(125)).unwrap().is_match("éé".as_bytes()));
    assert!(error(&nested(126)).contains("not valid"));
}

#[test]
fn one_that_is_too_large_is_told_from_one_that_is_not_valid() {
    let too_large = [
        r"\w{1000}{1000}".to_owned(),
        "a".repeat(300_000),
        r"\w".repeat(100_000),
        format!("(?i){}", r"[\x00-\x{10FFFF}]".repeat(1000)),
        format!("(?i:{})", r"\p{Any}".repeat(1000)),
        format!("(?i){}", "[a[^b]]".repeat(1000)),
    ];
    for source in too_large {
        assert!(error(&source).contains("is too large"), "{}", error(&source));
    }
    assert_eq!(error("a)|(b"), "the regular expression is not valid: unopened group");
    assert!(error(r"\p{Nothing}").contains("not valid"));
}
