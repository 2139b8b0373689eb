use proptest::prelude::*;
use tower_sentinel_core::Target;
use tower_sentinel_core::rule::{Method, PathPattern};

use crate::support::*;

fn blocks(resource: &str, call: &impl tower_sentinel_core::Call) -> bool {
    Rig::new(&format!("[[rule]]\nresource = {resource}\nwindow = {{ rate = '0/s' }}"))
        .offer(call)
        .is_err()
}

fn with(method: &str, path: &str) -> Request {
    Request { method: Method::new(method), ..get(path) }
}

#[test]
fn patterns_match_whole_paths_as_sent_or_normalised() {
    let cases = [
        ("'/users/{id}'", "/users/me", true),
        ("'/users/{id}'", "/users/", false),
        ("'/users/{id}'", "/users/1/posts", false),
        ("'/users/42'", "/%75sers/4%32", true),
        ("'/a/b'", "/a%2Fb", true),
        ("'/a/b'", "/a%252Fb", false),
        ("'/a/b'", "//a/./c/%2e%2E/b/", true),
        ("'/a/b'", "/../a\\b", true),
        ("'/a/*'", "/a/../b", true),
        ("'/a/'", "/a", false),
        ("{ regex = '/a/b' }", "/a//b/.", true),
        ("'/a%2Fb'", "/a/b", false),
        ("'/café'", "/caf%C3%A9", true),
        ("'/pay/*'", "/pay/a/b", true),
        ("'/pay/{*rest}'", "/pay/", true),
        ("'/pay/*'", "/pay", false),
        ("'/*'", "/", true),
        ("{ regex = '/v[0-9]+/feed' }", "/%7612/feed", true),
        ("{ regex = '/v[0-9]+/feed' }", "/v1/feed/x", false),
        ("{ regex = '/a|/b' }", "/ab", false),
        ("{ regex = '/a.*' }", "/a%0A", true),
        ("{ regex = '/a/.*' }", "/a/x%FF", true),
        ("{ regex = '/u/[^/]+/feed' }", "/u/a%2Fb/feed", true),
        ("{ regex = '/u/a/b' }", "/u/a%2Fb", true),
        ("'db.query'", "/db.query", false),
    ];
    for (resource, path, expected) in cases {
        assert_eq!(blocks(resource, &get(path)), expected, "{resource} {path}");
    }
}

#[test]
fn head_counts_as_get() {
    assert!(blocks("'GET /a'", &with("HEAD", "/a")) && blocks("'/a'", &with("BREW", "/a")));
    assert!(!blocks("'post /a'", &get("/a")) && blocks("'post /a'", &with("POST", "/a")));
}

#[test]
fn hand_made_entries_match_by_name_alone() {
    let entry = Target::named("db.query");
    assert!(blocks("'db.query'", &entry) && blocks("{ regex = 'db[.].*' }", &entry));
    assert!(!blocks("'*'", &entry) && !blocks("'/*'", &entry));
}

#[test]
fn exclusions_match_undecoded_and_inclusions_decoded() {
    let rig = Rig::new(
        &(on_all("window = { rate = '0/s' }")
            + "[http]\ninclude = ['/api/*']\nexclude = ['/api/health']"),
    );
    let paths = ["/api/health", "/api/%68ealth", "/%61pi/x", "/other", "/api/health"];
    assert_eq!(paths.map(|path| rig.offer(&get(path)).is_ok()), [true, false, false, true, true]);
    assert_eq!(rig.only_resource().total.passed, 0);
}

#[test]
fn a_route_that_ends_in_a_slash_is_not_the_one_without() {
    assert!(!blocks("'/a'", &Request { template: Some("/a/"), ..get("/a/") }));
}

#[test]
fn a_path_is_spared_only_if_it_fits_both_as_sent_and_normalised() {
    let refuse_all = on_all("window = { rate = '0/s' }");
    let paths =
        ["/free/a", "/free/a//b/", "/free/", "/free/../x", "/free/%2e%2e%2Fx", "/x/../free/a"];
    for text in [
        refuse_all + "[http]\nexclude = ['/free/*']",
        "overload = { max_rate = '0/s', never_shed = ['/free/*'] }".to_owned(),
    ] {
        let rig = Rig::new(&text);
        assert_eq!(paths.map(|path| rig.admitted(&get(path), 1)), [1, 1, 1, 0, 0, 0], "{text}");
    }
}

#[test]
fn a_name_is_the_routers_template_or_the_most_specific_pattern() {
    let rig = Rig::new(
        "http = { routes = ['/users/{id}'] }\nrule = [{ resource = '/users/me', window = { rate = '9/s' } }, { resource = '/users/*', window = { rate = '9/s' } }]",
    );
    let calls = [
        get("/users/1"),
        get("/users/me"),
        get("/users/1/x"),
        with("BREW", "/users/1"),
        get("/nowhere"),
        Request { template: Some("/{a}/{b}"), ..with("PUT", "/users/me") },
    ];
    calls.iter().for_each(|call| drop(rig.enter(call)));
    let names: Vec<_> = rig
        .engine
        .stats()
        .resources
        .iter()
        .map(|resource| (resource.name.to_string(), resource.total.passed))
        .collect();
    let expected = [
        ("(other)", 2),
        ("GET /users/*", 1),
        ("GET /users/me", 1),
        ("GET /users/{id}", 1),
        ("PUT /{a}/{b}", 1),
    ];
    assert_eq!(names, expected.map(|(name, passed)| (name.to_owned(), passed)));
}

#[test]
fn rules_keep_working_after_any_number_of_unknown_paths_and_names() {
    let rig = Rig::new(
        "stats = { max_resources = 50 }\nrule = [{ resource = '/pay', window = { rate = '1/s' } }, { resource = 'late', window = { rate = '1/s' } }]",
    );
    (0..100_000).for_each(|number| drop(rig.enter(&get(&format!("/unknown/{number}")))));
    assert_eq!(rig.engine.stats().resources.len(), 1);
    (0..3000).for_each(|number| drop(rig.enter(&Target::named(&number.to_string()))));
    assert_eq!(
        (
            rig.admitted(&get("/pay"), 5),
            rig.admitted(&Target::named("late"), 5),
            rig.engine.stats().resources.len()
        ),
        (1, 1, 53)
    );
    assert!(["GET /pay", "late"].iter().all(|name| rig.engine.stats().resource(name).is_some()));
}

#[test]
fn unusual_methods_crowd_out_no_route() {
    let rig = Rig::new("stats = { max_resources = 2 }");
    for method in ["LOCK", "COPY", "MOVE", "MKCOL", "GET", "DELETE"] {
        rig.enter(&Request { template: Some("/a"), ..with(method, "/a") });
    }
    let names: Vec<_> = rig.engine.stats().resources.iter().map(|it| it.name.to_string()).collect();
    assert_eq!(names, ["(other)", "COPY /a", "DELETE /a", "GET /a", "LOCK /a"]);
}

fn path_of(
    segments: &[&'static str],
    last: &[&'static str],
) -> impl Strategy<Value = String> + use<> {
    let (start, end) = (
        prop::collection::vec(prop::sample::select(segments.to_vec()), 0..3),
        prop::sample::select([segments, last].concat()),
    );
    (start, end).prop_map(|(start, end)| {
        start.iter().chain([&end]).map(|segment| format!("/{segment}")).collect()
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_index_and_its_caches_agree_with_trying_each_pattern(
        patterns in prop::collection::vec(path_of(&["a", "b", "ab", "c", "d", "e", "f", "", "{x}", "{x}"], &["*"]), 1..24),
        paths in prop::collection::vec((path_of(&["a", "b", "ab", "", "%61", "z"], &[]), any::<bool>()), 1..40),
    ) {
        let rule = |(number, pattern)| format!("[[rule]]\nname = '{number}'\nresource = '{pattern}'\nshadow = true\nwindow = {{ rate = '0/s' }}\n");
        let rig = Rig::new(&patterns.iter().enumerate().map(rule).collect::<String>());
        let fits = |pattern: &str, path: &str| pattern.parse::<PathPattern>().unwrap().matches(Method::GET, path);
        for (path, is_routed) in &paths {
            let template = ["/a/{id}", "/{id}/b", "/{id}", "/{*rest}"].into_iter().find(|template| *is_routed && fits(template, path));
            rig.enter(&Request { template, ..get(path) });
        }
        // None of these paths has a dot or an encoded slash.
        let spellings = |path: &str| {
            let merged = path.replace("///", "/").replace("//", "/").replace("//", "/");
            let trimmed = merged.strip_suffix('/').filter(|it| !it.is_empty()).unwrap_or(&merged).to_owned();
            [path.to_owned(), merged, trimmed]
        };
        for (pattern, rule) in patterns.iter().zip(rig.engine.stats().rules) {
            prop_assert_eq!(rule.shadow_refused as usize, paths.iter().filter(|(path, _)| spellings(path).iter().any(|path| fits(pattern, path))).count(), "{}", pattern);
        }
    }
}

#[test]
fn names_that_differ_in_one_place_are_told_apart_at_any_length() {
    let rig = Rig::new("rule = []");
    let mut names = Vec::new();
    for length in 1..=40 {
        names.push("a".repeat(length));
        names.extend((0..length).map(|at| "a".repeat(at) + "b" + &"a".repeat(length - at - 1)));
    }
    for name in names.iter().chain(&names).chain(names.iter().rev()) {
        rig.enter(&tower_sentinel_core::Target::named(name));
    }
    let resources = rig.engine.stats().resources;
    assert_eq!(resources.len(), names.len());
    assert!(resources.iter().all(|resource| resource.total.passed == 3));
}

#[test]
fn an_excluded_path_stays_the_only_one_when_it_is_remembered() {
    let rig =
        Rig::new(&(on_all("window = { rate = '0/s' }") + "[http]\nexclude = ['GET /health']"));
    let post = Request { method: Method::POST, ..get("/health") };
    for _ in 0..2 {
        let calls = [get("/health"), get("/healt%68"), get("/health/"), post.clone()];
        assert_eq!(calls.map(|call| rig.admitted(&call, 2)), [2, 0, 0, 0]);
    }
}
