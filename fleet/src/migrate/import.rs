//! `cache.import`. All of the input is checked before anything is written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use salt_rs_cache::seal::Keyring;
use salt_rs_cache::{Location, Timestamp};
use salt_rs_model::{Map, text};

use super::archive::{Header, Line, MARK, PLAIN, SEALED, Trailer};
use super::copy::{Copier, CopyOutcome};
use super::grains::GrainsImport;
use super::plan::Plan;
use super::spool::Spool;
use crate::command::{Arguments, Outcome};
use crate::storage::layout::{self, Layout};
use crate::{Fleet, FleetError, FleetErrorKind};

/// The largest value in base64, and room for its names.
const MAX_LINE_BYTES: u64 = 90 << 20;

/// `cache.import`: restores an export, or caches the JSON of `grains.items`.
pub async fn import(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let began = Timestamp::now();
    let dry_run = arguments.flag("dry_run")?;
    let overwrite = arguments.flag("overwrite")?;
    let file = arguments.text("file")?;
    let file = file.as_deref().filter(|name| *name != "-");
    let name = file.unwrap_or("the input");
    let damaged = |why: String| {
        FleetErrorKind::Operation.because(format!("nothing was imported: {name}: {why}"))
    };
    let (is_export, input) = open(file).map_err(|error| damaged(error.to_string()))?;
    if !is_export {
        let returns = super::returns::read(input).map_err(damaged)?;
        return GrainsImport {
            fleet,
            dry_run,
            overwrite,
            began,
        }
        .run(returns)
        .await;
    }
    let keyring = super::keyring(fleet)?;
    let (spool, from) = read_export(input, name, keyring.as_deref()).map_err(damaged)?;

    let mut config = fleet.config.clone();
    let configured = Layout::from_config(&config)?;
    let current = fleet.minions.store.layout(&[]).await?;
    let is_settled = configured.is_some()
        || fleet.minions.store.keeps_pillar_apart
        || !current
            .records(fleet.minions.store.cache())
            .await?
            .is_empty();
    let to = if is_settled { current } else { from };
    // An empty Redis takes its format from the layout.
    config.set(layout::SETTING, to.to_string());
    let destination = fleet.drivers.cache(&config)?;
    let plan = Plan::survey(&spool, None, Some((from, to)), &[]).await?;
    let mut copier = Copier {
        source: &spool,
        destination: &*destination,
        reporter: fleet.reporter,
        dry_run: true,
        overwrite,
    };
    let mut results = copier.copy(&plan).await?;
    for (entry, result) in plan.entries.iter().zip(&results) {
        if let CopyOutcome::Failed(cause) = result {
            return Err(damaged(format!("{}: {cause}", entry.to)));
        }
    }
    if !dry_run {
        copier.dry_run = false;
        results = copier.copy(&plan).await?;
    }
    let mut report = Map::default()
        .with("destination", destination.location().to_string())
        .with("layout", to.to_string());
    let status = super::tally(&mut report, fleet.reporter, plan, &results, dry_run);
    Outcome::new(report, status)
}

/// Says whether it is an export, from its start.
fn open(file: Option<&str>) -> io::Result<(bool, impl BufRead + use<>)> {
    let bytes: Box<dyn Read + Send> = match file {
        Some(path) => Box::new(File::open(path)?),
        None => Box::new(io::stdin()),
    };
    let mut input = text::Reader::new(bytes);
    let mut start = Vec::new();
    input.by_ref().take(64).read_to_end(&mut start)?;
    let is_export = start
        .windows(MARK.len() + 2)
        .any(|window| window == format!("\"{MARK}\"").as_bytes());
    Ok((
        is_export,
        BufReader::with_capacity(64 << 10, Cursor::new(start).chain(input)),
    ))
}

fn read_export(
    mut input: impl BufRead,
    name: &str,
    mut keyring: Option<&Keyring>,
) -> Result<(Spool, Layout), String> {
    let spooling = |error| format!("cannot hold it in the temporary folder: {error}");
    let mut spool = Spool::new(Location::new("exported", name)).map_err(spooling)?;
    let mut text = Vec::new();
    let mut layout = None;
    let mut expected = None;
    for number in 1_u64.. {
        let at = |why: &str| format!("line {number}: {why}");
        text.clear();
        match input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut text)
            .map_err(|error| at(&error.to_string()))? as u64
        {
            0 => break,
            MAX_LINE_BYTES => {
                return Err(at(&format!(
                    "longer than the limit of {} MiB",
                    MAX_LINE_BYTES >> 20
                )));
            }
            _ if text.trim_ascii().is_empty() => {}
            _ if expected.is_some() => return Err(at("there is more after the last line")),
            _ if layout.is_none() => {
                let (named, is_sealed) = read_header(&text).map_err(|why| at(&why))?;
                if is_sealed && keyring.is_none() {
                    return Err("it is sealed, and cache.encryption_key_file is not set".into());
                }
                keyring = keyring.filter(|_| is_sealed);
                layout = Some(named);
            }
            _ => match serde_json::from_slice::<Line>(&text) {
                Ok(line) => {
                    let named =
                        |why: &str| at(&format!("'{}' in '{}': {why}", line.key, line.bank));
                    let record = line.record(keyring).map_err(|why| named(&why))?;
                    let adding = spool.add(record.address, &record.value, Some(record.updated));
                    if !adding.map_err(spooling)? {
                        return Err(named("it is there twice"));
                    }
                }
                Err(error) => {
                    // serde's own message may quote a value.
                    let damaged = |_| {
                        at(&format!(
                            "{} is damaged at column {}",
                            names_in(&text),
                            error.column()
                        ))
                    };
                    expected = Some(
                        serde_json::from_slice::<Trailer>(&text)
                            .map_err(damaged)?
                            .records,
                    );
                }
            },
        }
    }
    match layout.zip(expected) {
        Some((layout, count)) if count == spool.len() => Ok((spool, layout)),
        Some((_, count)) => Err(format!("it has {} of its {count} records", spool.len())),
        None => Err(format!("it is cut short after {} records", spool.len())),
    }
}

/// The start of a line that is no JSON, up to where its names end.
fn names_in(line: &[u8]) -> String {
    let start = String::from_utf8_lossy(&line[..line.len().min(2100)]);
    start
        .split_once(r#","updated""#)
        .map_or("the record".into(), |(names, _)| {
            format!("the record {names}}}")
        })
}

/// The layout, and whether the values are sealed.
fn read_header(text: &[u8]) -> Result<(Layout, bool), String> {
    let header: Header = serde_json::from_slice(text).map_err(|_| "the header is damaged")?;
    if ![PLAIN, SEALED].contains(&header.version) {
        return Err(format!(
            "it is in format {}, and this salt-rs reads formats {PLAIN} and {SEALED}",
            header.version
        ));
    }
    let named = Layout::CHOICES
        .into_iter()
        .find(|(name, _)| *name == header.layout);
    named
        .and_then(|(_, layout)| Some((layout?, header.version == SEALED)))
        .ok_or_else(|| "the header names no layout".into())
}
