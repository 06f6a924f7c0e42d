//! The outputter for state runs: a block or a line for each state, and a summary for each minion.

use std::io::{self, Write};

use salt_rs_model::{Config, Node, View, python};

use super::Top;
use super::nested::{self, CYAN, GREEN, RED, RESET, YELLOW};
use crate::console::without_controls;
use crate::exit::{Exit, Failure};
use crate::flags::OutputFlags;

const LIGHT_RED: &str = "\x1b[0;1;31m";
/// Where values start.
const MARGIN: &str = "              ";

/// Which states get one line, and not a block.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Full,
    Terse,
    /// All but the failed.
    Mixed,
    /// Those that succeeded and changed nothing.
    Changes,
    /// Those whose result is in `state_output_terse`.
    Filter,
}

pub(super) struct Options {
    mode: Mode,
    names_by_id: bool,
    shows_unchanged: bool,
    shows_times: bool,
    terse_results: Vec<String>,
    hidden_results: Vec<String>,
}

impl Options {
    pub(super) fn new(flags: &OutputFlags, config: &Config) -> Result<Self, Failure> {
        let mut config = config.clone();
        for (name, flag) in [
            ("state_output", &flags.state_output),
            ("state_verbose", &flags.state_verbose),
        ] {
            flag.as_deref().inspect(|value| config.set(name, *value));
        }
        let kind = |error: salt_rs_model::ConfigError| {
            if error.is_about_override() {
                Exit::Usage.because(error)
            } else {
                error.into()
            }
        };
        let name = config
            .text("state_output")?
            .unwrap_or_else(|| "full".into())
            .to_lowercase();
        let mode = match name.trim_end_matches("_id") {
            "full" => Mode::Full,
            "terse" => Mode::Terse,
            "mixed" => Mode::Mixed,
            "changes" => Mode::Changes,
            "filter" => Mode::Filter,
            _ => {
                return Err(kind(config.error(
                    "state_output",
                    "expected full, terse, mixed, changes or filter, each with or without _id",
                )));
            }
        };
        let results = |name| {
            Ok::<_, Failure>(
                config
                    .texts(name)?
                    .iter()
                    .flat_map(|text| text.split(','))
                    .map(String::from)
                    .collect(),
            )
        };
        Ok(Self {
            mode,
            names_by_id: name.ends_with("_id"),
            shows_unchanged: config.flag("state_verbose").map_err(kind)? != Some(false)
                && config.flag("state_output_diff")? != Some(true),
            shows_times: config.flag("state_output_profile")?.unwrap_or(true),
            terse_results: results("state_output_terse")?,
            hidden_results: results("state_output_exclude")?,
        })
    }
}

pub(super) fn write(
    out: &mut impl Write,
    top: Top<'_>,
    options: &Options,
    is_coloured: bool,
) -> io::Result<()> {
    let Top::Map(minions) = top else {
        return nested::write(out, top, 0, is_coloured, false);
    };
    let mut writer = Writer {
        out,
        options,
        is_coloured,
    };
    minions
        .into_iter()
        .try_for_each(|(id, result)| writer.minion(id, result))
}

struct State<'a> {
    /// The module, the id, the name and the function.
    parts: [&'a str; 4],
    fields: View<'a>,
    /// `None` in a test run, for one that would change something.
    result: Option<bool>,
    changes: Option<View<'a>>,
}

impl<'a> State<'a> {
    fn read((key, fields): (View<'a>, View<'a>)) -> Option<Self> {
        let (module, rest) = key.as_str()?.split_once("_|-")?;
        let (id, rest) = rest.split_once("_|-")?;
        let result = fields.get("result")?;
        let (name, function) = rest.rsplit_once("_|-")?;
        Some(Self {
            parts: [module, id, name, function],
            result: (!matches!(result.node(), Node::Null)).then(|| result.is_truthy()),
            changes: fields.get("changes").filter(|changes| changes.is_truthy()),
            fields,
        })
    }

    fn text(&self, name: &str) -> Option<String> {
        self.fields.get(name).map(|value| python::str(value).into())
    }

    fn is_unchanged(&self) -> bool {
        self.result == Some(true) && self.changes.is_none()
    }

    fn colour(&self) -> &'static str {
        match self.result {
            Some(true) if self.changes.is_none() => GREEN,
            Some(true) => CYAN,
            Some(false) => RED,
            None => YELLOW,
        }
    }

    fn warnings(&self) -> Option<String> {
        Some(Vec::from_iter(self.fields.get("warnings")?.as_list()?.map(python::str)).join("\n"))
    }

    fn milliseconds(&self) -> f64 {
        self.text("duration")
            .and_then(|time| time.trim_end_matches(" ms").parse().ok())
            .unwrap_or(0.0)
    }
}

struct Writer<'a, W> {
    out: &'a mut W,
    options: &'a Options,
    is_coloured: bool,
}

impl<W: Write> Writer<'_, W> {
    fn painted(&self, colour: &str, text: &str) -> String {
        let text = Vec::from_iter(text.split('\n').map(without_controls)).join("\n");
        if self.is_coloured {
            format!("{colour}{text}{RESET}")
        } else {
            text
        }
    }

    fn line(&mut self, colour: &str, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.painted(colour, text))
    }

    fn minion(&mut self, id: View<'_>, result: View<'_>) -> io::Result<()> {
        let name = python::str(id).replace('\n', "?");
        if let Some(errors) = result.as_list() {
            self.line(LIGHT_RED, &format!("{name}:\n    Data failed to compile:"))?;
            return errors.into_iter().try_for_each(|error| {
                self.line(
                    LIGHT_RED,
                    &format!("----------\n    {}", python::str(error)),
                )
            });
        }
        // What is no state run is printed whole, where Salt would drop the parts that it does not know.
        let Some(mut states) = result
            .as_map()
            .and_then(|states| states.map(State::read).collect::<Option<Vec<_>>>())
        else {
            return nested::write(
                self.out,
                Top::Map(vec![(id, result)]),
                0,
                self.is_coloured,
                false,
            );
        };
        states.sort_by_key(|state| {
            state
                .fields
                .get("__run_num__")
                .and_then(View::as_int::<i64>)
        });
        self.line(
            states
                .iter()
                .rfind(|state| state.result != Some(true))
                .map_or(GREEN, State::colour),
            &format!("{name}:"),
        )?;
        // As in Salt, the summary counts only the warnings of blocks.
        let mut warned = 0;
        for state in states
            .iter()
            .filter(|state| self.options.shows_unchanged || !state.is_unchanged())
        {
            let is_among = |results: &[String]| {
                state
                    .text("result")
                    .is_some_and(|own| results.contains(&own))
            };
            match self.options.mode {
                Mode::Terse => self.terse(state)?,
                Mode::Mixed if state.result != Some(false) => self.terse(state)?,
                Mode::Changes if state.is_unchanged() => self.terse(state)?,
                Mode::Filter if is_among(&self.options.terse_results) => self.terse(state)?,
                Mode::Filter if is_among(&self.options.hidden_results) => {}
                _ => {
                    warned += usize::from(state.warnings().is_some());
                    self.block(state)?;
                }
            }
        }
        self.summary(&name, &states, warned)
    }

    fn times(&self, state: &State<'_>) -> Option<(String, String)> {
        let started = state
            .text("start_time")
            .filter(|_| self.options.shows_times)?;
        Some((
            started,
            state
                .text("duration")
                .map(|time| time + " ms")
                .unwrap_or_default(),
        ))
    }

    fn terse(&mut self, state: &State<'_>) -> io::Result<()> {
        let [module, id, name, function] = state.parts;
        let result = match state.result {
            Some(true) if state.changes.is_none() => "Clean",
            Some(true) => "Changed",
            Some(false) => "Failed",
            None => "Differs",
        };
        let warnings = state
            .warnings()
            .map(|text| self.painted(LIGHT_RED, &format!("Warnings:\n{text}")))
            .unwrap_or_default();
        let times = self
            .times(state)
            .map(|(started, duration)| format!(" - Started: {started} - Duration: {duration}"))
            .unwrap_or_default();
        let name = if self.options.names_by_id { id } else { name };
        write!(self.out, "{warnings} ")?;
        self.line(
            state.colour(),
            &format!(" Name: {name} - Function: {module}.{function} - Result: {result}{times}"),
        )
    }

    fn block(&mut self, state: &State<'_>) -> io::Result<()> {
        let [module, id, name, function] = state.parts;
        let colour = state.colour();
        let comment = state
            .text("comment")
            .unwrap_or_default()
            .trim()
            .replace('\n', &format!("\n{MARGIN}"));
        let (started, duration) = self.times(state).unzip();
        let rows = [
            ("ID", Some(id.into())),
            ("Function", Some(format!("{module}.{function}"))),
            (
                "Name",
                (name != id && !self.options.names_by_id).then(|| name.into()),
            ),
            ("Result", state.text("result")),
            ("Comment", Some(comment)),
            ("Started", started),
            ("Duration", duration),
        ];
        self.line(colour, "----------")?;
        for (label, text) in rows
            .into_iter()
            .filter_map(|(label, text)| Some((label, text?)))
        {
            write!(self.out, "    ")?;
            self.line(colour, &format!("{label:>8}: {text}"))?;
        }
        self.line(colour, "     Changes:   ")?;
        if let Some(changes) = state.changes {
            let mut text = Vec::new();
            nested::write(
                &mut text,
                Top::Other(changes),
                MARGIN.len(),
                self.is_coloured,
                false,
            )?;
            writeln!(self.out, "{}", String::from_utf8_lossy(&text).trim_end())?;
        }
        state.warnings().map_or(Ok(()), |text| {
            self.line(LIGHT_RED, &format!("    Warnings: {}", wrapped(&text)))
        })
    }

    fn summary(&mut self, name: &str, states: &[State<'_>], warned: usize) -> io::Result<()> {
        let count = |is_counted: fn(&State<'_>) -> bool| {
            states.iter().filter(|state| is_counted(state)).count()
        };
        let [succeeded, failed, not_run] = [
            |state: &State<'_>| state.result == Some(true),
            |state: &State<'_>| state.result == Some(false),
            |state: &State<'_>| state.result.is_none(),
        ]
        .map(count);
        let changed = count(|state| state.changes.is_some());
        let width = 11
            + [succeeded, failed, not_run, warned]
                .iter()
                .max()
                .filter(|_| !states.is_empty())
                .map_or(0, |most| most.to_string().len());
        let row =
            |label: &str, count: usize| format!("{label}: {count:>0$}", width - label.len() - 2);
        let rule = "-".repeat(width);

        self.line(CYAN, &format!("\nSummary for {name}\n{rule}"))?;
        let notes = [(YELLOW, "unchanged", not_run), (GREEN, "changed", changed)]
            .into_iter()
            .filter(|note| note.2 > 0);
        let notes = Vec::from_iter(
            notes.map(|(colour, label, count)| self.painted(colour, &format!("{label}={count}"))),
        )
        .join(", ");
        let notes = if notes.is_empty() {
            notes
        } else {
            format!(" ({notes})")
        };
        writeln!(
            self.out,
            "{}{notes}",
            self.painted(GREEN, &row("Succeeded", succeeded + not_run))
        )?;
        self.line(if failed > 0 { RED } else { CYAN }, &row("Failed", failed))?;
        if warned > 0 {
            self.line(LIGHT_RED, &row("Warnings", warned))?;
        }
        self.line(
            CYAN,
            &format!("{rule}\nTotal states run: {:>1$}", states.len(), width - 7),
        )?;
        if !self.options.shows_times {
            return Ok(());
        }
        let (parallel, serial): (Vec<_>, Vec<_>) = states
            .iter()
            .partition(|state| state.fields.get("__parallel__").is_some());
        let total = serial
            .iter()
            .fold(0.0, |sum, state| sum + state.milliseconds())
            + parallel
                .into_iter()
                .map(State::milliseconds)
                .fold(0.0, f64::max);
        let (total, unit) = if total > 999.0 {
            (total / 1000.0, "s")
        } else {
            (total, "ms")
        };
        self.line(
            CYAN,
            &format!("Total run time: {total:>0$.3} {unit}", width - 5),
        )
    }
}

/// In lines of 80 characters, with the margin.
fn wrapped(text: &str) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split_whitespace() {
        match lines
            .last_mut()
            .filter(|line| MARGIN.len() + line.chars().count() + word.chars().count() < 80)
        {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{MARGIN}"))
}
