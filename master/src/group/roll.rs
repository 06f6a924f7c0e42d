//! The masters that belong to the group, whether or not they are there. Only with it can a master tell
//! that it is not hearing one.

use std::collections::BTreeMap;

use salt_rs_cache::{CacheError, Timestamp};
use salt_rs_fleet::group::Group;
use salt_rs_model::{Config, ConfigError, platform};
use serde::{Deserialize, Serialize};

/// It has a row for each master's name.
const TABLE: &str = "members";
/// How long a master that is not there stays on the roll, in seconds.
const LIFETIME: i64 = 24 * 3600;
/// How often a master writes its own row, in seconds.
const RENEWAL: i64 = 60;

/// What a master last said of itself, or an operator of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Standing {
    Running,
    /// It has stopped in good order, so it has no minions and holds nothing back.
    Stopped,
    /// The store may have lost something since it stopped, which only its disk has.
    StoppedBeforeFault,
    Left,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Entry {
    standing: Standing,
    /// In Unix seconds.
    since: i64,
}

impl Entry {
    fn now(standing: Standing) -> Self {
        let since = Timestamp::now().unix_seconds();
        Self { standing, since }
    }

    /// Within one second, only an operator's word and a fault outrank what was heard.
    fn rank(self) -> (i64, bool, bool) {
        let standing = self.standing;
        (
            self.since,
            standing == Standing::Left,
            standing == Standing::StoppedBeforeFault,
        )
    }

    fn note_fault(&mut self) {
        if self.standing == Standing::Stopped {
            self.standing = Standing::StoppedBeforeFault;
        }
    }

    fn age(self) -> i64 {
        Timestamp::now().unix_seconds().saturating_sub(self.since)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Roll(BTreeMap<String, Entry>);

/// The name of this master in its group: its host, and the address that minions reach it at.
pub(crate) fn own_name(config: &Config) -> Result<String, ConfigError> {
    let port = config.number("ret_port", 0..=u16::MAX)?.unwrap_or(4506);
    let host = platform::host_name();
    Ok(match config.nonempty_text("interface")?.as_deref() {
        None | Some("0.0.0.0" | "::") => format!("{host}:{port}"),
        Some(interface) => format!("{host}@{interface}:{port}"),
    })
}

impl Roll {
    pub(crate) async fn read(group: &Group) -> Result<Self, CacheError> {
        let rows = group.rows(TABLE).await?.into_iter();
        Ok(Self(
            rows.filter_map(|(name, row)| Some((name, row.value.ok()?)))
                .collect(),
        ))
    }

    pub(crate) async fn write(
        group: &Group,
        name: &str,
        standing: Standing,
    ) -> Result<(), CacheError> {
        group
            .put(group.row(TABLE, name, &Entry::now(standing))?)
            .await
    }

    /// Writes what the `stored` roll lacks: this master's own row, and after a loss those of the others.
    pub(super) async fn complete(
        &self,
        stored: &Self,
        group: &Group,
        own: &str,
    ) -> Result<(), CacheError> {
        let is_fresh =
            |it: &Entry| it.standing == Standing::Running && (0..RENEWAL).contains(&it.age());
        if !stored.0.get(own).is_some_and(is_fresh) {
            Self::write(group, own, Standing::Running).await?;
        }
        for (name, entry) in self
            .0
            .iter()
            .filter(|(name, it)| *name != own && it.age() < LIFETIME)
        {
            let row = || group.row(TABLE, name, entry);
            match stored.0.get(name) {
                None => _ = group.insert(&[row()?]).await?,
                // Every master hears one that is running, so only these are news.
                Some(old) if entry.standing != Standing::Running && old.rank() < entry.rank() => {
                    group.put(row()?).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Notes that the store may have lost what the stopped masters gave it.
    pub(super) fn note_fault(&mut self) {
        self.0.values_mut().for_each(Entry::note_fault);
    }

    /// Whether `other` says the same, give or take when each master was last heard.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let rough =
            |(name, entry): (&String, &Entry)| (name.clone(), entry.standing, entry.since / 600);
        self.0.iter().map(rough).eq(other.0.iter().map(rough))
    }

    pub(super) fn note(&mut self, name: &str, standing: Standing) {
        self.0.insert(name.into(), Entry::now(standing));
    }

    /// Takes what the `stored` roll has newer. A row that it lacks shows that the store has lost data.
    pub(super) fn take_newer(&mut self, stored: &Self) {
        for (name, entry) in &mut self.0 {
            if !stored.0.contains_key(name) {
                entry.note_fault();
            }
        }
        for (name, entry) in &stored.0 {
            if self.0.get(name).is_none_or(|own| own.rank() < entry.rank()) {
                self.0.insert(name.clone(), *entry);
            }
        }
    }

    /// The masters that belong to the group.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, Standing)> {
        let current = self
            .0
            .iter()
            .filter(|(_, it)| it.standing != Standing::Left && it.age() < LIFETIME);
        current.map(|(name, entry)| (name.as_str(), entry.standing))
    }
}
