//! Salt's outputters. Each writes as it reads, so a fleet's worth of grains is never held as text.

mod json;
mod key;
mod nested;
mod text;
mod trim;
mod yaml;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use salt_rs_fleet::runners::Document;
use salt_rs_master::control::Event;
use salt_rs_model::{Config, Node, View, python};

use crate::console::{Console, without_controls};
use crate::exit::{Exit, Failure};
use crate::flags::OutputFlags;
pub(crate) use key::KeyListing;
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
    opened: OnceCell<File>,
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
            None | Some("" | "highstate" | "key") => Outputter::Nested,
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
            opened: OnceCell::new(),
            appends: flags.out_file_append,
            is_terminal,
            is_coloured: flags.force_color || is_terminal && is_colour_wanted,
        })
    }

    /// Whether a program reads the output, so that stdout must hold data alone.
    pub(crate) fn is_for_programs(&self) -> bool {
        self.outputter != Outputter::Nested
    }

    pub(crate) fn print(&self, document: &Document) -> Result<(), Failure> {
        self.print_result(document, false)
    }

    /// The keys of a result that `has_failed` are red.
    pub(crate) fn print_result(
        &self,
        document: &Document,
        has_failed: bool,
    ) -> Result<(), Failure> {
        self.with_sink(|sink| self.write(document, has_failed, sink))
    }

    pub(crate) fn print_keys(&self, listing: &KeyListing) -> Result<(), Failure> {
        match self.is_for_programs() {
            true => self.print(
                &listing
                    .document()
                    .map_err(|error| Exit::Failed.because(error))?,
            ),
            false => {
                self.with_sink(|sink| listing.write(&mut BufWriter::new(sink), self.is_coloured))
            }
        }
    }

    /// Prints words that go with the data: on stdout as Salt does, unless a program is reading that.
    pub(crate) fn say(&self, console: &Console, text: &str) -> Result<(), Failure> {
        for line in text.split('\n') {
            match self.is_for_programs() {
                true if line.is_empty() => {}
                true => console.line(line),
                false => written(
                    console.above_progress(|| writeln!(io::stdout(), "{}", without_controls(line))),
                    "the output",
                )?,
            }
        }
        Ok(())
    }

    /// Shows now, before a job is sent, whether its output has anywhere to go.
    pub(crate) fn open(&self) -> Result<(), Failure> {
        self.with_sink(|_| Ok(()))
    }

    fn with_sink(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Failure> {
        match &self.file {
            None => written(write(&mut io::stdout().lock()), "the output"),
            Some(path) => written(
                self.file(path).and_then(|mut file| write(&mut file)),
                &path.display().to_string(),
            ),
        }
    }

    fn file(&self, path: &Path) -> io::Result<&File> {
        if let Some(file) = self.opened.get() {
            return Ok(file);
        }
        let mut options = OpenOptions::new();
        options
            .create(true)
            .write(true)
            .append(self.appends)
            .truncate(!self.appends);
        // The result may be pillar.
        options
            .mode(0o600)
            .open(path)
            .map(|file| self.opened.get_or_init(|| file))
    }

    fn write(&self, document: &Document, has_failed: bool, sink: &mut dyn Write) -> io::Result<()> {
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
            Outputter::Nested => nested::write(&mut out, top, self.is_coloured, has_failed)?,
            Outputter::Json => json::write(&mut out, top, self.indent)?,
            Outputter::Yaml => yaml::write(&mut out, top, self.indent)?,
            Outputter::Txt => text::write_txt(&mut out, top, self.is_terminal)?,
            Outputter::Raw => text::write_raw(&mut out, top, self.is_terminal)?,
            Outputter::Quiet => {}
        }
        out.into_inner()?.finish()
    }
}

/// The tag, a tab, and the data as JSON.
pub(crate) fn print_event(event: &Event, is_pretty: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write!(out, "{}\t", without_controls(&event.tag).replace('\t', " "))?;
    json::write(
        &mut out,
        Top::Other(event.data.view()),
        if is_pretty {
            Indent::Sorted
        } else {
            Indent::OneLine
        },
    )?;
    writeln!(out)?;
    out.flush()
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
