//! The two outputters that print values as Python does: `txt` and `raw`.
//!
//! Scripts get text exactly as it is stored. A terminal gets it without control characters.

use std::io::{self, Write};

use salt_rs_model::python::{self, lines};

use super::{Top, pprint};
use crate::console::without_controls;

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
            None => pprint::write(out, Top::Other(value), 1),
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
