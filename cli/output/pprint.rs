//! The outputter `pprint`, after the module of Python's. A value that does not fit on its line gets a
//! line for each member, and text is broken after spaces.

use std::io::{self, Write};

use salt_rs_model::python::{self, quote, sorted, spaces};
use salt_rs_model::{Node, View};

use super::Top;

const WIDTH: usize = 80;

/// A member of a collection, after its key and a colon if it has one.
type Member<'a> = (String, View<'a>);

/// Where a value starts, and how many characters follow it on its last line.
#[derive(Clone, Copy, Default)]
struct Place {
    column: usize,
    closers: usize,
}

struct Writer<'a, W> {
    out: &'a mut W,
    indent: usize,
}

pub(super) fn write(out: &mut impl Write, top: Top<'_>, indent: usize) -> io::Result<()> {
    let mut writer = Writer { out, indent };
    match top {
        Top::Map(entries) => writer.collection(["{", "}"], &labelled(entries), Place::default()),
        Top::Other(value) => match value.as_str() {
            Some(text) if width(&quote(text)) > WIDTH => {
                // At the top, the parts need brackets to be one value.
                let place = Place {
                    column: 1,
                    closers: 1,
                };
                match &parts(text, place)[..] {
                    [whole] => writer.out.write_all(whole.as_bytes()),
                    parts => write!(writer.out, "({})", parts.join("\n ")),
                }
            }
            _ => writer.value(value, Place::default()),
        },
    }
}

fn width(text: &str) -> usize {
    text.chars().count()
}

fn labelled<'a>(entries: impl IntoIterator<Item = (View<'a>, View<'a>)>) -> Vec<Member<'a>> {
    let with_label = |(key, value)| (python::repr(key) + ": ", value);
    sorted(entries).into_iter().map(with_label).collect()
}

impl<W: Write> Writer<'_, W> {
    fn value(&mut self, value: View<'_>, place: Place) -> io::Result<()> {
        match value.node() {
            Node::List(items) => {
                let members = Vec::from_iter(items.map(|item| (String::new(), item)));
                self.collection(["[", "]"], &members, place)
            }
            Node::Map(entries) => self.collection(["{", "}"], &labelled(entries), place),
            Node::Str(text) if place.column + width(&quote(text)) + place.closers > WIDTH => {
                let separator = format!("\n{:1$}", "", place.column);
                self.out
                    .write_all(parts(text, place).join(&separator).as_bytes())
            }
            _ => self.out.write_all(python::repr(value).as_bytes()),
        }
    }

    fn collection(
        &mut self,
        brackets: [&str; 2],
        members: &[Member<'_>],
        place: Place,
    ) -> io::Result<()> {
        // Each member comes with a comma and a space, or with the brackets.
        let mut ends = members
            .iter()
            .scan(place.column + place.closers, |end, (label, value)| {
                *end += width(label) + width(&python::repr(*value)) + 2;
                Some(*end)
            });
        let fits = ends.all(|end| end <= WIDTH);
        let column = place.column + self.indent;
        self.out.write_all(brackets[0].as_bytes())?;
        if !fits {
            spaces(self.out, self.indent.saturating_sub(1))?;
        }
        for (position, (label, member)) in members.iter().enumerate() {
            if position > 0 {
                self.out.write_all(if fits { b", " } else { b",\n" })?;
                spaces(self.out, if fits { 0 } else { column })?;
            }
            self.out.write_all(label.as_bytes())?;
            let is_last = position + 1 == members.len();
            let own = Place {
                column: column + width(label),
                closers: if is_last { place.closers + 1 } else { 1 },
            };
            self.value(*member, if fits { Place::default() } else { own })?;
        }
        self.out.write_all(brackets[1].as_bytes())
    }
}

/// `text` in quoted parts: one for each line, and more for a line that is too long.
fn parts(text: &str, place: Place) -> Vec<String> {
    let room = WIDTH.saturating_sub(place.column);
    let mut starts =
        Vec::from_iter(python::lines(text).map(|line| line.as_ptr().addr() - text.as_ptr().addr()));
    starts.push(text.len());
    let mut parts = Vec::new();
    for &[start, end] in starts.array_windows() {
        let mut part = start;
        let mut word = start;
        while word < end {
            let after_word = text[word..end].trim_start_matches(|c| !python::is_space(c));
            let next = end - after_word.trim_start_matches(python::is_space).len();
            let closers = if next == text.len() { place.closers } else { 0 };
            if word > part && width(&quote(&text[part..next])) + closers > room {
                parts.push(quote(&text[part..word]));
                part = word;
            }
            word = next;
        }
        parts.push(quote(&text[part..end]));
    }
    if parts.is_empty() {
        parts.push(quote(""));
    }
    parts
}
