//! Salt's `key` outputter.

use std::collections::BTreeMap;
use std::io::{self, Write};

use salt_rs_fleet::keys::KeyState;
use salt_rs_model::{Document, Fields, MsgpackError, Pack};

use super::nested::RESET;
use crate::console::without_controls;

/// Names under headings. The heading `None` is for the master's own keys.
#[derive(Default)]
pub(crate) struct KeyListing(BTreeMap<Option<KeyState>, Vec<Line>>);

/// A name, and perhaps its fingerprint or its key.
type Line = (String, Option<String>);

impl KeyListing {
    /// Shows a heading even if nothing comes under it.
    pub(crate) fn section(&mut self, state: Option<KeyState>) -> &mut Vec<Line> {
        self.0.entry(state).or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn document(&self) -> Result<Document, MsgpackError> {
        let section = |(state, lines): (&Option<KeyState>, &Vec<Line>)| {
            let names = match lines.first() {
                Some((_, Some(_))) => Fields::from_iter(lines.iter().cloned()).packed(),
                _ => Vec::from_iter(lines.iter().map(|(name, _)| name)).packed(),
            };
            Ok((state.map_or("local", KeyState::folder).packed()?, names?))
        };
        self.0
            .iter()
            .map(section)
            .collect::<Result<_, _>>()
            .map(Document::Map)
    }

    pub(super) fn write(&self, out: &mut impl Write, is_coloured: bool) -> io::Result<()> {
        let mut line = |code: &str, text: &str| {
            if is_coloured {
                writeln!(out, "\x1b[0;{code}m{text}{RESET}")
            } else {
                writeln!(out, "{text}")
            }
        };
        for (state, lines) in &self.0 {
            let (heading, colour) = match state {
                None => ("Local", "35"),
                Some(KeyState::Accepted) => ("Accepted", "32"),
                Some(KeyState::Denied) => ("Denied", "35"),
                Some(KeyState::Pending) => ("Unaccepted", "31"),
                Some(KeyState::Rejected) => ("Rejected", "34"),
            };
            line(&format!("1;{colour}"), &format!("{heading} Keys:"))?;
            for (name, detail) in lines {
                let detail = detail.as_ref().map(|text| {
                    Vec::from_iter(
                        text.split('\n')
                            .map(|line| without_controls(line.trim_end_matches('\r'))),
                    )
                    .join("\n")
                });
                let detail = detail.map(|text| format!(":  {text}")).unwrap_or_default();
                line(colour, &format!("{}{detail}", without_controls(name)))?;
            }
        }
        out.flush()
    }
}
