//! Command-line words as Salt passes them to functions.

use crate::{Map, Value, python, yaml};

/// The key that tells a map of keyword arguments from an argument that is a map.
pub const KEYWORDS_MARK: &str = "__kwarg__";

/// The `arg` of a job that is typed as `words`. The keywords named in `unparsed` stay text.
pub fn from_words(words: &[String], unparsed: &[String]) -> Vec<Value> {
    let words = Vec::from_iter(words.iter().map(|word| Value::from(word.as_str())));
    let (values, keywords) = split_words(&words, unparsed);
    join(values, keywords)
}

/// The positional values and the keywords that a minion makes of a job's `arg`. Keywords come in a
/// marked map, or from Salt's Python clients as `name=value`.
pub fn split(given: &[Value]) -> (Vec<Value>, Map) {
    split_with(given, Value::clone, &[])
}

/// Like [`split`], for the `arg` that a minion sends with `publish.*`. Its text is read as words are.
pub fn split_words(given: &[Value], unparsed: &[String]) -> (Vec<Value>, Map) {
    let read = |value: &Value| value.as_str().map_or_else(|| value.clone(), parse_value);
    split_with(given, read, unparsed)
}

fn split_with(
    given: &[Value],
    positional: impl Fn(&Value) -> Value,
    unparsed: &[String],
) -> (Vec<Value>, Map) {
    let mut values = Vec::new();
    let mut keywords = Map::default();
    for value in given {
        match (value, value.as_str().and_then(split_keyword)) {
            (Value::Map(map), _) if map.at(KEYWORDS_MARK) == Some(&true.into()) => {
                keywords.extend(map.iter())
            }
            (_, Some((name, text))) if unparsed.iter().any(|listed| listed == name) => {
                keywords.insert(name, text);
            }
            (_, Some((name, text))) => {
                keywords.insert(name, parse_value(text));
            }
            _ => values.push(positional(value)),
        }
    }
    keywords.remove(&KEYWORDS_MARK.into());
    (values, keywords)
}

/// A job's `arg`: the positional `values`, and then one map of all the `keywords`.
pub fn join(mut values: Vec<Value>, keywords: Map) -> Vec<Value> {
    if !keywords.is_empty() {
        values.push(keywords.with(KEYWORDS_MARK, true).into());
    }
    values
}

/// What [`join`] was given.
pub fn unjoin(given: &[Value]) -> (Vec<Value>, Map) {
    match given.split_last() {
        Some((Value::Map(map), values)) if map.at(KEYWORDS_MARK).is_some() => {
            let mut keywords = map.clone();
            keywords.remove(&KEYWORDS_MARK.into());
            (values.into(), keywords)
        }
        _ => (given.into(), Map::default()),
    }
}

/// Splits `name=value`. Any other word is a positional argument.
pub fn split_keyword(word: &str) -> Option<(&str, &str)> {
    let (name, value) = word.split_once('=')?;
    let value = value.strip_suffix('\n').unwrap_or(value);
    let is_keyword = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-'))
        && !value.starts_with('=')
        && !value.contains('\n');
    is_keyword.then_some((name, value))
}

/// Reads a word as YAML, unless that would surprise someone who typed it as text.
pub fn parse_value(word: &str) -> Value {
    as_yaml(word).unwrap_or_else(|| word.into())
}

fn as_yaml(word: &str) -> Option<Value> {
    let trimmed = word.trim_matches(python::is_space);
    let is_grouped_number = || trimmed.bytes().all(|b| b == b'_' || b.is_ascii_digit());
    if matches!(trimmed, "" | "---" | "..." | "|")
        || word.contains(['\t', '\r', '\n'])
        || word.contains('_') && is_grouped_number()
    {
        return None;
    }
    if word == "None" {
        return Some(Value::Null);
    }
    let value = yaml::load(word).ok()?;
    let keep = match &value {
        // A `#` starts a YAML comment, which would cut text short.
        Value::Str(_) | Value::Null => !word.contains('#'),
        _ if word.contains('#') => true,
        Value::Map(_) => word.starts_with('{'),
        Value::List(_) => word.starts_with('['),
        Value::Bytes(_) => false,
        _ => true,
    };
    keep.then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_become_values() {
        let cases = [
            ("007", "7"),
            ("12:30", "750"),
            ("1.10", "1.1"),
            ("off", "False"),
            ("None", "None"),
            ("{a: 1}", "{'a': 1}"),
            ("[1, b]", "[1, 'b']"),
            ("\"1\"", "'1'"),
            ("1 #y", "1"),
        ];
        for (word, expected) in cases {
            let packed = parse_value(word).pack().unwrap();
            assert_eq!(python::repr(packed.view()), expected);
        }
    }

    #[test]
    fn words_that_stay_as_typed() {
        let words = "a: b|#x|x #y|08|1e3|1_000|2024-01-02|*||---|...|!| |a\tb|- a|[a]*|{a";
        for word in words.split('|').chain(["|"]) {
            assert_eq!(parse_value(word), word.into());
        }
    }

    #[test]
    fn keywords() {
        assert_eq!(split_keyword("a.b-c=x=y"), Some(("a.b-c", "x=y")));
        assert_eq!(split_keyword("e="), Some(("e", "")));
        for word in ["a==b", "1a=b", "echo a=b", "=b", "a", "a=b\nc"] {
            assert_eq!(split_keyword(word), None);
        }
    }
}
