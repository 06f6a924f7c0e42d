//! The register's stored form, version 1.
//!
//! A master has the bank `salt-rs/masters/<token>`. Its key `about` is `{version, name, seen}`, with
//! the time in Unix seconds, and a `group` if it is in one.
//! Keys `0` to `f` are `{version, minions: {id: is connected}}`. An id is
//! always under the same key, so no reader misses it between two writes, and no value outgrows Consul.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use salt_rs_cache::{Address, Bank, CacheBackend, CacheError, Changes, ErrorKind, Timestamp, bulk};
use salt_rs_model::{Fields, MinionId, Pack, Packed, View};

use crate::storage::decode;
use crate::storage::followed::Derived;

const VERSION: u32 = 1;
pub(crate) const TOP_BANK: &str = "salt-rs";
pub(super) const ABOUT: &str = "about";

pub(super) fn bank() -> Bank {
    Bank::new(&format!("{TOP_BANK}/masters")).expect("this is a valid name")
}

#[derive(Default)]
pub(super) struct Register {
    pub(super) entries: BTreeMap<Bank, Entry>,
    /// Why `entries` may lack some master or minion.
    pub(super) gap: Option<String>,
    /// Kept so that a change needs no listing, which in two Redis formats scans the whole server.
    addresses: BTreeSet<Address>,
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) group: Option<String>,
    pub(super) seen: Option<i64>,
    /// Its accepted minions, and whether each is connected.
    pub(super) minions: BTreeMap<MinionId, bool>,
    /// The stored lists, by key.
    pub(super) lists: BTreeMap<String, Packed>,
}

pub(super) fn about(name: &str, group: Option<&str>) -> Vec<u8> {
    let now = Timestamp::now().unix_seconds();
    Fields::new()
        .with("version", VERSION)
        .with("name", name)
        .with("seen", now)
        .with_some("group", group)
        .to_msgpack()
}

pub(super) fn lists<'a>(
    minions: impl Iterator<Item = (&'a MinionId, bool)>,
) -> BTreeMap<String, Vec<u8>> {
    let mut lists = BTreeMap::<u8, Fields>::new();
    for (id, is_connected) in minions {
        let sum = id.as_str().bytes().fold(0, u8::wrapping_add);
        lists
            .entry(sum % 16)
            .or_default()
            .extend([(id, is_connected)]);
    }
    let stored = |list| {
        Fields::new()
            .with("version", VERSION)
            .with("minions", list)
            .to_msgpack()
    };
    lists
        .into_iter()
        .map(|(key, list)| (format!("{key:x}"), stored(list)))
        .collect()
}

impl Entry {
    /// In seconds. `None` if it has not said.
    pub(super) fn silence(&self) -> Option<i64> {
        self.seen
            .map(|seen| Timestamp::now().unix_seconds().saturating_sub(seen))
    }

    /// Returns false for a record of another version.
    fn add(&mut self, key: &str, record: Packed) -> bool {
        let view = record.view();
        if view.get("version").and_then(View::as_int) != Some(VERSION) {
            return false;
        }
        if key == ABOUT {
            self.name = view.text("name").unwrap_or_default().into();
            self.group = view.text("group").map(String::from);
            self.seen = view.get("seen").and_then(View::as_int);
            return true;
        }
        let minions = view
            .get("minions")
            .and_then(View::as_map)
            .into_iter()
            .flatten();
        (self.minions).extend(minions.filter_map(|(id, is_connected)| {
            Some((MinionId::new(id.as_str()?).ok()?, is_connected.is_truthy()))
        }));
        self.lists.insert(key.into(), record);
        true
    }
}

#[async_trait]
impl Derived for Register {
    async fn update(
        &mut self,
        cache: &dyn CacheBackend,
        changes: Changes,
    ) -> Result<(), CacheError> {
        let mut gap = None;
        let addresses = match changes {
            Changes::Only(named) if named.is_empty() => return Ok(()),
            Changes::Only(named) => {
                self.addresses.extend(
                    named
                        .into_iter()
                        .filter(|address| !address.key().as_str().contains('/')),
                );
                self.addresses.iter().cloned().collect()
            }
            // A token that was made for Salt has no rights here. Its master then knows of no other.
            Changes::Any => match bulk::addresses(cache, &bank()).await {
                Err(error) if error.kind() == ErrorKind::Denied => {
                    gap = Some(error.to_string());
                    Vec::new()
                }
                addresses => addresses?,
            },
        };
        let found = cache.fetch_many(&addresses).try_concat().await?;
        self.addresses = found
            .iter()
            .map(|(index, _)| addresses[*index].clone())
            .collect();
        self.entries.clear();
        for (index, stored) in found {
            let address = &addresses[index];
            let entry = self.entries.entry(address.bank().clone()).or_default();
            if !decode(stored).is_ok_and(|record| entry.add(address.key().as_str(), record)) {
                gap = Some(format!("{address} is damaged, or of a later release"));
            }
        }
        self.gap = gap;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_and_a_later_one_is_passed_over() {
        let list = b"\x82\xa7version\x01\xa7minions\x81\xa4web1\xc3";
        let mut entry = Entry::default();
        entry.add("f", Packed::new(&list[..]).unwrap());
        entry.add(
            ABOUT,
            Packed::new(&b"\x83\xa7version\x01\xa4name\xa1a\xa4seen\x07"[..]).unwrap(),
        );
        entry.add(
            "0",
            Packed::new(&b"\x82\xa7version\x02\xa7minions\x81\xa3db1\xc3"[..]).unwrap(),
        );
        let web1 = MinionId::new("web1").unwrap();
        assert_eq!((&*entry.name, entry.seen), ("a", Some(7)));
        assert_eq!(entry.minions, BTreeMap::from([(web1.clone(), true)]));
        assert_eq!(
            lists([(&web1, true)].into_iter()),
            BTreeMap::from([("f".into(), list.into())])
        );
    }
}
