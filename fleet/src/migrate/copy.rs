//! Carrying out a plan: compare, copy what differs, and read it all back.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use futures_util::TryStreamExt;
use salt_rs_cache::{
    Address, CacheBackend, CacheError, ErrorKind, Record, Timestamp, Unreadable, bulk,
};
use salt_rs_model::{MsgpackError, Packed, Value};

use super::plan::{Entry, Plan};
use crate::{Reporter, store};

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
pub(super) enum Fate {
    Copied(Digest),
    Unchanged(Digest),
    /// A master has written to the destination since. Copying would put stale data over it.
    NewerThere,
    Failed(String),
    /// It is not msgpack, so Salt did not write it.
    Foreign,
    /// The source has no such data, or lost it during the run.
    Nothing,
}

/// Stands for a value, so that neither cache is held in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digest(u64);

impl Digest {
    fn of(value: &Packed) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(value.as_bytes());
        Self(hasher.finish())
    }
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
    digests: Vec<Option<Digest>>,
    times: Vec<Option<Timestamp>>,
    fates: Vec<Fate>,
    unwritten: Vec<(usize, Record)>,
}

impl Copier<'_> {
    /// The fate of each entry of `plan`, in order.
    pub(super) async fn copy(&self, plan: &Plan) -> Result<Vec<Fate>, CacheError> {
        let targets: Vec<_> = plan.entries.iter().map(|entry| entry.to.clone()).collect();
        let mut run = Run {
            plan,
            digests: self.digests("comparing", &targets).await?,
            times: bulk::times(self.destination, &targets).await?,
            fates: vec![Fate::Nothing; targets.len()],
            unwritten: Vec::new(),
        };
        self.transfer(&mut run).await?;
        if !self.dry_run {
            let read_back = self.digests("verifying", &targets).await?;
            for (fate, found) in run.fates.iter_mut().zip(read_back) {
                if matches!(fate, Fate::Copied(sent) | Fate::Unchanged(sent) if found != Some(*sent))
                {
                    *fate = Fate::Failed("the destination does not hold what was copied".into());
                }
            }
        }
        Ok(run.fates)
    }

    /// What the destination holds. A damaged value counts as none, so that it is replaced.
    async fn digests(
        &self,
        stage: &str,
        targets: &[Address],
    ) -> Result<Vec<Option<Digest>>, CacheError> {
        let (mut digests, mut done) = (vec![None; targets.len()], 0);
        let mut batches = self.destination.fetch_many(targets);
        while let Some(batch) = batches.try_next().await? {
            done += batch.len();
            for (index, stored) in batch {
                digests[index] = store::decode(stored).ok().as_ref().map(Digest::of);
            }
            self.reporter.progress(stage, done, targets.len());
        }
        Ok(digests)
    }

    async fn transfer(&self, run: &mut Run<'_>) -> Result<(), CacheError> {
        let plan = run.plan;
        let mut needed_by = vec![Vec::new(); plan.sources.len()];
        for (position, entry) in plan.entries.iter().enumerate() {
            for (slot, piece) in entry.pieces.iter().enumerate() {
                needed_by[piece.source].push((position, slot));
            }
        }
        let (mut waiting, mut done) = (HashMap::<usize, Arrived>::new(), 0);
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
                    match arrived.iter().all(Option::is_some) {
                        true => self.settle(run, position, &arrived).await?,
                        false => drop(waiting.insert(position, arrived)),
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

    /// Decides the fate of one entry, and queues it if it is to be written.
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
                run.fates[position] = match fault.is_other_format && !entry.is_minion_data {
                    true => Fate::Foreign,
                    false => Fate::Failed(format!("its source is unreadable: {}", fault.cause)),
                };
                return Ok(());
            }
        };
        let time = entry
            .pieces
            .iter()
            .filter_map(|piece| run.plan.times[piece.source])
            .max();
        let (digest, time_there) = (Digest::of(&value), run.times[position]);
        let is_older = time.is_some() && time < time_there;
        let limit = self.destination.capabilities().max_value_bytes;
        run.fates[position] = match (run.digests[position], limit) {
            (Some(there), _) if there == digest && time <= time_there => Fate::Unchanged(digest),
            (Some(_), _) if is_older && !self.overwrite => Fate::NewerThere,
            (_, Some(limit)) if value.as_bytes().len() > limit => Fate::Failed(format!(
                "it is larger than the destination's limit of {limit} bytes"
            )),
            _ if self.dry_run => Fate::Copied(digest),
            _ => {
                let time = time.unwrap_or_else(Timestamp::now);
                run.unwritten.push((
                    position,
                    Record::dated(entry.to.clone(), value.into_bytes(), time),
                ));
                Fate::Copied(digest)
            }
        };
        match run.unwritten.len() {
            WRITE_BATCH => self.write(run).await,
            _ => Ok(()),
        }
    }

    /// An entry that the destination cannot hold costs only itself.
    async fn write(&self, run: &mut Run<'_>) -> Result<(), CacheError> {
        let (positions, records): (Vec<_>, Vec<_>) = run.unwritten.drain(..).unzip();
        let is_rejected = |error: &CacheError| error.kind() == ErrorKind::Rejected;
        match self.destination.store_many(&records).await {
            Err(error) if is_rejected(&error) => {}
            outcome => return outcome,
        }
        for (position, record) in positions.into_iter().zip(records) {
            match self.destination.store_many(&[record]).await {
                Err(error) if is_rejected(&error) => {
                    run.fates[position] = Fate::Failed(error.to_string())
                }
                outcome => outcome?,
            }
        }
        Ok(())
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
            (take, _) => store::data_in(&record, take)?.map(Packed::from),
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
