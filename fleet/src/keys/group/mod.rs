//! The keys of a group of masters.
//!
//! The store has a row for each id, where a compare-and-swap decides between rival changes, and a log that
//! tells the other masters of each. A master believes a record only where it is newer than its own copy.

mod folders;
mod journal;
mod membership;
mod record;
mod repair;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use salt_rs_cache::CacheError;
use salt_rs_model::{Config, ConfigError, MinionId};

use folders::Mirror;
use journal::{Journal, Lines};
pub use membership::Joined;
use record::{Record, Records};

use super::{Accepted, KeyError, KeyInForce, KeyState, KeyStore, KeyVersion, Transition};
use crate::blocking;
use crate::group::{Cursor, Entries, Group, Stored};

/// The name of both the table and the log.
const KEYS: &str = "keys";
/// How often a transition is tried again because another master changed the id meanwhile.
const MOST_ATTEMPTS: usize = 32;

/// The [`KeyStore`] of a master that is in a group.
pub struct GroupKeys {
    group: Arc<Group>,
    pki_dir: PathBuf,
    records: Arc<Mutex<Records>>,
    journal: Arc<Mutex<Journal>>,
    mirror: Arc<Mutex<Mirror>>,
    /// The place in the log, once the table has been read. It is locked for each exchange with the store.
    cursor: tokio::sync::Mutex<Option<Cursor>>,
    /// The numbers of the last refresh that has begun, and of the last that has succeeded.
    begun: AtomicU64,
    refreshed: AtomicU64,
    /// Why the last refresh did not reach the store.
    outage: Mutex<Option<CacheError>>,
    /// Why a transition since the last sync is known only on this master.
    unshared: Mutex<Option<CacheError>>,
    wants_repair: AtomicBool,
}

/// Which of the two places has failed.
enum Failure {
    Store(CacheError),
    Own(KeyError),
}

impl From<CacheError> for Failure {
    fn from(error: CacheError) -> Self {
        Self::Store(error)
    }
}

impl From<KeyError> for Failure {
    fn from(error: KeyError) -> Self {
        Self::Own(error)
    }
}

impl From<Failure> for KeyError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Store(error) => Self::Access(error.into()),
            Failure::Own(error) => error,
        }
    }
}

impl GroupKeys {
    /// Nothing is read yet.
    pub fn new(config: &Config, group: Arc<Group>) -> Result<Arc<Self>, ConfigError> {
        let pki_dir = super::folder(config)?;
        let file = |ending| pki_dir.join(format!(".salt-rs-group-{}.{ending}", group.name()));
        Ok(Arc::new(Self {
            journal: Arc::new(Journal::new(file("keys")).into()),
            mirror: Arc::new(Mirror::new(pki_dir.clone(), file("folders")).into()),
            group,
            pki_dir,
            records: Arc::default(),
            cursor: None.into(),
            begun: 0.into(),
            refreshed: 0.into(),
            outage: Mutex::default(),
            unshared: Mutex::default(),
            wants_repair: false.into(),
        }))
    }

    /// A number that is equal for two masters that know the same keys.
    pub fn digest(&self) -> u64 {
        self.records.lock().digest()
    }

    async fn with_journal<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Journal, &str) -> Result<T, KeyError> + Send + 'static,
    ) -> Result<T, KeyError> {
        let fingerprint = self.group.fingerprint();
        let key_pair = fingerprint.map_err(|error| KeyError::Misfit(error.to_string()))?;
        let key_pair = key_pair.to_owned();
        let journal = self.journal.clone();
        blocking(move || work(&mut journal.lock(), &key_pair)).await
    }

    /// Takes in what other processes on this host have learned. Says whether there is a journal.
    async fn read_journal(&self) -> Result<bool, KeyError> {
        let records = self.records.clone();
        // The merge is made on that thread too, so that a caller who leaves loses no line.
        self.with_journal(move |journal, key_pair| {
            let lines = journal.read_on(key_pair)?;
            for (id, record) in lines.iter().flatten() {
                records.lock().merge(id, record);
            }
            Ok(lines.is_some())
        })
        .await
    }

    /// Takes in records from the store, and notes in the journal those that are news.
    async fn learn(&self, mut lines: Lines) -> Result<(), KeyError> {
        lines.retain(|(id, record)| self.records.lock().merge(id, record));
        if lines.is_empty() {
            return Ok(());
        }
        self.with_journal(move |journal, _| journal.add(&lines))
            .await
    }

    /// Reads the whole table, and gives each row that it has.
    async fn read_table(&self) -> Result<Vec<(MinionId, Stored<Record>)>, Failure> {
        let rows = self.group.rows::<Record>(KEYS).await?.into_iter();
        let rows =
            Vec::from_iter(rows.filter_map(|(id, row)| Some((MinionId::new(&id).ok()?, row))));
        let genuine = |(id, row): &(MinionId, Stored<Record>)| {
            Some((id.clone(), row.value.as_ref().ok()?.clone()))
        };
        self.learn(rows.iter().filter_map(genuine).collect())
            .await?;
        Ok(rows)
    }

    async fn catch_up(&self, place: &mut Option<Cursor>) -> Result<(), Failure> {
        while let Some(cursor) = place {
            match self.group.read::<Lines>(cursor, Duration::ZERO).await? {
                Entries::None => return Ok(()),
                Entries::Next(entries) => self.learn(entries.concat()).await?,
                Entries::Gap => *place = None,
            }
        }
        let cursor = self.group.end_of(KEYS).await?;
        self.read_table().await?;
        *place = Some(cursor);
        Ok(())
    }

    /// Learns all that was changed before this call. Without the store, the journal has to do.
    async fn refresh(&self) -> Result<(), KeyError> {
        let earlier = self.begun.load(Ordering::SeqCst);
        let mut cursor = self.cursor.lock().await;
        if self.refreshed.load(Ordering::SeqCst) > earlier {
            return Ok(());
        }
        let own = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        self.open_journal().await?;
        *self.outage.lock() = match self.catch_up(&mut cursor).await {
            Ok(()) => None,
            Err(Failure::Store(error)) => Some(error),
            Err(Failure::Own(error)) => return Err(error),
        };
        self.refreshed.store(own, Ordering::SeqCst);
        Ok(())
    }

    /// One try at a transition through the store. `None` if another master came between.
    async fn try_in_store(&self, transition: &Transition) -> Result<Option<bool>, Failure> {
        let id = &transition.id;
        let stored = self.group.get::<Record>(KEYS, id.as_str()).await?;
        let genuine = stored.as_ref().and_then(|row| row.value.as_ref().ok());
        self.learn(Vec::from_iter(genuine.map(|it| (id.clone(), it.clone()))))
            .await?;
        let known = self.records.lock().get(id);
        let next = match known.after(transition)? {
            None => return Ok(Some(false)),
            Some(same) if same == known => return Ok(Some(true)),
            Some(next) => next,
        };
        let row = self.group.row(KEYS, id.as_str(), &next)?;
        if !self.group.put_if(row, stored.as_ref()).await? {
            return Ok(None);
        }
        let lines = vec![(id.clone(), next)];
        self.learn(lines.clone()).await?;
        if let Err(error) = self.group.append(KEYS, &lines).await {
            *self.unshared.lock() = Some(error);
        }
        Ok(Some(true))
    }

    /// Without the store a master may still shut a minion out. It lets none in.
    async fn try_alone(
        &self,
        transition: &Transition,
        outage: CacheError,
    ) -> Result<bool, KeyError> {
        let known = self.records.lock().get(&transition.id);
        match known.after(transition)? {
            None => Ok(false),
            Some(mut next) if next.only_shuts_out_since(&known) => {
                next.confirm_deletion();
                self.learn(vec![(transition.id.clone(), next)]).await?;
                *self.unshared.lock() = Some(outage);
                Ok(true)
            }
            Some(_) => Err(KeyError::Access(outage.into())),
        }
    }
}

#[async_trait]
impl KeyStore for GroupKeys {
    fn place(&self, state: KeyState) -> String {
        format!("{}/{}", self.group.name(), state.folder())
    }

    async fn prepare(&self) -> Result<(), KeyError> {
        self.refresh().await?;
        self.mirror_folders().await
    }

    async fn get(&self, state: KeyState, id: &MinionId) -> Result<Option<String>, KeyError> {
        self.refresh().await?;
        Ok(self.records.lock().get(id).text(state).map(String::from))
    }

    async fn list(&self, state: KeyState) -> Result<Vec<MinionId>, KeyError> {
        self.refresh().await?;
        let records = self.records.lock();
        let with_key = records
            .all()
            .iter()
            .filter(|(_, it)| it.text(state).is_some());
        Ok(with_key.map(|(id, _)| id.clone()).collect())
    }

    async fn accepted(&self) -> Result<Accepted, KeyError> {
        self.refresh().await?;
        Ok(Accepted {
            ids: Some(self.records.lock().accepted()),
            notes: Vec::from_iter(self.caveat()),
        })
    }

    async fn changes(&self, known: Vec<(MinionId, Option<KeyVersion>)>) -> Vec<KeyInForce> {
        let mut failure = None;
        if self.refreshed.load(Ordering::SeqCst) == 0 {
            failure = self.refresh().await.err().map(|error| error.to_string());
        }
        let records = self.records.lock();
        let read = |(id, known): (MinionId, Option<KeyVersion>)| {
            let record = records.all().get(&id);
            let version = record.map(Record::version_in_force);
            (known.is_none() || known != version).then(|| KeyInForce {
                text: match &failure {
                    Some(cause) => Err(KeyError::Access(cause.as_str().into())),
                    None => Ok(record.and_then(Record::in_force).map(String::from)),
                },
                id,
                version,
            })
        };
        known.into_iter().filter_map(read).collect()
    }

    async fn transition(&self, transition: Transition) -> Result<bool, KeyError> {
        let _turn = self.cursor.lock().await;
        self.open_journal().await?;
        for _ in 0..MOST_ATTEMPTS {
            match self.try_in_store(&transition).await {
                Ok(Some(is_done)) => return Ok(is_done),
                Ok(None) => {}
                Err(Failure::Store(error)) => return self.try_alone(&transition, error).await,
                Err(Failure::Own(error)) => return Err(error),
            }
        }
        Err(KeyError::Access(
            format!("the keys of {} keep changing", transition.id).into(),
        ))
    }

    async fn sync(&self) -> Result<(), KeyError> {
        self.with_journal(|journal, _| journal.sync()).await?;
        self.unshared.lock().take().map_or(Ok(()), |error| {
            let problem = format!(
                "the change holds on this master, and reaches the others once the store is back: {error}"
            );
            Err(KeyError::Access(problem.into()))
        })
    }

    fn caveat(&self) -> Option<String> {
        let outage = self.outage.lock();
        outage
            .as_ref()
            .map(|error| format!("the keys are this master's last copy of the group's: {error}"))
    }
}
