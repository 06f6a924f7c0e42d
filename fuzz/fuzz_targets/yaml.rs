//! YAML text: whatever loads can be stored, and comes back unchanged once it is written and loaded.
#![no_main]

use libfuzzer_sys::fuzz_target;
use salt_rs_fuzz::writers::{YAML_STYLES, to_yaml};
use salt_rs_model::{Value, args, yaml};

/// Aliases can expand a short text to megabytes, and writing those would slow the search.
const MAX_WRITTEN_BYTES: usize = 64 << 10;
/// The writer takes these for line breaks, as YAML 1.1 does. The loader's parser follows 1.2, and does not.
const OLD_LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

fuzz_target!(|text: &str| {
    let argument = args::parse_value(text);
    argument.pack().expect("an argument can be sent");

    let Ok(loaded) = yaml::load(text) else {
        return;
    };
    let packed = loaded.pack().expect("whatever loads can be stored");
    if packed.as_bytes().len() > MAX_WRITTEN_BYTES {
        return;
    }

    // Storing turns very wide integers and some binary data into text, so compare with what is stored.
    let stored = Value::from(packed.view());
    let packed = stored.pack().expect("a value that was read can be stored");
    for style in YAML_STYLES {
        let written = to_yaml(packed.view(), style);
        if written.contains(OLD_LINE_BREAKS) {
            continue;
        }
        match yaml::load(&written) {
            Ok(reloaded) => assert!(
                is_same(&reloaded, &stored),
                "{written:?} gave {reloaded:?}, not {stored:?}"
            ),
            Err(error) => panic!("{written:?} does not load: {error}"),
        }
    }
});

/// Unlike `==`, this minds the order of keys, and takes any two NaNs as equal.
fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Float(a), Value::Float(b)) if a.is_nan() => b.is_nan(),
        (Value::List(a), Value::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Map(a), Value::Map(b)) => {
            let mut entries = a.iter().zip(b.iter());
            a.len() == b.len() && entries.all(|(a, b)| is_same(a.0, b.0) && is_same(a.1, b.1))
        }
        _ => left == right,
    }
}
