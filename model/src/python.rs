//! Values as Python prints them. Salt matches targets against this text, and shows it to users.

use std::borrow::Cow;
use std::fmt::Write as _;

use unicode_general_category::{GeneralCategory, get_general_category};

use crate::{Node, View};

/// Python's `str()`.
pub fn str(value: View<'_>) -> Cow<'_, str> {
    match value.node() {
        Node::Str(text) => text.into(),
        Node::Bool(flag) => if flag { "True" } else { "False" }.into(),
        Node::DateTime(moment) => moment.to_string().into(),
        _ => repr(value).into(),
    }
}

/// Python's `repr()`.
pub fn repr(value: View<'_>) -> String {
    let mut out = String::new();
    push_repr(&mut out, value);
    out
}

/// Python's `repr()` of a string.
pub fn quote(text: &str) -> String {
    let mut out = String::new();
    push_quoted(&mut out, text.chars(), is_printable);
    out
}

/// Python's `repr()` of a float.
pub fn float(number: f64) -> String {
    // Rust picks the same digits, and changes to an exponent at the same magnitudes.
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e') {
        None => text,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    }
}

/// Python's `str.isprintable()`.
pub fn is_printable(c: char) -> bool {
    use GeneralCategory as G;
    match get_general_category(c) {
        G::SpaceSeparator => c == ' ',
        G::Control | G::Format | G::PrivateUse | G::Unassigned => false,
        G::LineSeparator | G::ParagraphSeparator => false,
        _ => true,
    }
}

/// The entries in the order of their keys. Keys of mixed types go in the order of their text.
pub fn sorted<'a>(
    entries: impl IntoIterator<Item = (View<'a>, View<'a>)>,
) -> Vec<(View<'a>, View<'a>)> {
    let mut entries = Vec::from_iter(entries);
    if !sort_by_key(&mut entries) {
        entries.sort_by_cached_key(|(key, _)| Cow::into_owned(str(*key)));
    }
    entries
}

/// Python's `str.splitlines()`.
pub fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    let is_break =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let end = text.find(is_break).unwrap_or(text.len());
        let (line, rest) = text.split_at(end);
        text = rest
            .strip_prefix("\r\n")
            .or_else(|| rest.strip_prefix(is_break))
            .unwrap_or(rest);
        Some(line)
    })
}

/// Writes an indent.
pub fn spaces(out: &mut impl std::io::Write, mut count: usize) -> std::io::Result<()> {
    const SPACES: [u8; 64] = [b' '; 64];
    while count > SPACES.len() {
        out.write_all(&SPACES)?;
        count -= SPACES.len();
    }
    out.write_all(&SPACES[..count])
}

/// Sorts as Python does, or returns false where it would refuse: for keys of mixed types.
pub(crate) fn sort_by_key(entries: &mut [(View<'_>, View<'_>)]) -> bool {
    let number = |key: View<'_>| match key.node() {
        Node::Bool(flag) => Some(f64::from(flag)),
        Node::Int(number) => Some(number as f64),
        Node::Float(number) => Some(number),
        _ => None,
    };
    if entries.iter().all(|(key, _)| key.as_str().is_some()) {
        entries.sort_by_cached_key(|(key, _)| key.as_str());
    } else if entries.iter().all(|(key, _)| number(*key).is_some()) {
        let number = |key| number(key).unwrap_or_default();
        entries.sort_by(|(a, _), (b, _)| number(*a).total_cmp(&number(*b)));
    } else {
        return false;
    }
    true
}

/// Python's `str.isspace()`, which also counts the four ASCII separators.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

fn push_repr(out: &mut String, value: View<'_>) {
    match value.node() {
        Node::Null => out.push_str("None"),
        Node::Bool(flag) => out.push_str(if flag { "True" } else { "False" }),
        Node::Int(number) => out.push_str(&number.to_string()),
        Node::Float(number) => out.push_str(&float(number)),
        Node::Str(text) => push_quoted(out, text.chars(), is_printable),
        Node::Bytes(bytes) => {
            out.push('b');
            let printable = |c| (' '..='~').contains(&c);
            push_quoted(out, bytes.iter().copied().map(char::from), printable);
        }
        Node::DateTime(moment) => out.push_str(&moment.repr()),
        Node::Constant(constant) => out.push_str(&constant.to_string()),
        Node::List(items) => {
            out.push('[');
            for (position, item) in items.enumerate() {
                if position > 0 {
                    out.push_str(", ");
                }
                push_repr(out, item);
            }
            out.push(']');
        }
        Node::Map(entries) => {
            out.push('{');
            for (position, (key, value)) in entries.enumerate() {
                if position > 0 {
                    out.push_str(", ");
                }
                push_repr(out, key);
                out.push_str(": ");
                push_repr(out, value);
            }
            out.push('}');
        }
    }
}

fn push_quoted(
    out: &mut String,
    text: impl Iterator<Item = char> + Clone,
    printable: impl Fn(char) -> bool,
) {
    let has = |wanted| text.clone().any(|c| c == wanted);
    let quote = if has('\'') && !has('"') { '"' } else { '\'' };
    out.push(quote);
    for c in text {
        match c {
            '\t' | '\n' | '\r' | '\\' => out.extend(c.escape_default()),
            _ if c == quote => out.extend(['\\', c]),
            _ if printable(c) => out.push(c),
            _ => {
                let _ = match u32::from(c) {
                    code @ ..=0xff => write!(out, "\\x{code:02x}"),
                    code @ ..=0xffff => write!(out, "\\u{code:04x}"),
                    code => write!(out, "\\U{code:08x}"),
                };
            }
        }
    }
    out.push(quote);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats() {
        let cases = [
            (1.0, "1.0"),
            (22.04, "22.04"),
            (-0.0, "-0.0"),
            (1e15, "1000000000000000.0"),
            (1e16, "1e+16"),
            (0.0001, "0.0001"),
            (1.5e-5, "1.5e-05"),
            (1e-100, "1e-100"),
            (f64::NAN, "nan"),
            (f64::NEG_INFINITY, "-inf"),
        ];
        for (number, text) in cases {
            assert_eq!(float(number), text);
        }
    }

    #[test]
    fn strings() {
        let cases = [
            ("é 東", "'é 東'"),
            ("o'x", r#""o'x""#),
            (r#"o'"x"#, r#"'o\'"x'"#),
            ("a\\\n\x1b\u{a0}\u{200b}", r"'a\\\n\x1b\xa0\u200b'"),
            ("\u{f0000}", r"'\U000f0000'"),
        ];
        for (text, quoted) in cases {
            assert_eq!(quote(text), quoted);
        }
    }
}
