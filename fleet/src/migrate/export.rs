//! `cache.export`: what `cache.migrate` would copy, as one stream.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use futures_util::TryStreamExt;
use salt_rs_cache::Timestamp;
use salt_rs_cache::seal::Keyring;
use salt_rs_model::Fields;
use serde::Serialize;

use super::archive::{Header, Line, PLAIN, SEALED, Trailer};
use super::plan::Plan;
use super::unnamed::UnnamedFile;
use crate::command::{Arguments, Outcome, Shape, Status};
use crate::report::{SHOWN, counted};
use crate::{Fleet, FleetError, FleetErrorKind, storage};

/// `cache.export`: backs the cache up.
pub async fn export(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let file = arguments.text("file")?;
    let keyring = super::keyring(fleet)?;
    let wants_seal = arguments
        .given("sealed")
        .map(|_| arguments.flag("sealed"))
        .transpose()?;
    if wants_seal == Some(true) && keyring.is_none() {
        return Err(arguments.error("sealed=True needs cache.encryption_key_file"));
    }
    let keyring = keyring.as_deref().filter(|_| wants_seal != Some(false));
    let Some(path) = file.as_deref().filter(|name| *name != "-").map(Path::new) else {
        if io::stdout().is_terminal() {
            return Err(arguments.error("name a file, or redirect the output"));
        }
        let (mut outcome, _) = write(fleet, keyring, io::stdout(), "the output").await?;
        outcome.shape = Shape::Written;
        return Ok(outcome);
    };
    let name = path.display().to_string();
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(arguments.error(format!(
            "{name} is not a regular file; use '-' and redirect the output"
        )));
    }
    // An older export stays until this one is whole.
    let file = UnnamedFile::beside(path).map_err(failed(&name))?;
    let (mut outcome, records) = write(fleet, keyring, file.as_file(), &name).await?;
    let partial = path.with_added_extension("partial");
    let mut destination = path;
    if (records == 0 || outcome.status != Status::Success)
        && path.metadata().is_ok_and(|old| old.len() > 0)
    {
        destination = &partial;
        fleet.reporter.note(&format!(
            "this export is empty or incomplete, so {name} is kept, and it is in {}",
            partial.display()
        ));
        outcome.status = Status::Incomplete;
    }
    file.put_at(destination, &partial).map_err(failed(&name))?;
    Ok(outcome)
}

fn failed(name: &str) -> impl Fn(io::Error) -> FleetError {
    move |error| FleetErrorKind::Operation.because(format!("cannot write {name}: {error}"))
}

fn put(out: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

/// Writes the export, and counts its records.
async fn write(
    fleet: &Fleet<'_>,
    keyring: Option<&Keyring>,
    sink: impl Write,
    name: &str,
) -> Result<(Outcome, usize), FleetError> {
    let cache = fleet.minions.store.cache();
    let layout = fleet.minions.store.layout(&[]).await?;
    let plan = Plan::survey(
        cache,
        None,
        Some((layout, layout)),
        &fleet.may_be_hidden_in(cache).await?,
    )
    .await?;
    let mut out = BufWriter::with_capacity(64 << 10, sink);
    let failed = failed(name);
    put(
        &mut out,
        &Header {
            version: keyring.map_or(PLAIN, |_| SEALED),
            layout: layout.to_string(),
        },
    )
    .map_err(&failed)?;
    let mut records = 0;
    let mut unreadable = Vec::new();
    let mut batches = cache.fetch_many(&plan.sources);
    while let Some(batch) = batches.try_next().await? {
        for (index, stored) in batch {
            let address = &plan.sources[index];
            let time = plan.times[index].unwrap_or_else(Timestamp::now);
            match storage::decode(stored) {
                Ok(value) => put(
                    &mut out,
                    &Line::of(address, time, value.as_bytes(), keyring),
                )
                .map(|()| records += 1)
                .map_err(&failed)?,
                Err(cause) => {
                    unreadable.push(format!("left out {address}, which is unreadable: {cause}"))
                }
            }
        }
        fleet
            .reporter
            .progress("exporting", records, plan.sources.len());
    }
    put(&mut out, &Trailer { records })
        .and_then(|()| out.flush())
        .map_err(&failed)?;

    for note in unreadable.iter().take(SHOWN) {
        fleet.reporter.note(note);
    }
    for (bank, count) in &plan.left {
        fleet.reporter.note(&format!(
            "left out {} under '{bank}', of another layout or program",
            counted(*count, "file")
        ));
    }
    let report = Fields::new()
        .with("records", records as u64)
        .with("unreadable", unreadable.len() as u64);
    Outcome::of(
        report,
        if unreadable.is_empty() {
            Status::Success
        } else {
            Status::Incomplete
        },
    )
    .map(|outcome| (outcome, records))
}
