//! Where grains, pillar and mine live. No other file builds a bank name for a minion.
//!
//! | | 3006 and 3007 | 3008 |
//! |---|---|---|
//! | Grains | member `grains` of `minions/<id>`, `data` | `grains`, `<id>` |
//! | Pillar | member `pillar` of the same record | `pillar`, `<id>` |
//! | Mine | `minions/<id>`, `mine` | `mine`, `<id>` |

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use futures_util::TryStreamExt;
use salt_rs_cache::bulk::{self, Census};
use salt_rs_cache::{Address, Bank, CacheBackend, CacheError, ErrorKind, Key};
use salt_rs_model::{Config, ConfigError, MinionId, Value};
use salt_rs_python::Interpreter;
use salt_rs_targeting::Source;

use crate::storage::decode;

pub(crate) const SETTING: &str = "cache.layout";
const PILLAR_DRIVER: &str = "pillar.cache_driver";
pub(crate) const PILLAR_NEEDS_3008: &str = "pillar.cache_driver needs the 3008 layout, because the 3006 one \
    keeps pillar in the record of grains; convert it with cache.migrate dst_layout=3008";

/// Whether the config gives the pillar bank a store of its own.
pub(crate) fn keeps_pillar_apart(config: &Config) -> Result<bool, ConfigError> {
    let main = config.text("cache")?.unwrap_or_else(|| "localfs".into());
    let of_pillar = config.text(PILLAR_DRIVER)?;
    Ok(of_pillar.is_some_and(|other| !other.is_empty() && other != main))
}

/// The config for the store that `cache` names, and no other.
pub(crate) fn main_store_only(mut config: Config) -> Config {
    config.set(PILLAR_DRIVER, Value::Null);
    config
}

/// A kind of data that is cached for each minion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// What a minion says about itself.
    Grains,
    /// What the master compiled for a minion.
    Pillar,
    /// The results that a minion leaves for others.
    Mine,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Grains, Self::Pillar, Self::Mine];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Grains => "grains",
            Self::Pillar => "pillar",
            Self::Mine => "mine",
        }
    }

    /// What targets call this kind. They cannot look at the mine.
    pub(crate) fn source(self) -> Option<Source> {
        match self {
            Self::Grains => Some(Source::Grains),
            Self::Pillar => Some(Source::Pillar),
            Self::Mine => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Salt3006,
    Salt3008,
}

const VALID: &str = "constants and minion ids are valid names";
static MINIONS: LazyLock<[Bank; 1]> = LazyLock::new(|| [Bank::new("minions").expect(VALID)]);
static BY_KIND: LazyLock<[Bank; 3]> =
    LazyLock::new(|| Kind::ALL.map(|kind| Bank::new(kind.name()).expect(VALID)));

impl Layout {
    pub(crate) const CHOICES: [(&str, Option<Self>); 4] = [
        ("auto", None),
        ("3006", Some(Self::Salt3006)),
        ("3007", Some(Self::Salt3006)),
        ("3008", Some(Self::Salt3008)),
    ];

    /// `None` for `auto`.
    pub(crate) fn from_config(config: &Config) -> Result<Option<Self>, ConfigError> {
        Ok(config.choice(SETTING, &Self::CHOICES)?.flatten())
    }

    /// The layout that the site's Python Salt reads, if there is one.
    pub(crate) fn of_python(config: &Config) -> Option<Self> {
        let release = Interpreter::from_config(config).ok()??.release()?;
        Some(if release.as_str() < "3008" {
            Self::Salt3006
        } else {
            Self::Salt3008
        })
    }

    /// The layout that holds data. If neither does, it is `preferred` or else 3008. `likely` is a minion
    /// to try first.
    pub(crate) async fn detect(
        cache: &dyn CacheBackend,
        likely: Option<&MinionId>,
        preferred: Option<Self>,
    ) -> Result<Self, CacheError> {
        let old = Self::Salt3006;
        let new = Self::Salt3008;
        // Finding one record spares Consul the listing of a whole fleet.
        let seems_used = async |layout: Self| match likely {
            Some(id) if cache.contains(&layout.address(id, Kind::Grains)).await? => Ok(true),
            _ => layout.seems_used(cache).await,
        };
        let is_denied = |error: &CacheError| error.kind() == ErrorKind::Denied;
        match tokio::join!(seems_used(old), seems_used(new)) {
            // A token that cannot read a layout is not the token of a master that writes it.
            (Ok(true), Err(error)) if is_denied(&error) => return Ok(old),
            (Err(error), Ok(true)) if is_denied(&error) => return Ok(new),
            (Err(error), _) | (_, Err(error)) => return Err(error),
            (Ok(false), Ok(false)) => return Ok(preferred.unwrap_or(new)),
            (Ok(false), Ok(true)) => return Ok(new),
            (Ok(true), Ok(false)) => return Ok(old),
            (Ok(true), Ok(true)) => {}
        }
        // The banks also hold things that are not minion data, such as uploaded files.
        let old_census = old.census(cache).await?;
        let new_census = new.census(cache).await?;
        if old_census.is_empty() || new_census.is_empty() {
            return Ok(if old_census.is_empty() { new } else { old });
        }
        let problem = format!(
            "it holds minion data in two layouts\n  {old}: {old_census}\n  {new}: {new_census}\n\
             Add the one in use to the master config: '{SETTING}: {old}' or '{SETTING}: {new}'"
        );
        Err(cache.location().error(ErrorKind::Misconfigured, problem))
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Salt3006 => Self::Salt3008,
            Self::Salt3008 => Self::Salt3006,
        }
    }

    /// The record that holds one kind of a minion's data.
    pub(crate) fn address(self, id: &MinionId, kind: Kind) -> Address {
        match self {
            Self::Salt3008 => {
                let key = Key::try_from(id.shared_text());
                BY_KIND[kind as usize].at(key.expect(VALID))
            }
            Self::Salt3006 => {
                let key = Key::new(if kind == Kind::Mine { "mine" } else { "data" });
                MINIONS[0]
                    .child(id.as_str())
                    .expect(VALID)
                    .at(key.expect(VALID))
            }
        }
    }

    /// The member of that record which is the data, unless the whole record is.
    pub(crate) fn member(self, kind: Kind) -> Option<&'static str> {
        (self == Self::Salt3006 && kind != Kind::Mine).then(|| kind.name())
    }

    /// Whether two kinds come in one record.
    pub(crate) fn shares_record(self, a: Kind, b: Kind) -> bool {
        a == b || self.member(a).is_some() && self.member(b).is_some()
    }

    /// Whose record is at `address`, and the first kind of data in it.
    pub(crate) fn identify(self, address: &Address) -> Option<(MinionId, Kind)> {
        let bank = address.bank();
        let key = address.key().as_str();
        let (id, kind) = match (self, key) {
            (Self::Salt3008, _) => (key, Kind::ALL[BY_KIND.iter().position(|b| b == bank)?]),
            (Self::Salt3006, "data") => (bank.below(&MINIONS[0])?, Kind::Grains),
            (Self::Salt3006, "mine") => (bank.below(&MINIONS[0])?, Kind::Mine),
            _ => return None,
        };
        Some((MinionId::new(id).ok()?, kind))
    }

    /// Whether the folder holds files that a minion uploaded, which either layout keeps there.
    pub(crate) fn is_upload(bank: &Bank) -> bool {
        (bank.below(&MINIONS[0])).is_some_and(|path| path.split('/').nth(1) == Some("files"))
    }

    /// A cheap test, which other things in the same banks can also pass.
    pub(crate) async fn seems_used(self, cache: &dyn CacheBackend) -> Result<bool, CacheError> {
        for bank in self.banks() {
            if cache.contains_bank(bank).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The address of every record in this layout, sorted.
    pub(crate) async fn records(
        self,
        cache: &dyn CacheBackend,
    ) -> Result<Vec<Address>, CacheError> {
        let mut records = self.addresses(cache).await?;
        if cache.capabilities().has_foreign_entries {
            let times = bulk::times(cache, &records).await?;
            let timeless = records.iter().zip(times).filter(|(_, time)| time.is_none());
            let timeless = Vec::from_iter(timeless.map(|(address, _)| address.clone()));
            let foreign = foreign_among(cache, &timeless).await?;
            records.retain(|address| !foreign.contains(address));
        }
        Ok(records)
    }

    /// Fails if the store has a record of one of `ids` that it keeps out of the sorted `listed`.
    /// A listing may pass over what an ACL forbids, where a read by name is refused openly.
    pub(crate) async fn confirm_listing(
        self,
        cache: &dyn CacheBackend,
        listed: &[Address],
        ids: &[MinionId],
    ) -> Result<(), CacheError> {
        let expected = (ids.iter()).flat_map(|id| Kind::ALL.map(|kind| self.address(id, kind)));
        let mut unlisted = Vec::from_iter(expected.filter(|at| listed.binary_search(at).is_err()));
        unlisted.dedup();
        cache
            .fetch_many(&unlisted)
            .try_for_each(|_| async { Ok(()) })
            .await
    }

    /// The same as [`records`](Self::records), but with any other program's entries that are named like them.
    pub(crate) async fn addresses(
        self,
        cache: &dyn CacheBackend,
    ) -> Result<Vec<Address>, CacheError> {
        let mut records = Vec::new();
        for bank in self.banks() {
            records.extend(bulk::addresses(cache, bank).await?);
        }
        records.retain(|address| self.identify(address).is_some());
        records.sort_unstable();
        Ok(records)
    }

    /// Whose pillar for some `pillarenv` this may be: 3008 keeps that under `<id>:<pillarenv>`.
    /// An id can hold a colon too, but then it has other data among the sorted `records`.
    pub(crate) fn pillarenv_owners<'a>(
        self,
        address: &'a Address,
        records: &[Address],
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let key = address.key().as_str();
        let has = |kind: Kind| {
            let own = BY_KIND[kind as usize].at(address.key().clone());
            records.binary_search(&own).is_ok()
        };
        let is_scoped = self == Self::Salt3008
            && *address.bank() == BY_KIND[Kind::Pillar as usize]
            && key.contains(':')
            && !has(Kind::Grains)
            && !has(Kind::Mine);
        (key.match_indices(':').filter(move |_| is_scoped)).map(|(at, _)| &key[..at])
    }

    pub(crate) fn banks(self) -> &'static [Bank] {
        match self {
            Self::Salt3006 => &*MINIONS,
            Self::Salt3008 => &*BY_KIND,
        }
    }

    /// Which of [`banks`](Self::banks) holds one kind of data.
    pub(crate) fn position_of_bank(self, kind: Kind) -> usize {
        match self {
            Self::Salt3006 => 0,
            Self::Salt3008 => kind as usize,
        }
    }

    async fn census(self, cache: &dyn CacheBackend) -> Result<Census, CacheError> {
        Census::of(cache, &self.records(cache).await?).await
    }
}

/// Which of `timeless`, entries with no write time, are another program's. Salt before 3005 gave its
/// own none in Consul, but each of them is a msgpack map.
pub(crate) async fn foreign_among(
    cache: &dyn CacheBackend,
    timeless: &[Address],
) -> Result<HashSet<Address>, CacheError> {
    let mut foreign = HashSet::new();
    let mut batches = cache.fetch_many(timeless);
    while let Some(batch) = batches.try_next().await? {
        for (index, stored) in batch {
            if !decode(stored).is_ok_and(|value| value.view().as_map().is_some()) {
                foreign.insert(timeless[index].clone());
            }
        }
    }
    Ok(foreign)
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Salt3006 => "3006",
            Self::Salt3008 => "3008",
        })
    }
}
