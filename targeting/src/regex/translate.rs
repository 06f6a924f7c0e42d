//! Rewrites a Python 3.11 regex for `fancy-regex`, refusing what Python refuses.
//!
//! The two syntaxes look alike but differ in many corners, so the pattern is parsed in full and
//! written out again in a form with only one reading.

use std::collections::HashMap;

use super::Subject;
use super::escape::{Alphabet, Cursor, Single, category};
use crate::error::Problem;

const MAX_NESTING: usize = 30;

/// The translation, and roughly how many bytes it takes once compiled.
pub(super) fn from_python(pattern: &str, subject: Subject) -> Result<(String, usize), Problem> {
    let mut translator = Translator {
        input: Cursor(pattern),
        groups: Vec::new(),
        names: HashMap::new(),
        nesting: 0,
        subject,
        weight: 0,
    };
    let flags = translator.leading_flags()?;
    let body = translator.alternatives(flags)?;
    if translator.input.eat(")") {
        return Err(translator.input.problem("')' has no '('"));
    }
    Ok((
        format!(r"\A{}{})", flags.open_group(), body.text),
        translator.weight,
    ))
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ascii_only: bool,
    ignore_case: bool,
    multiline: bool,
    dot_all: bool,
    verbose: bool,
}

impl Flags {
    /// Case is the only flag left to the engine. The others change what is written.
    fn open_group(self) -> &'static str {
        if self.ignore_case { "(?i:" } else { "(?-i:" }
    }
}

/// The fewest and the most characters that something matches.
type Width = (usize, usize);

struct Fragment {
    text: String,
    width: Width,
}

impl Fragment {
    fn new(text: impl Into<String>, width: Width) -> Self {
        let text = text.into();
        Self { text, width }
    }

    fn wrap(self, opening: &str) -> Self {
        Self::new(format!("{opening}{})", self.text), self.width)
    }

    fn or(mut self, other: Self) -> Self {
        self.text.extend(["|", &other.text]);
        self.width.0 = self.width.0.min(other.width.0);
        self.width.1 = self.width.1.max(other.width.1);
        self
    }
}

struct Translator<'a> {
    input: Cursor<'a>,
    /// The width of each capturing group, once it is closed.
    groups: Vec<Option<Width>>,
    names: HashMap<&'a str, usize>,
    nesting: usize,
    subject: Subject,
    weight: usize,
}

impl<'a> Translator<'a> {
    /// Flags for the whole pattern, such as `(?i)`, which may only come first.
    fn leading_flags(&mut self) -> Result<Flags, Problem> {
        let mut flags = Flags::default();
        loop {
            self.skip_ignored(flags)?;
            let start = self.input.0;
            let mut changed = flags;
            if !(self.input.eat("(?") && self.set_flags(&mut changed, true) && self.input.eat(")"))
            {
                self.input.0 = start;
                return Ok(flags);
            }
            flags = changed;
        }
    }

    /// Reads flag letters, and says whether there were any.
    fn set_flags(&mut self, flags: &mut Flags, on: bool) -> bool {
        let before = self.input.0.len();
        loop {
            match self.input.0.chars().next() {
                Some('i') => flags.ignore_case = on,
                Some('m') => flags.multiline = on,
                Some('s') => flags.dot_all = on,
                Some('x') => flags.verbose = on,
                Some(letter @ ('a' | 'u')) if on => flags.ascii_only = letter == 'a',
                _ => return self.input.0.len() < before,
            }
            self.input.next();
        }
    }

    fn skip_ignored(&mut self, flags: Flags) -> Result<(), Problem> {
        loop {
            if self.input.eat("(?#") {
                self.until(')')?;
            } else if flags.verbose && self.input.eat("#") {
                self.input.0 = self.input.0.split_once('\n').map_or("", |(_, rest)| rest);
            } else if flags.verbose && self.input.0.starts_with(|c| matches!(c, ' ' | '\t'..='\r'))
            {
                self.input.next();
            } else {
                return Ok(());
            }
        }
    }

    fn until(&mut self, end: char) -> Result<&'a str, Problem> {
        let missing = || self.input.problem(&format!("'{end}' is missing"));
        let (text, rest) = self.input.0.split_once(end).ok_or_else(missing)?;
        self.input.0 = rest;
        Ok(text)
    }

    fn alternatives(&mut self, flags: Flags) -> Result<Fragment, Problem> {
        let mut all = self.sequence(flags)?;
        while self.input.eat("|") {
            all = all.or(self.sequence(flags)?);
        }
        Ok(all)
    }

    fn sequence(&mut self, flags: Flags) -> Result<Fragment, Problem> {
        let mut all = Fragment::new("", (0, 0));
        loop {
            self.skip_ignored(flags)?;
            if let Some(anchor) = self.anchor(flags) {
                all.text += &anchor;
                continue;
            }
            if self.repetition()?.is_some() {
                return Err(self.input.problem("nothing here can be repeated"));
            }
            let weight_before = self.weight;
            let Some(mut item) = self.atom(flags)? else {
                return Ok(all);
            };
            self.skip_ignored(flags)?;
            if let Some(times) = self.repetition()? {
                item = self.repeat(item, times);
                // The engine makes a copy for each counted repetition.
                let copies = if times.1 == usize::MAX {
                    times.0
                } else {
                    times.1
                };
                let weight = (self.weight - weight_before).saturating_mul(copies.max(1));
                self.weight = weight.saturating_add(weight_before);
            }
            all.text += &item.text;
            all.width.0 = all.width.0.saturating_add(item.width.0);
            all.width.1 = all.width.1.saturating_add(item.width.1);
        }
    }

    fn anchor(&mut self, flags: Flags) -> Option<String> {
        let anchors = ["^", "$", r"\A", r"\Z", r"\b", r"\B"];
        let anchor = anchors.into_iter().find(|anchor| self.input.eat(anchor))?;
        let w = category('w', Alphabet::Ascii);
        Some(match anchor {
            "^" | "$" if flags.multiline => format!("(?m:{anchor})"),
            "^" => r"\A".into(),
            "$" if self.subject == Subject::Plain => r"\z".into(),
            "$" => r"(?=\n?\z)".into(),
            r"\Z" => r"\z".into(),
            r"\b" if flags.ascii_only => format!("(?:(?<={w})(?!{w})|(?<!{w})(?={w}))"),
            // Python's `\B` never matches in empty text.
            r"\B" if flags.ascii_only => format!(r"(?!\A\z)(?:(?<={w})(?={w})|(?<!{w})(?!{w}))"),
            r"\B" => r"(?!\A\z)\B".into(),
            _ => anchor.into(),
        })
    }

    fn atom(&mut self, flags: Flags) -> Result<Option<Fragment>, Problem> {
        if self.input.0.starts_with(['|', ')']) {
            return Ok(None);
        }
        let Some(c) = self.input.next() else {
            return Ok(None);
        };
        let alphabet = match (flags.ascii_only, self.subject) {
            (true, _) => Alphabet::Ascii,
            (false, Subject::Plain) => Alphabet::UnicodeInPlainText,
            (false, Subject::Any) => Alphabet::Unicode,
        };
        let single = match (c, self.input.0.as_bytes()) {
            ('(', _) => return self.group(flags).map(Some),
            ('[', _) => self.input.class(alphabet)?,
            ('.', _) => Single::Set(if flags.dot_all { r"[\s\S]" } else { r"[^\n]" }.into()),
            ('\\', [b'1'..=b'7', b'0'..=b'7', b'0'..=b'7', ..]) => self.input.escape(alphabet)?,
            ('\\', [b'1'..=b'9', ..]) => {
                let number = self.input.digits(10, 2).parse().ok();
                return self.back_reference(number).map(Some);
            }
            ('\\', _) => self.input.escape(alphabet)?,
            _ => Single::Char(c),
        };
        self.weight = self.weight.saturating_add(single.weight());
        let mut text = String::new();
        single.push_to(&mut text);
        Ok(Some(Fragment::new(text, (1, 1))))
    }

    /// Reads `*`, `+`, `?` or `{m,n}`. Braces in any other form are plain text.
    fn repetition(&mut self) -> Result<Option<Width>, Problem> {
        let start = self.input.0;
        match self.input.next() {
            Some('*') => return Ok(Some((0, usize::MAX))),
            Some('+') => return Ok(Some((1, usize::MAX))),
            Some('?') => return Ok(Some((0, 1))),
            Some('{') if !self.input.0.starts_with('}') => {
                let least = self.input.digits(10, usize::MAX);
                let most = if self.input.eat(",") {
                    self.input.digits(10, usize::MAX)
                } else {
                    least
                };
                if self.input.eat("}") {
                    let count = |digits: &str, default| match digits {
                        "" => Some(default),
                        _ => digits.parse::<u32>().ok().map(|count| count as usize),
                    };
                    return match (count(least, 0), count(most, usize::MAX)) {
                        (Some(least), Some(most)) if least <= most => Ok(Some((least, most))),
                        _ => Err(self.input.problem("an impossible repeat count")),
                    };
                }
            }
            _ => {}
        }
        self.input.0 = start;
        Ok(None)
    }

    fn repeat(&mut self, item: Fragment, (least, most): Width) -> Fragment {
        let is_lazy = self.input.eat("?");
        let is_possessive = !is_lazy && self.input.eat("+");
        let body = item.text;
        let lazy = if is_lazy { "?" } else { "" };
        let text = match (item.width.1, most) {
            // The engine refuses to repeat what consumes nothing, and once is as good as many.
            (0, _) if least == 0 => format!("(?:{body}|)"),
            (0, _) => body,
            (_, usize::MAX) => format!("{body}{{{least},}}{lazy}"),
            _ => format!("{body}{{{least},{most}}}{lazy}"),
        };
        let (narrowest, widest) = item.width;
        let width = (narrowest.saturating_mul(least), widest.saturating_mul(most));
        Fragment::new(text, width).wrap(if is_possessive { "(?>" } else { "(?:" })
    }

    /// Reads a group from just after its `(`.
    fn group(&mut self, flags: Flags) -> Result<Fragment, Problem> {
        let opening = Cursor(self.input.0);
        if self.input.eat("?P=") {
            let name = self.until(')')?;
            return self.back_reference(self.names.get(name).copied());
        }
        if self.nesting == MAX_NESTING {
            return Err(opening.problem(&format!("past the limit of {MAX_NESTING} nested groups")));
        }
        self.nesting += 1;
        let group = if self.input.eat("?") {
            self.extension(flags)?
        } else {
            self.capture(flags)?
        };
        self.nesting -= 1;
        if !self.input.eat(")") {
            return Err(opening.problem("'(' is never closed"));
        }
        Ok(group)
    }

    fn capture(&mut self, flags: Flags) -> Result<Fragment, Problem> {
        let index = self.groups.len();
        self.groups.push(None);
        let body = self.alternatives(flags)?;
        self.groups[index] = Some(body.width);
        Ok(body.wrap("("))
    }

    /// Reads the body of a group that opens with `(?`.
    fn extension(&mut self, mut flags: Flags) -> Result<Fragment, Problem> {
        let looks = ["=", "!", "<=", "<!"];
        if let Some(look) = looks.into_iter().find(|look| self.input.eat(look)) {
            let body = self.alternatives(flags)?;
            if look.starts_with('<') && body.width.0 != body.width.1 {
                return Err(self.input.problem("a look-behind must have a fixed width"));
            }
            return Ok(Fragment::new(format!("(?{look}{})", body.text), (0, 0)));
        }
        if self.input.eat(">") {
            return Ok(self.alternatives(flags)?.wrap("(?>"));
        }
        if self.input.eat("(") {
            return self.conditional(flags);
        }
        if self.input.eat("P<") {
            let name = self.until('>')?;
            let is_identifier = name.starts_with(|c: char| !c.is_numeric())
                && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            if !is_identifier || self.names.insert(name, self.groups.len() + 1).is_some() {
                return Err(self.input.problem("a bad or repeated group name"));
            }
            return self.capture(flags);
        }
        self.set_flags(&mut flags, true);
        let is_complete = !self.input.eat("-") || self.set_flags(&mut flags, false);
        match self.input.next() {
            Some(':') if is_complete => Ok(self.alternatives(flags)?.wrap(flags.open_group())),
            Some(')') => Err(self.input.problem("flags must come at the very start")),
            _ => Err(self.input.problem("not a kind of group that Python knows")),
        }
    }

    /// Reads `(?(group)yes|no)` from just after `(?(`.
    fn conditional(&mut self, flags: Flags) -> Result<Fragment, Problem> {
        let name = self.until(')')?;
        let number = self
            .names
            .get(name)
            .copied()
            .or_else(|| name.parse().ok())
            .filter(|number| (1..=self.groups.len()).contains(number))
            .ok_or_else(|| self.input.problem("no such group comes before this"))?;
        let yes = self.sequence(flags)?;
        let no = if self.input.eat("|") {
            self.sequence(flags)?
        } else {
            Fragment::new("", (0, 0))
        };
        Ok(yes
            .wrap("(?:")
            .or(no.wrap("(?:"))
            .wrap(&format!("(?({number})")))
    }

    fn back_reference(&self, number: Option<usize>) -> Result<Fragment, Problem> {
        let reference = number.and_then(|number| {
            let width = (*self.groups.get(number.checked_sub(1)?)?)?;
            Some(Fragment::new(format!(r"(?:\{number})"), width))
        });
        reference.ok_or_else(|| self.input.problem("no such group is closed before this"))
    }
}
