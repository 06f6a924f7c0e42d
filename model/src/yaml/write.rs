//! Writing YAML through a port of libyaml, which is what Salt uses, so quoting and folding are the same.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};

use super::scalar::is_plain_text;
use crate::{Node, View, python};

/// How collections are laid out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// A line for each member, indented by this many spaces.
    Block(u8),
    /// The members in brackets, with commas between them.
    Flow,
}

/// Writes one document, with the keys of its maps sorted.
pub fn write(out: &mut impl Write, value: View<'_>, style: Style) -> io::Result<()> {
    document(out, style, |yaml| yaml.value(value))
}

/// Writes one document, with the keys of its maps in their own order.
pub fn write_unsorted(out: &mut impl Write, value: View<'_>, style: Style) -> io::Result<()> {
    document(out, style, |yaml| {
        yaml.sorts_keys = false;
        yaml.value(value)
    })
}

/// Like [`write()`], for a map that is given by its entries.
pub fn write_map(
    out: &mut impl Write,
    entries: Vec<(View<'_>, View<'_>)>,
    style: Style,
) -> io::Result<()> {
    document(out, style, |yaml| yaml.map(entries))
}

fn document(
    out: &mut impl Write,
    style: Style,
    body: impl FnOnce(&mut Yaml<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut emitter = Emitter::new();
    emitter.set_output(out);
    emitter.set_unicode(true);
    if let Style::Block(spaces) = style {
        emitter.set_indent(spaces.into());
    }
    let is_flow = style == Style::Flow;
    let mut yaml = Yaml {
        emitter,
        is_flow,
        sorts_keys: true,
    };
    yaml.emit(Event::stream_start(Encoding::Utf8))?;
    yaml.emit(Event::document_start(None, &[], true))?;
    body(&mut yaml)?;
    yaml.emit(Event::document_end(true))?;
    yaml.emit(Event::stream_end())
}

struct Yaml<'w> {
    emitter: Emitter<'w>,
    is_flow: bool,
    sorts_keys: bool,
}

impl Yaml<'_> {
    fn value(&mut self, value: View<'_>) -> io::Result<()> {
        match value.node() {
            Node::Map(entries) => self.map(entries.collect()),
            Node::List(items) => {
                let style = if self.is_flow {
                    SequenceStyle::Flow
                } else {
                    SequenceStyle::Block
                };
                self.emit(Event::sequence_start(None, None, true, style))?;
                for item in items {
                    self.value(item)?;
                }
                self.emit(Event::sequence_end())
            }
            Node::Str(text) => self.scalar(text, is_plain_text(text)),
            Node::Null => self.scalar("null", true),
            Node::Bool(flag) => self.scalar(&flag.to_string(), true),
            Node::Float(number) => self.scalar(&float(number), true),
            Node::Bytes(bytes) => {
                // 57 bytes fill a line of 76 characters.
                let text: String = bytes
                    .chunks(57)
                    .map(|line| BASE64_STANDARD.encode(line) + "\n")
                    .collect();
                let tag = Some("tag:yaml.org,2002:binary");
                self.emit(Event::scalar(
                    None,
                    tag,
                    &text,
                    false,
                    false,
                    ScalarStyle::Literal,
                ))
            }
            // Inside brackets a timestamp needs quotes, and then a tag to remain a timestamp.
            Node::DateTime(moment) => {
                let text = moment.to_string();
                let style = ScalarStyle::Plain;
                self.emit(Event::scalar(None, None, &text, true, false, style))
            }
            _ => self.scalar(&python::str(value), true),
        }
    }

    fn map(&mut self, mut entries: Vec<(View<'_>, View<'_>)>) -> io::Result<()> {
        if self.sorts_keys {
            python::sort_by_key(&mut entries);
        }
        let style = if self.is_flow {
            MappingStyle::Flow
        } else {
            MappingStyle::Block
        };
        self.emit(Event::mapping_start(None, None, true, style))?;
        for (key, value) in entries {
            self.value(key)?;
            self.value(value)?;
        }
        self.emit(Event::mapping_end())
    }

    fn scalar(&mut self, text: &str, may_be_plain: bool) -> io::Result<()> {
        self.emit(Event::scalar(
            None,
            None,
            text,
            may_be_plain,
            true,
            ScalarStyle::Plain,
        ))
    }

    fn emit(&mut self, event: Event) -> io::Result<()> {
        let emitted = self.emitter.emit(event);
        emitted.map_err(|error| io::Error::try_from(error).unwrap_or_else(io::Error::other))
    }
}

/// YAML 1.1 needs a dot in every float.
fn float(number: f64) -> String {
    let text = python::float(number)
        .replace("nan", ".nan")
        .replace("inf", ".inf");
    if text.contains('.') {
        text
    } else {
        text.replace('e', ".0e")
    }
}
