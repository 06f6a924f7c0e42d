//! The default outputter: an indented tree with sorted keys.

use std::io::{self, Write};

use salt_rs_model::python::{self, lines, sorted, spaces};
use salt_rs_model::{Node, View};

use super::{Entry, Top};
use crate::console::without_controls;

pub(super) const RED: &str = "\x1b[0;31m";
pub(super) const CYAN: &str = "\x1b[0;36m";
pub(super) const GREEN: &str = "\x1b[0;32m";
pub(super) const YELLOW: &str = "\x1b[0;1;33m";
pub(super) const RESET: &str = "\x1b[0;0m";

pub(super) fn write(
    out: &mut impl Write,
    top: Top<'_>,
    indent: usize,
    is_coloured: bool,
    has_failed: bool,
) -> io::Result<()> {
    let (key_colour, branch_colour) = if has_failed {
        (RED, RED)
    } else {
        (CYAN, GREEN)
    };
    let mut nested = Nested {
        out,
        is_coloured,
        key_colour,
        branch_colour,
    };
    match top {
        Top::Map(entries) => nested.map(entries, indent),
        Top::Other(value) => nested.value(value, indent, ""),
    }
}

struct Nested<W> {
    out: W,
    is_coloured: bool,
    key_colour: &'static str,
    branch_colour: &'static str,
}

impl<W: Write> Nested<W> {
    fn value(&mut self, value: View<'_>, indent: usize, bullet: &str) -> io::Result<()> {
        match value.node() {
            Node::Map(entries) => self.map(entries, indent),
            Node::List(mut items) => items.try_for_each(|item| match item.node() {
                Node::List(_) | Node::Map(_) => {
                    self.line(indent, self.branch_colour, ["", "|_", ""])?;
                    self.value(item, indent + 2, "")
                }
                _ => self.value(item, indent, "- "),
            }),
            Node::Str(text) => lines(text).enumerate().try_for_each(|(position, line)| {
                let lead = if position == 0 {
                    bullet
                } else {
                    &"  "[..bullet.len()]
                };
                self.line(indent, GREEN, [lead, line, ""])
            }),
            _ => self.line(indent, YELLOW, [bullet, &python::str(value), ""]),
        }
    }

    fn map<'a>(
        &mut self,
        entries: impl IntoIterator<Item = Entry<'a>>,
        indent: usize,
    ) -> io::Result<()> {
        if indent > 0 {
            self.line(indent, self.key_colour, ["", "----------", ""])?;
        }
        for (key, value) in sorted(entries) {
            self.line(indent, self.key_colour, ["", &python::str(key), ":"])?;
            self.value(value, indent + 4, "")?;
        }
        Ok(())
    }

    /// The colour covers the lead and the text, but not what ends the line.
    fn line(
        &mut self,
        indent: usize,
        colour: &str,
        [lead, text, end]: [&str; 3],
    ) -> io::Result<()> {
        let (colour, reset) = if self.is_coloured {
            (colour, RESET)
        } else {
            ("", "")
        };
        spaces(&mut self.out, indent)?;
        [colour, lead, &without_controls(text), reset, end, "\n"]
            .into_iter()
            .try_for_each(|piece| self.out.write_all(piece.as_bytes()))
    }
}
