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
    Left,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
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

    fn age(self) -> i64 {
        Timestamp::now().unix_seconds().saturating_sub(self.since)
    }
}

#[derive(Clone, Default)]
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
        let lost = self
            .0
            .iter()
            .filter(|(name, entry)| !stored.0.contains_key(*name) && entry.age() < LIFETIME);
        let rows = lost.map(|(name, entry)| group.row(TABLE, name, entry));
        group
            .insert(&rows.collect::<Result<Vec<_>, _>>()?)
            .await
            .map(drop)
    }

    pub(super) fn note(&mut self, name: &str, standing: Standing) {
        self.0.insert(name.into(), Entry::now(standing));
    }

    pub(super) fn take_newer(&mut self, other: &Self) {
        for (name, entry) in &other.0 {
            // Within one second, only an operator's word outranks what was heard.
            let rank = |entry: &Entry| (entry.since, entry.standing == Standing::Left);
            if self.0.get(name).is_none_or(|own| rank(own) < rank(entry)) {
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
