//! The parts of Python's regex syntax that stand for one character: escapes and classes.

use crate::error::Problem;

/// The unread end of a pattern.
pub(super) struct Cursor<'a>(pub(super) &'a str);

/// What `\d`, `\s` and `\w` range over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Alphabet {
    Unicode,
    /// Unicode, where the text is known to be ASCII. Its `\s` is still wider than under `(?a)`.
    UnicodeInPlainText,
    Ascii,
}

/// One character, or any from a set. Sets are written as `fancy-regex` classes.
pub(super) enum Single {
    Char(char),
    Set(String),
}

impl<'a> Cursor<'a> {
    pub(super) fn next(&mut self) -> Option<char> {
        let mut chars = self.0.chars();
        let next = chars.next();
        self.0 = chars.as_str();
        next
    }

    pub(super) fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.0.strip_prefix(prefix);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    pub(super) fn digits(&mut self, radix: u32, most: usize) -> &'a str {
        let digits = self.0.chars().take_while(|c| c.is_digit(radix));
        let (digits, rest) = self.0.split_at(digits.take(most).count());
        self.0 = rest;
        digits
    }

    /// A problem with the character just read.
    pub(super) fn problem(&self, message: &str) -> Problem {
        Problem::new(format!("invalid regex: {message}")).before_end(self.0.chars().count() + 1)
    }

    /// Reads what follows a backslash, where it is neither an anchor nor a back-reference.
    pub(super) fn escape(&mut self, alphabet: Alphabet) -> Result<Single, Problem> {
        let octal = self.digits(8, 3);
        if !octal.is_empty() {
            let byte = u8::from_str_radix(octal, 8);
            let byte = byte.map_err(|_| self.problem("an octal escape above \\377"))?;
            return Ok(Single::Char(byte.into()));
        }
        let c = self
            .next()
            .ok_or_else(|| self.problem("it ends in a backslash"))?;
        Ok(Single::Char(match c {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => return Ok(Single::Set(category(c, alphabet))),
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => self.code_point(2)?,
            'u' => self.code_point(4)?,
            'U' => self.code_point(8)?,
            'N' => return Err(self.problem("\\N{...} is not supported; type the character")),
            _ if c.is_ascii_alphanumeric() => {
                return Err(self.problem(&format!("\\{c} is not an escape that Python knows")));
            }
            _ => c,
        }))
    }

    /// Reads a class from just after its `[`. Classes do not nest and have no set operators.
    pub(super) fn class(&mut self, alphabet: Alphabet) -> Result<Single, Problem> {
        let opening = Cursor(self.0);
        let member = |cursor: &mut Self| match cursor.next() {
            None => Err(opening.problem("'[' is never closed")),
            Some('\\') => cursor.escape(alphabet),
            Some(c) => Ok(Single::Char(c)),
        };
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        loop {
            let low = member(self)?;
            low.push_to(&mut class);
            if !self.0.starts_with("-]") && self.eat("-") {
                let high = member(self)?;
                if !matches!((low, &high), (Single::Char(low), Single::Char(high)) if low <= *high)
                {
                    return Err(self.problem("not a range from one character up to another"));
                }
                class.push('-');
                high.push_to(&mut class);
            }
            if self.eat("]") {
                return Ok(Single::Set(class + "]"));
            }
        }
    }

    fn code_point(&mut self, length: usize) -> Result<char, Problem> {
        Some(self.digits(16, length))
            .filter(|digits| digits.len() == length)
            .and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?))
            .ok_or_else(|| self.problem(&format!("expected a character in {length} hex digits")))
    }
}

impl Single {
    /// Roughly how many bytes the character or set takes once compiled.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Char(_) => 32,
            Self::Set(set) if set.contains(r"\p{L}") => 64 << 10,
            Self::Set(set) if set.contains(r"\p{") => 8 << 10,
            Self::Set(_) => 1 << 10,
        }
    }

    pub(super) fn push_to(&self, out: &mut String) {
        match self {
            Self::Set(set) => out.push_str(set),
            Self::Char(c) if c.is_ascii_alphanumeric() => out.push(*c),
            Self::Char(c) => out.push_str(&format!("\\x{{{:x}}}", u32::from(*c))),
        }
    }
}

/// Python's `\d`, `\s` and `\w`, and in upper case their opposites.
pub(super) fn category(letter: char, alphabet: Alphabet) -> String {
    use Alphabet::{Ascii, Unicode, UnicodeInPlainText};
    let members = match (letter.to_ascii_lowercase(), alphabet) {
        ('d', Ascii | UnicodeInPlainText) => "0-9",
        ('d', Unicode) => r"\p{Nd}",
        ('s', Ascii) => r"\x09-\x0d\x20",
        ('s', _) => r"\s\x1c-\x1f",
        (_, Ascii | UnicodeInPlainText) => "0-9A-Za-z_",
        (_, Unicode) => r"\p{L}\p{N}_",
    };
    let negation = if letter.is_uppercase() { "^" } else { "" };
    format!("[{negation}{members}]")
}
