//! The printing that only a master's commands do.

use std::io::{self, BufWriter, Write};

use salt_rs_master::events::Event;
use salt_rs_model::Document;

use super::{Columns, Indent, KeyListing, Outputter, Printer, Top, write_json, written};
use crate::console::{Console, without_controls};
use crate::exit::{Exit, Failure};

impl Printer {
    /// Whether a program reads the output, so that stdout must hold data alone.
    pub(crate) fn is_for_programs(&self) -> bool {
        !matches!(self.outputter, Outputter::Nested | Outputter::Highstate)
    }

    pub(crate) fn print(&self, document: &Document) -> Result<(), Failure> {
        self.print_result(document, false)
    }

    /// Whether one document must hold all the returns of a job.
    pub(crate) fn needs_all_at_once(&self) -> bool {
        matches!(
            self.outputter,
            Outputter::Table | Outputter::Csv | Outputter::Chart | Outputter::Ansible
        )
    }

    pub(crate) fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn draws_counts(&self) -> bool {
        self.outputter == Outputter::Chart || !self.is_chosen && self.is_terminal
    }

    pub(crate) fn print_named(
        &self,
        document: &Document,
        columns: Columns,
        is_chart: bool,
    ) -> Result<(), Failure> {
        let outputter = if is_chart {
            Outputter::Chart
        } else {
            self.outputter
        };
        self.with_sink(|sink| self.write(outputter, document, false, columns, sink))
    }

    pub(crate) fn print_lines(
        &self,
        lines: impl IntoIterator<Item = String>,
    ) -> Result<(), Failure> {
        self.with_sink(|sink| {
            lines
                .into_iter()
                .try_for_each(|line| writeln!(sink, "{}", without_controls(line.trim_end())))
        })
    }

    pub(crate) fn print_keys(&self, listing: &KeyListing) -> Result<(), Failure> {
        if self.is_for_programs() {
            self.print(
                &listing
                    .document()
                    .map_err(|error| Exit::Failed.because(error))?,
            )
        } else {
            self.with_sink(|sink| listing.write(&mut BufWriter::new(sink), self.is_coloured))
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
}

/// The tag, a tab, and the data as JSON.
pub(crate) fn print_event(event: &Event, is_pretty: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write!(out, "{}\t", without_controls(&event.tag).replace('\t', " "))?;
    write_json(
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
