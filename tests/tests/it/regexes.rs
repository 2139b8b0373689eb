//! Regular expressions in rules: what they match, and what loading them may cost.

use tower_sentinel::Rules;
use tower_sentinel_tests::web::*;
use tower_sentinel_tests::*;

fn many(count: usize, fields: impl Fn(usize) -> String) -> String {
    (0..count)
        .map(|at| format!("[[rule]]\n{}\nwindow = {{ rate = '0/s' }}\n", fields(at)))
        .collect()
}

#[tokio::test]
async fn a_counted_word_class_loads_and_covers_letters_of_every_script() {
    let app = anything().layer(layer(
        r"rule = [{ resource = { regex = '/users/[\w-]{36}' }, window = { rate = '0/s' } },
                  { resource = '/keys', key = 'query:id', only_keys = '[\w-]{36}', window = { rate = '0/s' } }]",
    ));
    // é and 中 are word characters, and € is not.
    for (last, expected) in [
        ("a", 429),
        ("%61", 429),
        ("%C3%A9", 429),
        ("%E4%B8%AD", 429),
        ("%E2%82%AC", 200),
        ("", 200),
        ("aa", 200),
    ] {
        let id = format!("123e4567-e89b-12d3-a456-42661417400{last}");
        let found = statuses(&app, [&format!("/users/{id}"), &format!("/keys?id={id}")]).await;
        assert_eq!(found, [expected; 2], "{last}");
    }
}

#[test]
fn a_thousand_with_counted_word_classes_load_in_little_memory() {
    let text = many(500, |at| {
        format!(
            "resource = {{ regex = '/{at}/\\w{{1,20}}' }}\nkey = 'origin'\nonly_keys = '{at}-\\w{{1,20}}'"
        )
    });
    let memory = allocation_counter::measure(|| drop(Rules::from_toml(&text).unwrap()));
    assert!(memory.bytes_max < 40 << 20, "{memory:?}");
}

#[test]
fn too_many_or_too_large_together_are_refused_at_the_field_that_passes_the_limit() {
    let keyed = |regex: &str| format!("resource = '*'\nkey = 'origin'\nonly_keys = '{regex}'");
    let error = Rules::from_toml(&many(1001, |_| keyed("a"))).unwrap_err().to_string();
    assert!(error.contains("rule 1001: `only_keys`: is past the limit of 1000"), "{error}");

    let text = many(1000, |_| keyed("a{20000}"));
    let memory = allocation_counter::measure(|| {
        let error = Rules::from_toml(&text).unwrap_err();
        assert!(error.message().contains("too large together"), "{error}");
    });
    assert!(memory.bytes_max < 300 << 20, "{memory:?}");
}
