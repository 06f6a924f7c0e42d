//! Reading YAML and JSON, without losing the value of a number that is too wide.

use salt_rs_model::{Value, yaml};

const TOO_WIDE: &str =
    "salt-rs does not support a whole number of more than 64 bits as data; put it in quotes";

pub(crate) fn check_width(number: i128) -> Result<(), String> {
    match (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&number) {
        true => Ok(()),
        false => Err(TOO_WIDE.into()),
    }
}

/// The error starts with a line number, or with "a value".
pub(crate) fn load_yaml(text: &str) -> Result<Value, String> {
    let value = yaml::load(text).map_err(|error| error.to_string())?;
    match wide_number(&value, text) {
        None => Ok(value),
        Some(digits) => Err(match text.lines().position(|line| line.contains(&digits)) {
            Some(line) => format!("line {}: {TOO_WIDE}", line + 1),
            None => format!("a value: {TOO_WIDE}"),
        }),
    }
}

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

/// No text at all is null.
pub(crate) fn load_json(text: &str) -> Result<Value, String> {
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    let value =
        serde_json::from_str(&with_unsigned_zeros(text)).map_err(|error| error.to_string())?;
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
            && (json[at..].strip_prefix("-0"))
                .is_some_and(|rest| !rest.starts_with(['.', 'e', 'E']));
        text.push(if is_sign_of_zero { ' ' } else { c });
        is_in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
    }
    text
}
