//! The other masters on this cache. Each salt-rs master lists its minions in a register there, so
//! that none removes data that another needs. Python masters do not, and are known by a setting.

mod entries;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use salt_rs_cache::{Address, Bank, CacheBackend, CacheError, Changes, ErrorKind, Record, bulk};
use salt_rs_model::{Config, ConfigError, HashType, MinionId, files, platform};
use tokio::sync::{MappedMutexGuard, OnceCell};

pub(crate) use entries::TOP_BANK;
use entries::{Entry, Register};

use crate::keys::KeyStore;
use crate::report::first_few;
use crate::storage::MinionStore;
use crate::storage::followed::{Derived, Followed};
use crate::storage::layout::{Kind, Layout};
use crate::{FleetError, FleetErrorKind};

pub(crate) const PYTHON_MASTERS: &str = "cache.python_masters";
/// In `pki_dir`, which outlives a container. It names the bank of the last master that ran there.
const LAST_ENTRY_FILE: &str = ".salt-rs-register-1";
/// In seconds: how often a master shows that it is alive, when alone and in company.
const PULSE: [i64; 2] = [3600, 20];
/// How long after that its word on who is connected counts.
const PRESENCE_LIFETIME: i64 = 60;
/// How long its keys count. A master that was renamed would otherwise claim them for ever.
const CLAIM_LIFETIME: i64 = 24 * 3600;

/// This master's entry in the register, and what the others' entries say.
pub struct Masters {
    store: Arc<MinionStore>,
    keys: Arc<dyn KeyStore>,
    last_entry_file: PathBuf,
    caches_minion_data: bool,
    name: String,
    group: Option<String>,
    own: Bank,
    pub(crate) include_python: bool,
    register: Followed<Register>,
    mine_owners: OnceCell<Followed<MineOwners>>,
    is_watched: bool,
}

impl Masters {
    pub(crate) fn new(
        config: &Config,
        store: Arc<MinionStore>,
        keys: Arc<dyn KeyStore>,
        is_watched: bool,
    ) -> Result<Self, ConfigError> {
        let host = platform::host_name();
        let pki_dir = config.pki_dir()?;
        let port = config.text("ret_port")?.unwrap_or("4506".into());
        // Masters often have one config and one key pair, so neither tells them apart.
        let token = HashType::SHA256.hex(format!("{host} {port} {}", pki_dir.display()));
        Ok(Self {
            store,
            keys,
            last_entry_file: pki_dir.join(LAST_ENTRY_FILE),
            caches_minion_data: config.flag("minion_data_cache")?.unwrap_or(true),
            own: entries::bank()
                .child(&token[..16])
                .expect("hex digits are a valid name"),
            name: format!("{host}:{port}"),
            group: crate::group::name(config)?,
            include_python: config.flag(PYTHON_MASTERS)?.unwrap_or(false),
            register: Followed::new(entries::bank(), Register::default(), is_watched),
            mine_owners: OnceCell::new(),
            is_watched,
        })
    }

    /// The masters with keys of their own. Those of this master's group have the same as it.
    fn others<'a>(
        &'a self,
        register: &'a Register,
        lifetime: i64,
    ) -> impl Iterator<Item = (&'a Bank, &'a Entry)> {
        (register.entries.iter()).filter(move |(bank, entry)| {
            let is_ours = **bank == self.own || self.group.is_some() && entry.group == self.group;
            !is_ours && entry.silence().is_some_and(|silence| silence < lifetime)
        })
    }

    /// Enters this master's minions in the register, of whom the sorted `connected` are connected.
    /// Returns those that are connected to another master.
    pub async fn register(&self, connected: &[MinionId]) -> Result<BTreeSet<MinionId>, FleetError> {
        let cache = self.store.cache();
        self.register
            .distrust_after(crate::storage::warm::LONGEST_TRUST, |_| {})
            .await;
        let register = self.current_register().await?;
        let has_company = self.others(&register, CLAIM_LIFETIME).next().is_some();
        // Alone, it spares the store a write for each minion that comes or goes.
        self.enter(
            &register,
            |id| has_company && connected.binary_search(id).is_ok(),
            Some(PULSE[usize::from(has_company)]),
        )
        .await?;
        for (bank, _) in register
            .entries
            .iter()
            .filter(|(bank, entry)| **bank != self.own && entry.silence() > Some(CLAIM_LIFETIME))
        {
            cache.flush_bank(bank).await?;
        }
        let elsewhere = self
            .others(&register, PRESENCE_LIFETIME)
            .flat_map(|(_, entry)| &entry.minions);
        Ok(elsewhere
            .filter(|(_, is_connected)| **is_connected)
            .map(|(id, _)| id.clone())
            .collect())
    }

    /// Takes out of the register the last master that ran on these keys, if that had another host
    /// name or port. It would pass for another master that still accepts every key that is deleted here.
    /// If it is another master, with a copy of the keys, it enters itself again.
    pub async fn remove_previous_registration(&self) -> Result<(), FleetError> {
        let path = &self.last_entry_file;
        let own = &self.own;
        let unusable = |error| FleetErrorKind::Outage.because(error);
        let former = files::if_present(fs_err::read_to_string(path)).map_err(unusable)?;
        match former.and_then(|name| Bank::new(name.trim()).ok()) {
            Some(former) if former == *own => return Ok(()),
            Some(former) if former.below(&entries::bank()).is_some() => {
                self.store.cache().flush_bank(&former).await?;
            }
            _ => {}
        }
        files::replace(path, own.as_str().as_bytes(), 0o644).map_err(unusable)
    }

    /// Those of `ids` that are connected to another master on this cache, or are accepted by one that
    /// has not said lately who is. It fails if that cannot be known now.
    pub async fn may_be_elsewhere(
        &self,
        ids: &[MinionId],
    ) -> Result<BTreeSet<MinionId>, FleetError> {
        if self.include_python {
            return Err(FleetErrorKind::Call.because(format!(
                "a minion may be connected to a Python master ({PYTHON_MASTERS})"
            )));
        }
        if !self.caches_minion_data {
            return Ok(BTreeSet::new());
        }
        let register = self.whole_register().await?;
        let may_be_there = |id: &&MinionId| {
            self.others(&register, CLAIM_LIFETIME).any(|(_, entry)| {
                let is_silent = entry.silence() >= Some(PRESENCE_LIFETIME);
                entry
                    .minions
                    .get(*id)
                    .is_some_and(|is_connected| *is_connected || is_silent)
            })
        };
        Ok(ids.iter().filter(may_be_there).cloned().collect())
    }

    /// Removes all that is cached about those of `ids`, which have lost their keys here, that no other master
    /// may need. Returns a line for each reason that some were spared.
    pub async fn release(&self, ids: &[MinionId]) -> Result<Vec<String>, FleetError> {
        // Our claim goes before theirs are read. If two masters let go at once, one of them purges.
        let register = self.current_register().await?;
        if let Some(own) = register.entries.get(&self.own) {
            match self
                .enter(&register, |id| own.minions.get(id) == Some(&true), None)
                .await
            {
                Err(FleetError::Cache(error)) if error.kind() == ErrorKind::Denied => {}
                outcome => outcome?,
            }
        }
        drop(register);
        let (unclaimed, notes) = self.unclaimed(ids).await?;
        if !unclaimed.is_empty() {
            self.store
                .clear(&unclaimed, &Kind::ALL, &*self.keys)
                .await?;
        }
        Ok(notes)
    }

    /// Those of `ids` that [`release`](Self::release) would purge, and its lines on the others.
    pub async fn unclaimed(
        &self,
        ids: &[MinionId],
    ) -> Result<(Vec<MinionId>, Vec<String>), CacheError> {
        if self.include_python {
            let note = format!(
                "kept the cached data of {}: a Python master may need it ({PYTHON_MASTERS})",
                first_few(ids)
            );
            return Ok((Vec::new(), vec![note]));
        }
        let register = self.current_register().await?;
        let mut unclaimed = ids.to_vec();
        let mut notes = Vec::new();
        for (bank, entry) in self.others(&register, CLAIM_LIFETIME) {
            let claimed =
                Vec::from_iter(unclaimed.extract_if(.., |id| entry.minions.contains_key(id)));
            if !claimed.is_empty() {
                notes.push(format!(
                    "kept the cached data of {}: also accepted by the master {} ({bank})",
                    first_few(&claimed),
                    entry.name
                ));
            }
        }
        Ok((unclaimed, notes))
    }

    /// The minions that other salt-rs masters accept.
    pub(crate) async fn claimed_elsewhere(&self) -> Result<BTreeSet<MinionId>, CacheError> {
        let register = self.current_register().await?;
        Ok((self.others(&register, CLAIM_LIFETIME))
            .flat_map(|(_, entry)| entry.minions.keys().cloned())
            .collect())
    }

    /// Whose mine may be read: the sorted `own` minions, and those of the other masters.
    pub(crate) async fn sharing_the_mine(
        &self,
        own: Arc<[MinionId]>,
    ) -> Result<Arc<[MinionId]>, CacheError> {
        let mut others = self.claimed_elsewhere().await?;
        if self.include_python {
            let layout = self.store.layout(&own).await?;
            let follow = async || {
                let bank = layout.banks()[layout.position_of_bank(Kind::Mine)].clone();
                Followed::new(
                    bank.clone(),
                    MineOwners {
                        layout,
                        bank,
                        ids: BTreeSet::new(),
                    },
                    self.is_watched,
                )
            };
            let owners = self.mine_owners.get_or_init(follow).await;
            others.extend(
                owners
                    .current(self.store.cache(), Instant::now(), |_| ())
                    .await?
                    .0
                    .ids
                    .iter()
                    .cloned(),
            );
        }
        if others.is_empty() {
            return Ok(own);
        }
        // Both halves are sorted, which a stable sort merges in one pass.
        let mut all = Vec::from_iter(own.iter().cloned().chain(others));
        all.sort();
        all.dedup();
        Ok(all.into())
    }

    /// Fails unless every other master and its minions can be known.
    pub(crate) async fn confirm_register(&self) -> Result<(), FleetError> {
        self.whole_register().await.map(drop)
    }

    /// For what cannot be undone, where a register that cannot be read must not pass for an empty one.
    async fn whole_register(&self) -> Result<MappedMutexGuard<'_, Register>, FleetError> {
        let register = self.current_register().await?;
        match &register.gap {
            None => Ok(register),
            Some(why) => Err(FleetErrorKind::Outage.because(format!(
                "cannot tell whether other masters share the cache: {why}"
            ))),
        }
    }

    async fn current_register(&self) -> Result<MappedMutexGuard<'_, Register>, CacheError> {
        Ok(self
            .register
            .current(self.store.cache(), Instant::now(), |_| ())
            .await?
            .0)
    }

    /// Writes what differs from `register`, and a sign of life if the last is `pulse` seconds old.
    async fn enter(
        &self,
        register: &Register,
        is_connected: impl Fn(&MinionId) -> bool,
        pulse: Option<i64>,
    ) -> Result<(), FleetError> {
        let blank = Entry::default();
        let stored = register.entries.get(&self.own).unwrap_or(&blank);
        let accepted = self.keys.accepted_ids(&()).await?.unwrap_or_default();
        let mut wanted: BTreeMap<_, _> =
            entries::lists(accepted.iter().map(|id| (id, is_connected(id))));
        let at = |key: &String| Address::new(self.own.as_str(), key);
        let gone = stored
            .lists
            .keys()
            .filter(|key| !wanted.contains_key(*key))
            .map(at)
            .collect::<Result<Vec<_>, _>>()?;
        wanted.retain(|key, list| {
            stored
                .lists
                .get(key)
                .is_none_or(|stored| stored.as_bytes() != list)
        });
        if !accepted.is_empty()
            && pulse.is_some_and(|pulse| {
                let is_recent = stored.silence().is_some_and(|it| (0..pulse).contains(&it));
                !is_recent || stored.group != self.group
            })
        {
            wanted.insert(
                entries::ABOUT.into(),
                entries::about(&self.name, self.group.as_deref()),
            );
        }
        let records = wanted
            .into_iter()
            .map(|(key, value)| at(&key).map(|at| Record::new(at, value.into())));
        let records = records.collect::<Result<Vec<_>, _>>()?;
        let cache = self.store.cache();
        if !records.is_empty() {
            cache.store_many(&records).await?;
        }
        if !gone.is_empty() {
            cache.flush_many(&gone).await?;
        }
        Ok(())
    }
}

/// Every minion that has a mine, and perhaps some that had one.
struct MineOwners {
    layout: Layout,
    bank: Bank,
    ids: BTreeSet<MinionId>,
}

#[async_trait]
impl Derived for MineOwners {
    async fn update(
        &mut self,
        cache: &dyn CacheBackend,
        changes: Changes,
    ) -> Result<(), CacheError> {
        let addresses = match changes {
            Changes::Only(named) => named,
            Changes::Any => bulk::addresses(cache, &self.bank)
                .await
                .inspect(|_| self.ids.clear())?,
        };
        let records = addresses
            .iter()
            .filter_map(|address| self.layout.identify(address));
        self.ids.extend(
            records
                .filter(|(_, kind)| *kind == Kind::Mine)
                .map(|(id, _)| id),
        );
        Ok(())
    }
}
