//! Carrying out a plan: compare, copy what differs, and read it all back.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use salt_rs_cache::{
    Address, CacheBackend, CacheError, ErrorKind, Record, Swap, Timestamp, Unreadable, Version,
    bulk,
};
use salt_rs_model::{MsgpackError, Packed, Value};

use super::plan::{Entry, Plan};
use crate::{Reporter, storage};

/// How many records wait for one bulk write.
const WRITE_BATCH: usize = 256;

pub(super) struct Copier<'a> {
    pub(super) source: &'a dyn CacheBackend,
    pub(super) destination: &'a dyn CacheBackend,
    pub(super) reporter: &'a dyn Reporter,
    pub(super) dry_run: bool,
    pub(super) overwrite: bool,
}

/// What became of one entry of the plan.
#[derive(Clone)]
pub(super) enum CopyOutcome {
    Copied,
    Unchanged,
    /// A master has written to the destination since. Copying would put stale data over it.
    NewerThere,
    Failed(String),
    /// It is not msgpack, so Salt did not write it.
    Foreign,
    /// The source has no such data, or lost it during the run.
    Nothing,
}

/// What the destination holds at one address. It stands for the value, so that no cache is held in memory.
#[derive(Clone, Copy)]
struct Held {
    version: Version,
    /// `None` if the value is missing or damaged, and so is to be replaced.
    digest: Option<Digest>,
    time: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
struct Digest(Version);

impl Digest {
    fn of(value: &Packed) -> Self {
        Self(Version::of(Some(value.as_bytes()), None))
    }
}

/// What the destination should hold, if nobody else writes there.
#[derive(Clone, Copy)]
struct Expected {
    digest: Digest,
    time: Option<Timestamp>,
}

/// The values of an entry's pieces, as far as they have arrived.
type Arrived = Vec<Option<Result<Packed, Fault>>>;

/// Why a source entry is of no use.
#[derive(Clone)]
struct Fault {
    cause: Unreadable,
    /// It is some other format, as opposed to msgpack that is damaged or cannot be opened.
    is_other_format: bool,
}

impl From<Unreadable> for Fault {
    fn from(cause: Unreadable) -> Self {
        Self {
            cause,
            is_other_format: false,
        }
    }
}

impl From<MsgpackError> for Fault {
    fn from(error: MsgpackError) -> Self {
        Self {
            cause: Unreadable::new(error),
            is_other_format: matches!(
                error,
                MsgpackError::TrailingBytes | MsgpackError::ReservedByte
            ),
        }
    }
}

/// The state of one run.
struct Run<'a> {
    plan: &'a Plan,
    /// What the destination held before.
    before: Vec<Held>,
    expected: Vec<Option<Expected>>,
    results: Vec<CopyOutcome>,
    unwritten: Vec<(usize, Record)>,
}

impl Copier<'_> {
    /// What became of each entry of `plan`, in order.
    pub(super) async fn copy(&self, plan: &Plan) -> Result<Vec<CopyOutcome>, CacheError> {
        let targets: Vec<_> = plan.entries.iter().map(|entry| entry.to.clone()).collect();
        let mut run = Run {
            plan,
            before: self.survey("comparing", &targets).await?,
            expected: vec![None; targets.len()],
            results: vec![CopyOutcome::Nothing; targets.len()],
            unwritten: Vec::new(),
        };
        self.transfer(&mut run).await?;
        if !self.dry_run {
            let after = self.survey("verifying", &targets).await?;
            for ((result, expected), held) in run.results.iter_mut().zip(run.expected).zip(after) {
                if let Some(expected) = expected {
                    *result = verified(result.clone(), expected, held);
                }
            }
        }
        Ok(run.results)
    }

    /// The times are read last, so that none is older than its value.
    async fn survey(&self, stage: &str, targets: &[Address]) -> Result<Vec<Held>, CacheError> {
        let nothing = Held {
            version: Version::ABSENT,
            digest: None,
            time: None,
        };
        let mut held = vec![nothing; targets.len()];
        let mut done = 0;
        let mut batches = self.destination.fetch_many(targets);
        while let Some(batch) = batches.try_next().await? {
            done += batch.len();
            for (index, stored) in batch {
                held[index].version = Version::of(stored.as_deref().ok(), None);
                held[index].digest = storage::decode(stored).ok().as_ref().map(Digest::of);
            }
            self.reporter.progress(stage, done, targets.len());
        }
        for (held, time) in held
            .iter_mut()
            .zip(bulk::times(self.destination, targets).await?)
        {
            held.version = held.version.dated(time);
            held.time = time;
        }
        Ok(held)
    }

    async fn transfer(&self, run: &mut Run<'_>) -> Result<(), CacheError> {
        let plan = run.plan;
        let mut needed_by = vec![Vec::new(); plan.sources.len()];
        for (position, entry) in plan.entries.iter().enumerate() {
            for (slot, piece) in entry.pieces.iter().enumerate() {
                needed_by[piece.source].push((position, slot));
            }
        }
        let mut waiting = HashMap::<usize, Arrived>::new();
        let mut done = 0;
        let mut batches = self.source.fetch_many(&plan.sources);
        while let Some(batch) = batches.try_next().await? {
            for (source, stored) in batch {
                let value = stored
                    .map_err(Fault::from)
                    .and_then(|bytes| Ok(Packed::new(bytes)?));
                for &(position, slot) in &needed_by[source] {
                    let pieces = plan.entries[position].pieces.len();
                    let mut arrived = waiting
                        .remove(&position)
                        .unwrap_or_else(|| vec![None; pieces]);
                    arrived[slot] = Some(value.clone());
                    if arrived.iter().all(Option::is_some) {
                        self.settle(run, position, &arrived).await?;
                    } else {
                        waiting.insert(position, arrived);
                    }
                }
                done += 1;
                self.reporter.progress("copying", done, plan.sources.len());
            }
        }
        // Their other half was removed after the plan was made.
        for (position, arrived) in waiting {
            self.settle(run, position, &arrived).await?;
        }
        self.write(run).await
    }

    /// Decides what to do with one entry, and queues it if it is to be written.
    async fn settle(
        &self,
        run: &mut Run<'_>,
        position: usize,
        arrived: &Arrived,
    ) -> Result<(), CacheError> {
        let entry = &run.plan.entries[position];
        let value = match assemble(entry, arrived) {
            Ok(Some(value)) => value,
            Ok(None) => return Ok(()),
            Err(fault) => {
                run.results[position] = if fault.is_other_format && !entry.is_minion_data {
                    CopyOutcome::Foreign
                } else {
                    CopyOutcome::Failed(format!("its source is unreadable: {}", fault.cause))
                };
                return Ok(());
            }
        };
        let time = entry
            .pieces
            .iter()
            .filter_map(|piece| run.plan.times[piece.source])
            .max();
        let digest = Digest::of(&value);
        let there = run.before[position];
        // A source with no time cannot show that it is the newer one.
        let is_older = time < there.time;
        let limit = self.destination.capabilities().max_value_bytes;
        run.results[position] = match (there.digest, limit) {
            (Some(same), _) if same == digest && time <= there.time => {
                run.expected[position] = Some(Expected {
                    digest,
                    time: there.time,
                });
                CopyOutcome::Unchanged
            }
            (Some(_), _) if is_older && !self.overwrite => CopyOutcome::NewerThere,
            (_, Some(limit)) if value.as_bytes().len() > limit => CopyOutcome::Failed(format!(
                "it is larger than the destination's limit of {limit} bytes"
            )),
            _ if self.dry_run => CopyOutcome::Copied,
            _ => {
                let time = time.unwrap_or_else(Timestamp::now);
                run.expected[position] = Some(Expected {
                    digest,
                    time: Some(time),
                });
                run.unwritten.push((
                    position,
                    Record::dated(entry.to.clone(), value.into_bytes(), time),
                ));
                CopyOutcome::Copied
            }
        };
        match run.unwritten.len() {
            WRITE_BATCH => self.write(run).await,
            _ => Ok(()),
        }
    }

    /// An entry that the destination cannot hold costs only itself.
    async fn write(&self, run: &mut Run<'_>) -> Result<(), CacheError> {
        let records = std::mem::take(&mut run.unwritten);
        let is_rejected = |error: &CacheError| error.kind() == ErrorKind::Rejected;
        match self.write_all(run, &records).await {
            Err(error) if is_rejected(&error) => {}
            outcome => return outcome,
        }
        for one @ (position, _) in &records {
            match self.write_all(run, std::slice::from_ref(one)).await {
                Err(error) if is_rejected(&error) => {
                    run.results[*position] = CopyOutcome::Failed(error.to_string())
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Unless it is told to overwrite, it spares what has been written or removed since the comparison.
    async fn write_all(
        &self,
        run: &mut Run<'_>,
        records: &[(usize, Record)],
    ) -> Result<(), CacheError> {
        if self.overwrite {
            let records = Vec::from_iter(records.iter().map(|(_, record)| record.clone()));
            return self.destination.store_many(&records).await;
        }
        let swap = |(position, record): &(usize, Record)| {
            Swap::write(record.clone(), run.before[*position].version)
        };
        let swaps = Vec::from_iter(records.iter().map(swap));
        for ((position, _), is_applied) in records
            .iter()
            .zip(self.destination.swap_many(&swaps).await?)
        {
            if !is_applied {
                run.results[*position] = CopyOutcome::NewerThere;
            }
        }
        Ok(())
    }
}

/// What became of an entry, now that it has been read back.
fn verified(result: CopyOutcome, expected: Expected, held: Held) -> CopyOutcome {
    let is_equal = held.digest == Some(expected.digest);
    match result {
        // A write that was tried again finds its own first attempt in the way.
        CopyOutcome::NewerThere if is_equal => CopyOutcome::Copied,
        CopyOutcome::Copied | CopyOutcome::Unchanged if is_equal => result,
        CopyOutcome::Copied | CopyOutcome::Unchanged
            if held.digest.is_some() && held.time > expected.time =>
        {
            CopyOutcome::NewerThere
        }
        CopyOutcome::Copied | CopyOutcome::Unchanged => {
            CopyOutcome::Failed("the destination does not hold what was copied".into())
        }
        result => result,
    }
}

/// The value of `entry`, or `None` if its sources hold nothing for it.
fn assemble(entry: &Entry, arrived: &Arrived) -> Result<Option<Packed>, Fault> {
    let mut members = Vec::new();
    for (piece, value) in entry.pieces.iter().zip(arrived) {
        let Some(record) = value.clone().transpose()? else {
            continue;
        };
        let data = match (piece.take, piece.put) {
            (None, None) => Some(record),
            (take, _) => storage::data_in(&record, take)?.map(Packed::from),
        };
        let data = data.map(|data| data.portable()).transpose()?;
        match piece.put {
            None => return Ok(data),
            Some(name) => {
                let name = Value::from(name).pack()?;
                members.extend(data.map(|data| (name, data)));
            }
        }
    }
    if members.is_empty() {
        return Ok(None);
    }
    let joined = Packed::map(
        members
            .iter()
            .map(|(name, data)| (name.view(), data.view())),
    );
    Ok(Some(joined?))
}
