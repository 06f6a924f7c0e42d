//! Reading YAML and JSON, without losing the value of a number that is too wide.

use salt_rs_model::{Value, yaml};

#[derive(Debug, thiserror::Error)]
#[error("salt-rs does not support a whole number of more than 64 bits as data; put it in quotes")]
pub(crate) struct TooWide;

/// The message starts with a line number, or with "a value".
#[derive(Debug, thiserror::Error)]
pub(crate) enum YamlError {
    #[error(transparent)]
    Malformed(#[from] yaml::YamlError),
    #[error("line {0}: {why}", why = TooWide)]
    TooWideOnLine(usize),
    #[error("a value: {}", TooWide)]
    TooWideSomewhere,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum JsonError {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    TooWide(#[from] TooWide),
}

/// Fails for a number that msgpack cannot hold.
pub(crate) fn check_width(number: i128) -> Result<(), TooWide> {
    if number < i64::MIN.into() || number > u64::MAX.into() {
        return Err(TooWide);
    }
    Ok(())
}

pub(crate) fn load_yaml(text: &str) -> Result<Value, YamlError> {
    let value = yaml::load(text)?;
    let Some(digits) = wide_number(&value, text) else {
        return Ok(value);
    };
    match text.lines().position(|line| line.contains(&digits)) {
        Some(line) => Err(YamlError::TooWideOnLine(line + 1)),
        None => Err(YamlError::TooWideSomewhere),
    }
}

/// The digits of the first number in `value` that is too wide. `source` is the YAML that gave it.
fn wide_number(value: &Value, source: &str) -> Option<String> {
    match value {
        Value::Int(number) => check_width(*number).is_err().then(|| number.to_string()),
        // Past 128 bits the loader gives text, which only the lack of quotes tells from other text.
        Value::Str(text) if is_long_integer(text) => {
            let is_bare = |(start, _): (usize, &str)| {
                let before = source[..start].trim_end_matches(' ');
                before.is_empty() || before.ends_with([':', '-', ',', '[', '{'])
            };
            source
                .match_indices(text.as_str())
                .any(is_bare)
                .then(|| text.clone())
        }
        Value::List(members) => members
            .iter()
            .find_map(|member| wide_number(member, source)),
        Value::Map(map) => map.iter().find_map(|(key, value)| {
            wide_number(key, source).or_else(|| wide_number(value, source))
        }),
        _ => None,
    }
}

fn is_long_integer(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['-', '+']);
    let (digits, radix) = unsigned
        .strip_prefix("0x")
        .map_or((unsigned, 10), |digits| (digits, 16));
    digits.len() >= 32
        && digits.chars().all(|c| c.is_digit(radix))
        && i128::from_str_radix(digits, radix).is_err()
}

/// Blank text gives null.
pub(crate) fn load_json(text: &str) -> Result<Value, JsonError> {
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    let value = serde_json::from_str(&with_unsigned_zeros(text))?;
    // serde_json rounds a wide integer to a float.
    let unescaped = text.replace(r"\\", "").replace(r#"\""#, "");
    let outside_strings = unescaped.split('"').step_by(2);
    for word in outside_strings
        .flat_map(|part| part.split(|c: char| c.is_whitespace() || ",:[]{}".contains(c)))
    {
        let digits = word.trim_start_matches('-');
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            check_width(word.parse().unwrap_or(i128::MAX))?;
        }
    }
    Ok(value)
}

/// serde_json takes `-0` for a float, and Python for the whole number. Columns stay as they are.
fn with_unsigned_zeros(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (at, c) in json.char_indices() {
        let is_sign_of_zero = !is_in_string
            && !text.ends_with(['e', 'E'])
            && json[at..]
                .strip_prefix("-0")
                .is_some_and(|rest| !rest.starts_with(['.', 'e', 'E']));
        text.push(if is_sign_of_zero { ' ' } else { c });
        is_in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
    }
    text
}
