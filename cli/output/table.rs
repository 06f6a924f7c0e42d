//! Rows and columns: `table`, `csv`, and the bar chart.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Write};

use salt_rs_model::{Node, View, json, python};
use unicode_width::UnicodeWidthStr;

use super::nested::{CYAN, RESET};
use super::{Columns, Top};
use crate::console::without_controls;

/// A longer cell is printed whole, and does not widen its column.
const WIDEST_COLUMN: usize = 60;
const LONGEST_BAR: u128 = 40;

/// A row for each entry or member. The keys of those that are maps make the columns.
struct Grid<'a> {
    header: Vec<Cow<'a, str>>,
    rows: Vec<(Option<View<'a>>, View<'a>)>,
    columns: HashMap<Option<Cow<'a, str>>, usize>,
}

/// `None` names the column of values that are no maps.
fn fields(row: View<'_>) -> impl Iterator<Item = (Option<Cow<'_, str>>, View<'_>)> {
    let named = row
        .as_map()
        .into_iter()
        .flatten()
        .map(|(name, value)| (Some(python::str(name)), value));
    named.chain(row.as_map().is_none().then_some((None, row)))
}

impl<'a> Grid<'a> {
    /// `names` are for the keys, and for plain values.
    fn new(top: Top<'a>, names: Columns) -> Self {
        let (mut header, rows): (Vec<Cow<'_, str>>, Vec<_>) = match top {
            Top::Map(entries) => (
                vec![names[0].into()],
                entries
                    .into_iter()
                    .map(|(key, value)| (Some(key), value))
                    .collect(),
            ),
            Top::Other(value) => (
                Vec::new(),
                salt_rs_targeting::members(value)
                    .map(|member| (None, member))
                    .collect(),
            ),
        };
        let mut columns = HashMap::new();
        for (name, _) in rows.iter().flat_map(|(_, row)| fields(*row)) {
            columns.entry(name).or_insert_with_key(|name| {
                header.push(name.clone().unwrap_or(names[1].into()));
                header.len() - 1
            });
        }
        Self {
            header,
            rows,
            columns,
        }
    }

    /// The header first. `true` marks a number.
    fn lines(&self) -> impl Iterator<Item = Vec<(Cow<'a, str>, bool)>> {
        let rows = self.rows.iter().map(|(key, row)| {
            let mut cells = vec![(Cow::Borrowed(""), false); self.header.len()];
            let placed = fields(*row).map(|(name, value)| (self.columns[&name], value));
            for (column, value) in key.map(|key| (0, key)).into_iter().chain(placed) {
                cells[column] = (
                    cell(value),
                    matches!(value.node(), Node::Int(_) | Node::Float(_)),
                );
            }
            cells
        });
        let header = Vec::from_iter(self.header.iter().map(|name| (name.clone(), false)));
        (!header.is_empty())
            .then_some(header)
            .into_iter()
            .chain(rows)
    }
}

fn cell(value: View<'_>) -> Cow<'_, str> {
    match value.node() {
        Node::Null => "".into(),
        Node::List(items)
            if items
                .clone()
                .all(|item| item.as_list().is_none() && item.as_map().is_none()) =>
        {
            Vec::from_iter(items.map(python::str)).join(", ").into()
        }
        Node::List(_) | Node::Map(_) => {
            let mut text = Vec::new();
            // Writing to memory cannot fail.
            let _ = json::write(
                &mut text,
                value,
                json::Style {
                    indent: None,
                    sorts_keys: false,
                },
            );
            String::from_utf8_lossy(&text).into_owned().into()
        }
        _ => python::str(value),
    }
}

fn on_one_line(text: &str) -> Cow<'_, str> {
    if text.contains(['\n', '\t']) {
        without_controls(&text.replace(['\n', '\t'], " "))
            .into_owned()
            .into()
    } else {
        without_controls(text)
    }
}

fn fitting(text: &str) -> usize {
    on_one_line(text).width().min(WIDEST_COLUMN)
}

fn write_padded(out: &mut impl Write, text: &str, width: usize) -> io::Result<()> {
    let text = on_one_line(text);
    out.write_all(text.as_bytes())?;
    python::spaces(out, width.saturating_sub(text.width()) + 2)
}

pub(super) fn write_table(out: &mut impl Write, top: Top<'_>, names: Columns) -> io::Result<()> {
    let grid = Grid::new(top, names);
    let mut line = Vec::new();
    let mut widths = vec![0; grid.header.len()];
    for cells in grid.lines() {
        for (width, (text, _)) in widths.iter_mut().zip(cells) {
            *width = fitting(&text).max(*width);
        }
    }
    for cells in grid.lines() {
        line.clear();
        cells
            .iter()
            .zip(&widths)
            .try_for_each(|((text, _), width)| write_padded(&mut line, text, *width))?;
        out.write_all(line.trim_ascii_end())?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

pub(super) fn write_csv(out: &mut impl Write, top: Top<'_>, names: Columns) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    for cells in Grid::new(top, names).lines() {
        writer.write_record(
            cells
                .into_iter()
                .map(|(text, is_number)| if is_number { text.into() } else { inert(&text) }),
        )?;
    }
    writer.flush()
}

/// A spreadsheet runs a cell that starts like a formula, and in some locales starts a cell at each `;`.
fn inert(text: &str) -> String {
    let mut safe = String::new();
    for part in text.split_inclusive([';', '\n', '\t']) {
        let is_formula = part
            .trim_start()
            .trim_start_matches('"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula || safe.is_empty() && part.starts_with('\t') {
            safe.push('\'');
        }
        safe.extend(part.chars().map(|c| {
            if salt_rs_model::terminal::obeys(c) && !matches!(c, '\n' | '\t') {
                '?'
            } else {
                c
            }
        }));
    }
    safe
}

/// A bar for each entry of a map of counts. Anything else is a table.
pub(super) fn write_chart(
    out: &mut impl Write,
    top: Top<'_>,
    names: Columns,
    is_coloured: bool,
) -> io::Result<()> {
    let bars = match &top {
        Top::Map(entries) => entries
            .iter()
            .map(|(name, count)| Some((python::str(*name), count.as_int::<u64>()?)))
            .collect(),
        Top::Other(_) => None,
    };
    let Some::<Vec<_>>(bars) = bars else {
        return write_table(out, top, names);
    };
    let most = bars
        .iter()
        .map(|(_, count)| *count)
        .max()
        .unwrap_or(0)
        .max(1);
    let width = bars
        .iter()
        .map(|(name, _)| fitting(name))
        .max()
        .unwrap_or(0);
    let digits = most.to_string().len();
    let [colour, reset] = if is_coloured { [CYAN, RESET] } else { ["", ""] };
    for (name, count) in bars {
        write_padded(out, &name, width)?;
        let bar = "█".repeat((u128::from(count) * LONGEST_BAR).div_ceil(most.into()) as usize);
        writeln!(out, "{count:>digits$} {colour}{bar}{reset}")?;
    }
    Ok(())
}
