//! From addresses to Consul keys, and back.
//!
//! Salt keeps an entry at `<bank>/<key>` and its write time beside it, at `<key>.tstamp`. An entry
//! may itself be called `x.tstamp`. Such a key is an entry if it has a time of its own, at
//! `x.tstamp.tstamp`, and otherwise it is the time of `x`.

use salt_rs_cache::{Address, Bank};
use salt_rs_model::{Config, ConfigError};

use crate::flat_key;

pub(super) struct Names {
    /// What every key starts with. It is empty, or ends in a slash.
    prefix: String,
    suffix: String,
}

impl Names {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let prefix = config.text("consul.prefix")?.unwrap_or_default();
        let prefix = match prefix.trim_matches('/') {
            "" => String::new(),
            path => match Bank::new(path) {
                Ok(path) => format!("{path}/"),
                Err(_) => {
                    return Err(config.error("consul.prefix", "expected a path like salt/prod"));
                }
            },
        };
        let setting = "consul.timestamp_suffix";
        let suffix = config.text(setting)?.unwrap_or_else(|| ".tstamp".into());
        if suffix.is_empty() || suffix.contains('/') {
            return Err(config.error(setting, "must not be empty or hold a '/'"));
        }
        Ok(Self { prefix, suffix })
    }

    /// The prefix of everything in `bank`. Without its final slash it would cover neighbours too.
    pub(super) fn folder(&self, bank: Option<&Bank>) -> String {
        match bank {
            Some(bank) => [&self.prefix, bank.as_str(), "/"].concat(),
            None => self.prefix.clone(),
        }
    }

    /// The folder of the top-level bank that `key` is in.
    pub(super) fn top_folder<'a>(&self, key: &'a str) -> &'a str {
        let below = key.get(self.prefix.len()..).unwrap_or_default();
        &key[..key.len() - below.split_once('/').map_or(0, |(_, rest)| rest.len())]
    }

    /// The folder that `key` is in, unless that is a top-level bank.
    pub(super) fn nested_folder<'a>(&self, key: &'a str) -> Option<&'a str> {
        let folder = &key[..=key.rfind('/')?];
        (folder != self.top_folder(key)).then_some(folder)
    }

    pub(super) fn without_stamp<'a>(&self, key: &'a str) -> &'a str {
        key.strip_suffix(&self.suffix).unwrap_or(key)
    }

    pub(super) fn key(&self, address: &Address) -> String {
        let key = flat_key::encode(address.key());
        [&self.prefix, address.bank().as_str(), "/", &key].concat()
    }

    pub(super) fn stamp(&self, key: &str) -> String {
        [key, &self.suffix].concat()
    }

    pub(super) fn looks_like_stamp(&self, key: &str) -> bool {
        key.ends_with(&self.suffix)
    }

    /// Whether `key`, which exists, is an entry. `all` is sorted, and covers the key's bank.
    pub(super) fn is_entry(&self, key: &str, all: &[String]) -> bool {
        !self.looks_like_stamp(key) || all.binary_search(&self.stamp(key)).is_ok()
    }

    /// The addresses of the entries among sorted `keys`.
    pub(super) fn entries(&self, keys: &[String]) -> impl Iterator<Item = Address> {
        let entries = keys.iter().filter(|key| self.is_entry(key, keys));
        entries.filter_map(|key| {
            let (bank, name) = key.strip_prefix(&self.prefix)?.rsplit_once('/')?;
            let bank = Bank::new(bank).ok().filter(|_| !bank.ends_with('/'))?;
            Some(bank.at(flat_key::decode(name)?))
        })
    }

    /// The top-level bank that a folder in a listing of the root stands for.
    pub(super) fn top_bank(&self, folder: &str) -> Option<Bank> {
        Bank::new(folder.strip_prefix(&self.prefix)?.strip_suffix('/')?).ok()
    }
}

/// Consul answers 400 to a path with a character that does not print.
pub(super) fn is_addressable(key: &str) -> bool {
    key.chars().all(salt_rs_model::python::is_printable)
}
