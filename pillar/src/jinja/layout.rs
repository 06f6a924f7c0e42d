//! One field of a format, such as `%-5.2f` or `{:>8,d}`.

use std::iter::Peekable;
use std::str::Chars;

use minijinja::Value;
use salt_rs_model::python;

use super::values::{self, as_text, whole};
use super::{Error, Result, operators, printing, problem, unsupported};

const MAX_PRECISION: usize = 1000;

#[derive(Default)]
struct Layout {
    fill: Option<char>,
    /// One of `<>^=`. The last puts the fill between the sign and the digits.
    alignment: Option<char>,
    /// What a number that is not negative starts with.
    sign: Option<char>,
    /// Whether the field has the flag `#`.
    is_alternate: bool,
    width: usize,
    separator: Option<char>,
    precision: Option<usize>,
}

/// `value` in the field `%` `flags` `kind`.
pub(super) fn percent_field(flags: &str, kind: char, value: &Value) -> Result<String> {
    let mut chars = flags.chars().peekable();
    let marks = String::from_iter(std::iter::from_fn(|| {
        chars.next_if(|c| "-+ #0".contains(*c))
    }));
    let has_zeros = marks.contains('0') && !marks.contains('-') && !"src".contains(kind);
    let alignment = if marks.contains('-') {
        '<'
    } else if has_zeros {
        '='
    } else {
        '>'
    };
    let layout = Layout {
        fill: has_zeros.then_some('0'),
        alignment: Some(alignment),
        sign: ['+', ' '].into_iter().find(|sign| marks.contains(*sign)),
        is_alternate: marks.contains('#'),
        width: count(&mut chars)?,
        separator: None,
        precision: precision(&mut chars)?,
    };
    if chars.next().is_some() {
        return Err(unsupported(format!("these flags for %{kind}")));
    }
    match (kind, whole(value), operators::real(value)) {
        ('s', ..) => Ok(layout.text(&printing::text(value)?)),
        ('r', ..) => Ok(layout.text(&printing::repr(value)?)),
        ('c', Some(code), _) => Ok(layout.padded("", &character(code)?, '>')),
        ('c', ..) => match as_text(value).filter(|text| text.chars().count() == 1) {
            Some(text) => Ok(layout.padded("", text, '>')),
            None => Err(unsuitable_field(value)),
        },
        ('d' | 'i' | 'u' | 'o' | 'x' | 'X', Some(number), _) => Ok(layout.integer(kind, number)),
        ('d' | 'i' | 'u', _, Some(number)) if number.abs() < i128::MAX as f64 => {
            Ok(layout.integer(kind, number as i128))
        }
        ('e' | 'E' | 'f' | 'F' | 'g' | 'G', _, Some(number)) => {
            Ok(layout.float(Some(kind), number))
        }
        _ => Err(unsuitable_field(value)),
    }
}

/// `value` in a field of `format` that has `spec` after its colon.
pub(super) fn brace_field(spec: &str, value: &Value) -> Result<String> {
    if spec.is_empty() {
        return printing::text(value);
    }
    let is_alignment = |c: &char| "<>^=".contains(*c);
    let mut chars = spec.chars().peekable();
    let has_fill = spec.chars().nth(1).as_ref().is_some_and(is_alignment);
    let mut layout = Layout {
        fill: chars.next_if(|_| has_fill),
        alignment: chars.next_if(is_alignment),
        sign: chars.next_if(|c| "+- ".contains(*c)),
        is_alternate: chars.next_if_eq(&'#').is_some(),
        ..Layout::default()
    };
    if !has_fill && chars.next_if_eq(&'0').is_some() {
        layout.fill = Some('0');
        if as_text(value).is_none() {
            layout.alignment.get_or_insert('=');
        }
    }
    layout.width = count(&mut chars)?;
    layout.separator = chars.next_if(|c| ",_".contains(*c));
    let has_point = chars.peek() == Some(&'.');
    let lacks_precision = has_point && !chars.clone().nth(1).is_some_and(|c| c.is_ascii_digit());
    layout.precision = precision(&mut chars)?;
    let kind = chars.next();
    if chars.next().is_some() || lacks_precision {
        return Err(problem("a format has a field that cannot be read"));
    }
    if layout.separator.is_some() && (layout.fill, layout.alignment) == (Some('0'), Some('=')) {
        return Err(unsupported("leading zeros together with a separator"));
    }
    layout.apply(kind, value)
}

impl Layout {
    /// `value` in this layout, by the rules of `format` on what each kind may have.
    fn apply(&self, kind: Option<char>, value: &Value) -> Result<String> {
        let is_bare = self.sign.is_none() && !self.is_alternate && self.separator.is_none();
        if let Some(text) = as_text(value) {
            return match kind {
                None | Some('s') if is_bare && self.alignment != Some('=') => Ok(self.text(text)),
                _ => Err(unsuitable_field(value)),
            };
        }
        match (kind, whole(value), operators::real(value)) {
            (Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%'), _, Some(number))
            | (None, None, Some(number)) => Ok(self.float(kind, number)),
            _ if self.precision.is_some() => Err(unsuitable_field(value)),
            (None | Some('d'), Some(number), _) => Ok(self.integer('d', number)),
            (Some(kind @ ('b' | 'o' | 'x' | 'X')), Some(number), _)
                if self.separator != Some(',') =>
            {
                Ok(self.integer(kind, number))
            }
            (Some('c'), Some(code), _) if is_bare => Ok(self.padded("", &character(code)?, '>')),
            _ => Err(unsuitable_field(value)),
        }
    }

    fn text(&self, text: &str) -> String {
        let kept = text.chars().take(self.precision.unwrap_or(usize::MAX));
        self.padded("", &String::from_iter(kept), '<')
    }

    fn integer(&self, kind: char, number: i128) -> String {
        let size = number.unsigned_abs();
        let least = self.precision.unwrap_or(0);
        let (prefix, digits, group) = match kind {
            'b' => ("0b", format!("{size:0least$b}"), 4),
            'o' => ("0o", format!("{size:0least$o}"), 4),
            'x' => ("0x", format!("{size:0least$x}"), 4),
            'X' => ("0X", format!("{size:0least$X}"), 4),
            _ => ("", format!("{size:0least$}"), 3),
        };
        let lead = self.sign(number < 0) + if self.is_alternate { prefix } else { "" };
        self.padded(&lead, &self.grouped(&digits, group), '>')
    }

    fn float(&self, kind: Option<char>, number: f64) -> String {
        let size = number.abs() * if kind == Some('%') { 100.0 } else { 1.0 };
        let places = self.precision.unwrap_or(6);
        let mut digits = match kind.map(|kind| kind.to_ascii_lowercase()) {
            _ if !size.is_finite() => python::float(size),
            Some('f' | '%') => format!("{size:.places$}"),
            Some('e') => scientific(size, places).0,
            None if self.precision.is_none() => python::float(size),
            _ => self.general(size, places.max(1), kind.is_none()),
        };
        let whole_digits = digits.bytes().take_while(u8::is_ascii_digit).count();
        if self.is_alternate && size.is_finite() && !digits.contains('.') {
            digits.insert(whole_digits, '.');
        }
        let (whole, rest) = digits.split_at(whole_digits);
        let mut text = self.grouped(whole, 3) + rest;
        match kind {
            Some('%') => text.push('%'),
            Some('E' | 'F' | 'G') => text.make_ascii_uppercase(),
            _ => {}
        }
        let is_negative = number.is_sign_negative() && !number.is_nan();
        self.padded(&self.sign(is_negative), &text, '>')
    }

    /// Writes the kind `g`. `keeps_a_place` is for a field with no kind, where a whole number ends in `.0`.
    fn general(&self, size: f64, figures: usize, keeps_a_place: bool) -> String {
        let (in_powers, exponent) = scientific(size, figures - 1);
        let text = match usize::try_from(figures as i32 - 1 - exponent) {
            Ok(places) if exponent >= -4 && (places > 0 || !keeps_a_place) => {
                format!("{size:.places$}")
            }
            _ => in_powers,
        };
        let (digits, power) = text.split_at(text.find('e').unwrap_or(text.len()));
        if self.is_alternate || !digits.contains('.') {
            return text;
        }
        let digits = digits.trim_end_matches('0');
        match digits.strip_suffix('.') {
            Some(_) if keeps_a_place && power.is_empty() => format!("{digits}0"),
            whole => [whole.unwrap_or(digits), power].concat(),
        }
    }

    fn sign(&self, is_negative: bool) -> String {
        if is_negative {
            "-".into()
        } else {
            String::from_iter(self.sign.filter(|sign| *sign != '-'))
        }
    }

    fn grouped(&self, digits: &str, group: usize) -> String {
        let mut grouped = String::new();
        for (position, digit) in digits.char_indices() {
            if position > 0 && (digits.len() - position).is_multiple_of(group) {
                grouped.extend(self.separator);
            }
            grouped.push(digit);
        }
        grouped
    }

    fn padded(&self, lead: &str, body: &str, usual_alignment: char) -> String {
        let padding = self.width.saturating_sub(lead.len() + body.chars().count());
        let fill = |count| self.fill.unwrap_or(' ').to_string().repeat(count);
        match self.alignment.unwrap_or(usual_alignment) {
            '<' => [lead, body, &fill(padding)].concat(),
            '^' => [&fill(padding / 2), lead, body, &fill(padding.div_ceil(2))].concat(),
            '=' => [lead, &fill(padding), body].concat(),
            _ => [&fill(padding), lead, body].concat(),
        }
    }
}

/// `size` in a form such as `1.50e+02`, and its exponent.
fn scientific(size: f64, places: usize) -> (String, i32) {
    let text = format!("{size:.places$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, ""));
    let exponent = exponent.parse().unwrap_or(0);
    (format!("{digits}e{exponent:+03}"), exponent)
}

/// Reads a number, which is 0 if there are no digits.
fn count(chars: &mut Peekable<Chars<'_>>) -> Result<usize> {
    let mut count = 0;
    while let Some(digit) = chars.peek().and_then(|c| c.to_digit(10)) {
        chars.next();
        count = count * 10 + digit as usize;
        values::check_text_length(count)?;
    }
    Ok(count)
}

fn precision(chars: &mut Peekable<Chars<'_>>) -> Result<Option<usize>> {
    match chars.next_if_eq(&'.').map(|_| count(chars)).transpose()? {
        Some(digits) if digits > MAX_PRECISION => Err(problem(format!(
            "a format's precision is past the limit of {MAX_PRECISION}"
        ))),
        digits => Ok(digits),
    }
}

fn character(code: i128) -> Result<String> {
    let found = u32::try_from(code).ok().and_then(char::from_u32);
    found
        .map(String::from)
        .ok_or_else(|| problem("the number names no character"))
}

fn unsuitable_field(value: &Value) -> Error {
    problem(format!(
        "a format has a field that does not take this {}, or that salt-rs does not support",
        value.kind()
    ))
}
