use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::scalar::is_plain_text;
use super::*;
use crate::python;

fn repr(text: &str) -> String {
    python::repr(load(text).unwrap().pack().unwrap().view())
}

fn problem(text: &str) -> String {
    load(text).unwrap_err().to_string()
}

#[test]
fn scalars_are_salts() {
    assert_eq!(
        repr("[0644, -010, 0x1f, 0b11, 1_000, 22:22, 1:30.5, 1.10, 1.0e+3, .5, -.inf]"),
        "[644, -8, 31, 3, 1000, 1342, 90.5, 1.1, 1000.0, 0.5, -inf]"
    );
    assert_eq!(
        repr("[yes, Off, ~, y, None, 1e3, 0089, 2024-01-02, 1.2.3, '1', !!str 1, 01:00]"),
        "[True, False, None, 'y', 'None', '1e3', '0089', '2024-01-02', '1.2.3', '1', '1', '01:00']"
    );
}

#[test]
fn a_file_as_editors_save_it_loads_like_a_clean_one() {
    let saved = "\u{feff}# master\r\n\r\n---\r\ncache: redis  # shared\r\nports:\r\n- 1\r\n";
    assert_eq!(repr(saved), "{'cache': 'redis', 'ports': [1]}");
    assert_eq!(repr("# nothing but comments\n"), "None");
}

#[test]
fn merge_keys_come_first_and_own_keys_win() {
    assert_eq!(
        repr("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}"),
        "{'a': {'x': 1, 'y': 2}, 'b': {'x': 1, 'y': 3}}"
    );
}

#[test]
fn errors_give_the_place_and_no_value() {
    assert_eq!(problem("a: 1\na: 2"), "line 2, column 1: duplicate key 'a'");
    for text in ["a: b: c", "a: 'b", "a: [b", "a:\n\tb: c", "a: *b"] {
        let message = problem(text);
        assert!(
            message.starts_with("line ") && !message.ends_with(": "),
            "{message}"
        );
    }
    assert!(problem("a: 1\n---\nb: 2").contains("second document"));
    assert!(problem("a: &a [*a]").contains("inside the value"));
    for secret in ["*hunter2", "!hunter2", "!x!hunter2", "'hunter2", "@hunter2"] {
        let message = problem(&format!("password: {secret}\n"));
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn alias_bombs_and_deep_nesting_are_refused() {
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    let mut tower = String::from("a0: &a0 x\n");
    for level in 1..200 {
        let below = format!("*a{}, ", level - 1);
        bomb += &format!("a{level}: &a{level} [{}]\n", below.repeat(9));
        tower += &format!("a{level}: &a{level} [{below}]\n");
    }
    assert!(problem(&bomb).contains("aliases expand past the limit"));
    assert!(problem(&tower).contains("nested deeper"));
    assert!(problem(&"- ".repeat(200)).contains("nested deeper"));
    assert!(load(&"[".repeat(100_000)).is_err());
}

#[test]
fn text_that_other_readers_would_retype_is_not_plain() {
    for text in ["", "no", "1.0", "2024-01-02", "2024-1-2 3:04:05.1 +01:00"] {
        assert!(!is_plain_text(text), "{text}");
    }
    for text in ["web1", "1.2.3", "2024-1-2", "2024-01-02x", "0089"] {
        assert!(is_plain_text(text), "{text}");
    }
}

/// Salt reads these three as line breaks. docs/differences.md lists the difference.
#[test]
fn the_line_breaks_that_yaml_1_2_dropped_are_ordinary_characters() {
    for (character, escape) in [('\u{85}', 'N'), ('\u{2028}', 'L'), ('\u{2029}', 'P')] {
        let expected = Value::from(format!("a{character}  b"));
        assert_eq!(load(&format!("'a{character}  b'")).unwrap(), expected);
        assert_eq!(load(&format!("\"a\\{escape}  b\"")).unwrap(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn whatever_loads_can_be_stored(text in r#"[-+_.:0159abexé<&*!|>#'"{}\[\], \n]{0,16}"#) {
        if let Ok(value) = load(&text) {
            prop_assert!(value.pack().is_ok());
        }
    }

    #[test]
    fn decimal_integers_read_as_themselves(number in any::<i64>()) {
        prop_assert_eq!(load(&number.to_string()).unwrap(), Value::Int(number.into()));
    }
}
