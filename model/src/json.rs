//! JSON as Python's `json.dumps` writes it. `serde_json` differs in floats, keys and spacing.

use std::io::{self, Write};

use crate::{Node, View, python};

type Entry<'a> = (View<'a>, View<'a>);

/// How JSON is laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Spaces for each level, or `None` for one line.
    pub indent: Option<usize>,
    /// Whether the keys of maps are sorted.
    pub sorts_keys: bool,
}

/// Writes one value.
pub fn write(out: &mut impl Write, value: View<'_>, style: Style) -> io::Result<()> {
    Json {
        out,
        style,
        depth: 0,
    }
    .value(value)
}

/// Writes as JSON a map that is given by its entries.
pub fn write_map(out: &mut impl Write, entries: Vec<Entry<'_>>, style: Style) -> io::Result<()> {
    Json {
        out,
        style,
        depth: 0,
    }
    .map(entries.into_iter())
}

struct Json<W> {
    out: W,
    style: Style,
    depth: usize,
}

impl<W: Write> Json<W> {
    fn value(&mut self, value: View<'_>) -> io::Result<()> {
        match value.node() {
            Node::Str(text) => self.string(text),
            Node::Map(entries) => self.map(entries),
            Node::List(items) => self.bracketed(*b"[]", items, Self::value),
            other => match literal(&other) {
                Some(literal) => self.out.write_all(literal.as_bytes()),
                None => self.string(&python::repr(value)),
            },
        }
    }

    fn map<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>) -> io::Result<()> {
        if self.style.sorts_keys {
            self.bracketed(*b"{}", python::sorted(entries).into_iter(), Self::entry)
        } else {
            self.bracketed(*b"{}", entries, Self::entry)
        }
    }

    fn entry(&mut self, (key, value): Entry<'_>) -> io::Result<()> {
        match key.node() {
            Node::Str(text) => self.string(text)?,
            other => self.string(&literal(&other).unwrap_or_else(|| python::repr(key)))?,
        }
        self.out.write_all(b": ")?;
        self.value(value)
    }

    fn bracketed<T>(
        &mut self,
        [open, close]: [u8; 2],
        members: impl Iterator<Item = T>,
        write_member: impl Fn(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.out.write_all(&[open])?;
        self.depth += 1;
        let mut is_empty = true;
        for member in members {
            if !is_empty {
                self.out.write_all(if self.style.indent.is_some() {
                    b","
                } else {
                    b", "
                })?;
            }
            self.new_line()?;
            write_member(self, member)?;
            is_empty = false;
        }
        self.depth -= 1;
        if !is_empty {
            self.new_line()?;
        }
        self.out.write_all(&[close])
    }

    fn new_line(&mut self) -> io::Result<()> {
        let Some(step) = self.style.indent else {
            return Ok(());
        };
        self.out.write_all(b"\n")?;
        python::spaces(&mut self.out, step * self.depth)
    }

    fn string(&mut self, text: &str) -> io::Result<()> {
        // JSON allows these unescaped, and some terminals obey them.
        let is_high_control = |c: char| crate::terminal::obeys(c) && c >= '\x7f';
        if text.is_ascii() && !text.contains('\x7f') || !text.contains(is_high_control) {
            return Ok(serde_json::to_writer(&mut self.out, text)?);
        }
        for c in serde_json::to_string(text)?.chars() {
            if is_high_control(c) {
                write!(self.out, "\\u{:04x}", u32::from(c))?;
            } else {
                write!(self.out, "{c}")?;
            }
        }
        Ok(())
    }
}

/// The scalars that go without quotes.
fn literal(node: &Node<'_>) -> Option<String> {
    Some(match *node {
        Node::Null => "null".into(),
        Node::Bool(flag) => flag.to_string(),
        Node::Int(number) => number.to_string(),
        Node::Float(number) => python::float(number)
            .replace("nan", "NaN")
            .replace("inf", "Infinity"),
        _ => return None,
    })
}
