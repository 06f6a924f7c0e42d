//! Salt's outputters. Each writes as it reads, so a fleet's worth of grains is never held as text.

#[cfg(feature = "master-core")]
mod ansible;
mod highstate;
#[cfg(feature = "master-core")]
mod key;
#[cfg(feature = "master-core")]
mod master;
mod nested;
mod pprint;
#[cfg(feature = "master-core")]
mod table;
mod text;
mod trim;

use std::cell::OnceCell;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use salt_rs_model::{Config, Document, View, json, yaml};

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::OutputFlags;
use trim::TrimEnd;
#[cfg(feature = "master-core")]
pub(crate) use {key::KeyListing, master::print_event};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outputter {
    Nested,
    Highstate,
    Json,
    Yaml,
    Txt,
    Raw,
    Pprint,
    Quiet,
    #[cfg(feature = "master-core")]
    Table,
    #[cfg(feature = "master-core")]
    Csv,
    #[cfg(feature = "master-core")]
    Chart,
    #[cfg(feature = "master-core")]
    Ansible,
}

pub(crate) const NAMES: &[(&str, Outputter)] = &[
    ("nested", Outputter::Nested),
    ("highstate", Outputter::Highstate),
    ("json", Outputter::Json),
    ("yaml", Outputter::Yaml),
    ("txt", Outputter::Txt),
    ("raw", Outputter::Raw),
    ("pprint", Outputter::Pprint),
    ("quiet", Outputter::Quiet),
    #[cfg(feature = "master-core")]
    ("table", Outputter::Table),
    #[cfg(feature = "master-core")]
    ("csv", Outputter::Csv),
    #[cfg(feature = "master-core")]
    ("chart", Outputter::Chart),
    #[cfg(feature = "master-core")]
    ("ansible", Outputter::Ansible),
];

#[derive(Clone, Copy)]
enum Indent {
    Default,
    Spaces(u8),
    OneLine,
    /// `output_indent: pretty` in the config: the default, with the keys of JSON sorted.
    Sorted,
}

/// What a table calls the keys of a map, and values that have no names of their own.
type Columns = [&'static str; 2];
const COLUMNS: Columns = ["minion", "value"];

type Entry<'a> = (View<'a>, View<'a>);

/// A document, with both kinds of top-level map in one shape.
enum Top<'a> {
    Map(Vec<Entry<'a>>),
    Other(View<'a>),
}

pub(crate) struct Printer {
    outputter: Outputter,
    /// If not, a minion may ask for `highstate`.
    is_chosen: bool,
    states: highstate::Options,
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
        let chosen = flags
            .out
            .clone()
            .or(config.text("output")?)
            .filter(|name| !name.is_empty());
        let outputter = match chosen.as_deref() {
            None | Some("key") => Outputter::Nested,
            Some("text") => Outputter::Txt,
            Some(name) => match NAMES.iter().copied().find(|(known, _)| *known == name) {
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
            is_chosen: chosen.is_some(),
            states: highstate::Options::new(flags, config)?,
            indent,
            file: flags.out_file.clone(),
            opened: OnceCell::new(),
            appends: flags.out_file_append,
            is_terminal,
            is_coloured: flags.force_color || is_terminal && is_colour_wanted,
        })
    }

    /// The keys of a result that `has_failed` are red.
    pub(crate) fn print_result(
        &self,
        document: &Document,
        has_failed: bool,
    ) -> Result<(), Failure> {
        self.with_sink(|sink| self.write(self.outputter, document, has_failed, COLUMNS, sink))
    }

    /// Whether returns that ask for the outputter `name` are shown as state runs.
    pub(crate) fn shows_states(&self, name: Option<&str>) -> bool {
        self.outputter == Outputter::Highstate || !self.is_chosen && name == Some("highstate")
    }

    pub(crate) fn print_states(&self, document: &Document) -> Result<(), Failure> {
        self.with_sink(|sink| self.write(Outputter::Highstate, document, false, COLUMNS, sink))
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
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options
            .open(path)
            .map(|file| self.opened.get_or_init(|| file))
    }

    fn write(
        &self,
        outputter: Outputter,
        document: &Document,
        has_failed: bool,
        #[cfg_attr(not(feature = "master-core"), expect(unused_variables))] columns: Columns,
        sink: &mut dyn Write,
    ) -> io::Result<()> {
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
        match outputter {
            Outputter::Nested => nested::write(&mut out, top, 0, self.is_coloured, has_failed)?,
            Outputter::Highstate => {
                highstate::write(&mut out, top, &self.states, self.is_coloured)?
            }
            Outputter::Json => write_json(&mut out, top, self.indent)?,
            Outputter::Yaml => write_yaml(&mut out, top, self.indent)?,
            Outputter::Txt => text::write_txt(&mut out, top, self.is_terminal)?,
            Outputter::Raw => text::write_raw(&mut out, top, self.is_terminal)?,
            Outputter::Pprint => match self.indent {
                Indent::Spaces(spaces) => pprint::write(&mut out, top, spaces.into())?,
                _ => pprint::write(&mut out, top, 1)?,
            },
            Outputter::Quiet => {}
            #[cfg(feature = "master-core")]
            Outputter::Table => table::write_table(&mut out, top, columns)?,
            #[cfg(feature = "master-core")]
            Outputter::Csv => table::write_csv(&mut out, top, columns)?,
            #[cfg(feature = "master-core")]
            Outputter::Chart => table::write_chart(&mut out, top, columns, self.is_coloured)?,
            #[cfg(feature = "master-core")]
            Outputter::Ansible => ansible::write(&mut out, top)?,
        }
        out.into_inner()?.finish()
    }
}

fn write_json(out: &mut impl Write, top: Top<'_>, indent: Indent) -> io::Result<()> {
    let style = json::Style {
        indent: match indent {
            Indent::Default | Indent::Sorted => Some(4),
            Indent::Spaces(spaces) => Some(spaces.into()),
            Indent::OneLine => None,
        },
        sorts_keys: matches!(indent, Indent::Sorted),
    };
    match top {
        Top::Map(entries) => json::write_map(out, entries, style),
        Top::Other(value) => json::write(out, value, style),
    }
}

fn write_yaml(out: &mut impl Write, top: Top<'_>, indent: Indent) -> io::Result<()> {
    let style = match indent {
        Indent::Spaces(spaces) => yaml::Style::Block(spaces),
        Indent::OneLine => yaml::Style::Flow,
        Indent::Default | Indent::Sorted => yaml::Style::Block(2),
    };
    match top {
        Top::Map(entries) => yaml::write_map(out, entries, style),
        Top::Other(value) => yaml::write(out, value, style),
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
