//! The two outputters that print values as Python does: `txt` and `raw`.
//!
//! Scripts get text exactly as it is stored. A terminal gets it without control characters.

use std::io::{self, Write};

use salt_rs_model::python::{self, lines, sorted, spaces};
use salt_rs_model::{Node, View};

use super::Top;
use crate::console::without_controls;

/// The width that Python's `pprint` fills.
const WIDTH: usize = 80;

pub(super) fn write_txt(out: &mut impl Write, top: Top<'_>, is_terminal: bool) -> io::Result<()> {
    match top {
        Top::Map(entries) => entries.into_iter().try_for_each(|(key, value)| {
            let key = python::str(key);
            let value = python::str(value);
            lines(&value)
                .try_for_each(|line| write_text(out, &format!("{key}: {line}\n"), is_terminal))
        }),
        Top::Other(value) => match value.as_str() {
            Some(text) => write_text(out, text, is_terminal),
            None => pretty_print(out, value, 0, 0),
        },
    }
}

pub(super) fn write_raw(out: &mut impl Write, top: Top<'_>, is_terminal: bool) -> io::Result<()> {
    match top {
        Top::Other(value) => write_text(out, &python::str(value), is_terminal),
        Top::Map(entries) => {
            write!(out, "{{")?;
            for (position, (key, value)) in entries.into_iter().enumerate() {
                let comma = if position == 0 { "" } else { ", " };
                write!(out, "{comma}{}: {}", python::repr(key), python::repr(value))?;
            }
            write!(out, "}}")
        }
    }
}

fn write_text(out: &mut impl Write, text: &str, is_terminal: bool) -> io::Result<()> {
    if is_terminal {
        lines(text).try_for_each(|line| writeln!(out, "{}", without_controls(line)))
    } else {
        out.write_all(text.as_bytes())
    }
}

/// Python's `pprint`, except that a long string stays whole. A collection that does not fit, with
/// `closers` more characters after it, gets a line for each member.
fn pretty_print(
    out: &mut impl Write,
    value: View<'_>,
    column: usize,
    closers: usize,
) -> io::Result<()> {
    let (brackets, members): (_, Vec<_>) = match value.node() {
        Node::List(items) => (
            ["[", "]"],
            items.map(|item| (String::new(), item)).collect(),
        ),
        Node::Map(entries) => {
            let labelled = |(key, value)| (python::repr(key) + ": ", value);
            (
                ["{", "}"],
                sorted(entries).into_iter().map(labelled).collect(),
            )
        }
        _ => return out.write_all(python::repr(value).as_bytes()),
    };
    let fits = column + python::repr(value).chars().count() + closers <= WIDTH;
    out.write_all(brackets[0].as_bytes())?;
    for (position, (label, member)) in members.iter().enumerate() {
        if position > 0 {
            out.write_all(if fits { b", " } else { b",\n" })?;
            spaces(out, if fits { 0 } else { column + 1 })?;
        }
        out.write_all(label.as_bytes())?;
        let closers = if position + 1 == members.len() {
            closers + 1
        } else {
            1
        };
        pretty_print(out, *member, column + 1 + label.chars().count(), closers)?;
    }
    out.write_all(brackets[1].as_bytes())
}
