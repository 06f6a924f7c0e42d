//! Salt's outputters. Each writes as it reads, so a fleet's worth of grains is never held as text.

mod json;
mod nested;
mod text;
mod trim;
mod yaml;

use std::borrow::Cow;
use std::fs::OpenOptions;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use salt_rs_fleet::runners::Document;
use salt_rs_model::{Config, Node, View, python};

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::OutputFlags;
use trim::TrimEnd;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outputter {
    Nested,
    Json,
    Yaml,
    Txt,
    Raw,
    Quiet,
}

pub(crate) const NAMES: [(&str, Outputter); 6] = [
    ("nested", Outputter::Nested),
    ("json", Outputter::Json),
    ("yaml", Outputter::Yaml),
    ("txt", Outputter::Txt),
    ("raw", Outputter::Raw),
    ("quiet", Outputter::Quiet),
];

#[derive(Clone, Copy)]
enum Indent {
    Default,
    Spaces(u8),
    OneLine,
    /// `output_indent: pretty` in the config: the default, with the keys of JSON sorted.
    Sorted,
}

type Entry<'a> = (View<'a>, View<'a>);

/// A document, with both kinds of top-level map in one shape.
enum Top<'a> {
    Map(Vec<Entry<'a>>),
    Other(View<'a>),
}

pub(crate) struct Printer {
    outputter: Outputter,
    indent: Indent,
    file: Option<PathBuf>,
    appends: bool,
    is_terminal: bool,
    is_coloured: bool,
}

impl Printer {
    pub(crate) fn new(
        flags: &OutputFlags,
        config: &Config,
        console: &Console,
    ) -> Result<Self, Failure> {
        let outputter = match flags.out.clone().or(config.text("output")?).as_deref() {
            // Salt's `highstate` prints anything but a state run as `nested` does.
            None | Some("" | "highstate") => Outputter::Nested,
            Some("text") => Outputter::Txt,
            Some(name) => match NAMES.into_iter().find(|(known, _)| *known == name) {
                Some((_, outputter)) => outputter,
                None => {
                    console.line(&format!(
                        "[ERROR   ] Invalid outputter {name} specified, fall back to nested"
                    ));
                    Outputter::Nested
                }
            },
        };
        let by_number = |spaces: i8| spaces.try_into().map_or(Indent::OneLine, Indent::Spaces);
        let indent = match (flags.out_indent, config.text("output_indent")?.as_deref()) {
            (Some(spaces), _) => by_number(spaces),
            (None, Some("pretty")) => Indent::Sorted,
            (None, _) => {
                (config.number("output_indent", -1..=i8::MAX)?).map_or(Indent::Default, by_number)
            }
        };
        let is_terminal = flags.out_file.is_none() && io::stdout().is_terminal();
        let is_colour_wanted = !flags.no_color
            && config.flag("color")?.unwrap_or(true)
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Ok(Self {
            outputter,
            indent,
            file: flags.out_file.clone(),
            appends: flags.out_file_append,
            is_terminal,
            is_coloured: flags.force_color || is_terminal && is_colour_wanted,
        })
    }

    pub(crate) fn print(&self, document: &Document) -> Result<(), Failure> {
        let Some(path) = &self.file else {
            return written(self.write(document, &mut io::stdout().lock()), "the output");
        };
        let mut options = OpenOptions::new();
        options
            .create(true)
            .write(true)
            .append(self.appends)
            .truncate(!self.appends);
        // The result may be pillar.
        let file = options.mode(0o600).open(path);
        let outcome = file.and_then(|mut file| self.write(document, &mut file));
        written(outcome, &path.display().to_string())
    }

    fn write(&self, document: &Document, sink: &mut dyn Write) -> io::Result<()> {
        let top = match document {
            Document::Map(entries) => {
                Top::Map(entries.iter().map(|(k, v)| (k.view(), v.view())).collect())
            }
            Document::Whole(value) => match value.view().as_map() {
                Some(entries) => Top::Map(entries.collect()),
                None => Top::Other(value.view()),
            },
        };
        let mut out = BufWriter::with_capacity(64 << 10, TrimEnd::new(sink));
        match self.outputter {
            Outputter::Nested => nested::write(&mut out, top, self.is_coloured)?,
            Outputter::Json => json::write(&mut out, top, self.indent)?,
            Outputter::Yaml => yaml::write(&mut out, top, self.indent)?,
            Outputter::Txt => text::write_txt(&mut out, top, self.is_terminal)?,
            Outputter::Raw => text::write_raw(&mut out, top, self.is_terminal)?,
            Outputter::Quiet => {}
        }
        out.into_inner()?.finish()
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn written(outcome: io::Result<()>, what: &str) -> Result<(), Failure> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::Failed.because(format!("cannot write {what}: {error}")))
        }
        _ => Ok(()),
    }
}

/// Sorts as Python does, or returns false where it would refuse: for keys of mixed types.
fn sort_comparable(entries: &mut [Entry<'_>]) -> bool {
    let number = |key: View<'_>| match key.node() {
        Node::Bool(flag) => Some(f64::from(flag)),
        Node::Int(number) => Some(number as f64),
        Node::Float(number) => Some(number),
        _ => None,
    };
    if entries.iter().all(|(key, _)| key.as_str().is_some()) {
        entries.sort_by_cached_key(|(key, _)| key.as_str());
    } else if entries.iter().all(|(key, _)| number(*key).is_some()) {
        let number = |key| number(key).unwrap_or_default();
        entries.sort_by(|(a, _), (b, _)| number(*a).total_cmp(&number(*b)));
    } else {
        return false;
    }
    true
}

/// Keys of mixed types go in the order of their text.
fn sorted<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<Entry<'a>> {
    let mut entries = Vec::from_iter(entries);
    if !sort_comparable(&mut entries) {
        entries.sort_by_cached_key(|(key, _)| Cow::into_owned(python::str(*key)));
    }
    entries
}

/// Python's `str.splitlines()`.
fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    let is_break =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        let end = text
            .find(is_break)
            .or((!text.is_empty()).then_some(text.len()))?;
        let (line, rest) = text.split_at(end);
        text = (rest
            .strip_prefix("\r\n")
            .or_else(|| rest.strip_prefix(is_break)))
        .unwrap_or(rest);
        Some(line)
    })
}

fn spaces(out: &mut impl Write, mut count: usize) -> io::Result<()> {
    const SPACES: [u8; 64] = [b' '; 64];
    while count > SPACES.len() {
        out.write_all(&SPACES)?;
        count -= SPACES.len();
    }
    out.write_all(&SPACES[..count])
}
