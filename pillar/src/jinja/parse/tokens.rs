//! From text to tokens. minijinja finds them, and the text of each is read here as Python reads it.

use std::iter::Peekable;
use std::str::Chars;

use minijinja::Value;
use minijinja::machinery::{self, tokenize};
use salt_rs_model::python;

use crate::jinja::{Error, Result, Syntax, problem, unsupported, values};

pub(super) enum Token<'a> {
    /// What lies between tags.
    Text(&'a str),
    Name(&'a str),
    /// An operator, a bracket or a delimiter.
    Symbol(&'a str),
    String(String),
    Number(Value),
    End,
}

/// Each token with its line. The last is [`Token::End`].
pub(super) fn read(source: &str, syntax: Syntax) -> Result<Vec<(Token<'_>, usize)>> {
    use machinery::Token as Found;
    let mut tokens = Vec::new();
    let mut line = 1;
    let mut counted = 0;
    let mut end = 0;
    for found in tokenize(&masked(source), false, syntax.config()) {
        let (found, span) =
            found.map_err(|error| Error::from(error).on_line(next_line(source, end)))?;
        end = span.end_offset as usize;
        let start = span.start_offset as usize;
        line += source
            .get(counted..start)
            .map_or(0, |passed| passed.matches('\n').count());
        counted = start;
        let text = source.get(start..end).unwrap_or_default();
        let on_line = |error: Error| error.on_line(line);
        let token = match found {
            Found::TemplateData(_) => Token::Text(raw_text(source, start, text).unwrap_or(text)),
            Found::Ident(_) => Token::Name(text),
            Found::Str(_) | Found::String(_) => {
                Token::String(unescaped(&text[1..text.len() - 1]).map_err(on_line)?)
            }
            Found::Int(1..) if text.starts_with('0') && text.parse::<u64>().is_ok() => {
                return Err(on_line(problem(
                    "syntax error: a number cannot start with 0",
                )));
            }
            Found::Int(number) => Token::Number(values::integer(number.into())),
            Found::Int128(number) => {
                let number = i128::try_from(*number).map_err(|_| on_line(values::too_large()))?;
                Token::Number(values::integer(number))
            }
            Found::Float(number) => Token::Number(number.into()),
            Found::VariableStart => Token::Symbol("{{"),
            Found::VariableEnd => Token::Symbol("}}"),
            Found::BlockStart => Token::Symbol("{%"),
            Found::BlockEnd => Token::Symbol("%}"),
            _ => Token::Symbol(text),
        };
        tokens.push((token, line));
    }
    tokens.push((Token::End, line));
    Ok(tokens)
}

/// The line where the token after `offset` starts. minijinja gives the one where it stopped looking for its end.
fn next_line(source: &str, offset: usize) -> usize {
    let mut rest = source.get(offset..).unwrap_or_default().trim_start();
    while let Some((_, after)) = rest
        .strip_prefix("{#")
        .and_then(|rest| rest.split_once("#}"))
    {
        rest = after.trim_start();
    }
    source[..source.len() - rest.len()].matches('\n').count() + 1
}

/// What Jinja keeps of a raw block, if that is more than the `text` which minijinja found at `start`.
fn raw_text<'a>(source: &'a str, start: usize, text: &str) -> Option<&'a str> {
    let (before, after) = source.split_at_checked(start)?;
    let opening = before.strip_suffix('\n').unwrap_or(before);
    let mut tag = opening;
    for part in ["%}", "raw"] {
        tag = tag.strip_suffix(part)?.trim_end_matches(python::is_space);
    }
    tag.trim_end_matches(['-', '+']).strip_suffix("{%")?;

    let rest = after.trim_start_matches(python::is_space);
    let blank = &after[..after.len() - rest.len()];
    let is_stripped = rest.strip_prefix("{%-").is_some_and(|tag| {
        tag.trim_start_matches(python::is_space)
            .starts_with("endraw")
    });
    if is_stripped {
        None
    } else if opening.len() < before.len() {
        // `trim_blocks` does not apply to the opening tag.
        source.get(opening.len()..start + text.len())
    } else {
        // `lstrip_blocks` does not apply to a closing tag on the same line.
        (text.is_empty() && !blank.contains('\n')).then_some(blank)
    }
}

/// `source` with the same offsets, but only the white space and escapes that minijinja knows.
pub(crate) fn masked(source: &str) -> String {
    let mut masked = String::with_capacity(source.len());
    for c in source.chars() {
        if !c.is_ascii_whitespace() && python::is_space(c) {
            masked.extend(std::iter::repeat_n(' ', c.len_utf8()));
        } else if c.is_ascii_alphanumeric() && masked.ends_with('\\') {
            masked.push('n');
        } else {
            masked.push(c);
        }
    }
    masked
}

fn unescaped(literal: &str) -> Result<String> {
    let mut text = String::new();
    let mut chars = literal.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '\\' {
            text.push(c);
        } else if chars.peek().is_some_and(|c| c.is_digit(8)) {
            text.push(numeric_escape(&mut chars, 8, 1, 3)?);
        } else {
            match chars.next().unwrap_or(c) {
                '\n' => {}
                'a' => text.push('\x07'),
                'b' => text.push('\x08'),
                'f' => text.push('\x0c'),
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                'v' => text.push('\x0b'),
                'x' => text.push(numeric_escape(&mut chars, 16, 2, 2)?),
                'u' => text.push(numeric_escape(&mut chars, 16, 4, 4)?),
                'U' => text.push(numeric_escape(&mut chars, 16, 8, 8)?),
                'N' => return Err(unsupported(r"\N{…}; write the character itself")),
                own @ ('\\' | '\'' | '"') => text.push(own),
                other if other.is_ascii() => text.extend([c, other]),
                _ => {
                    return Err(unsupported(
                        "a lone backslash before a character outside ASCII; double it",
                    ));
                }
            }
        }
    }
    Ok(text)
}

/// The character whose number is written next.
fn numeric_escape(
    chars: &mut Peekable<Chars<'_>>,
    radix: u32,
    fewest: usize,
    most: usize,
) -> Result<char> {
    let digits =
        String::from_iter(std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix))).take(most));
    let code = u32::from_str_radix(&digits, radix)
        .ok()
        .filter(|_| digits.len() >= fewest);
    code.and_then(char::from_u32)
        .ok_or_else(|| problem("an escape in a string names no character"))
}
