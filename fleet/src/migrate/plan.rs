//! Deciding which of the source's entries are Salt's, and where each one goes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use salt_rs_cache::{Address, Bank, CacheBackend, CacheError, ErrorKind, Timestamp, bulk};
use salt_rs_model::MinionId;

use crate::storage::layout::{self, Kind, Layout};
use crate::{register, storage};

/// Folders that a master keeps in its cache directory without going through the cache.
const NOT_BANKS: [&str; 18] = [
    "context",
    "extmods",
    "file_lists",
    "files",
    "git_pillar",
    "gitfs",
    "hash",
    "health",
    "hgfs",
    "minionfs",
    "pillar_cache",
    "proc",
    "queues",
    "roots",
    "s3cache",
    "sessions",
    "svnfs",
    "syndics",
];

#[derive(Default)]
pub(super) struct Plan {
    pub(super) sources: Vec<Address>,
    /// The write time of each source.
    pub(super) times: Vec<Option<Timestamp>>,
    pub(super) entries: Vec<Entry>,
    /// How many entries of each top-level bank stay behind.
    pub(super) left: BTreeMap<String, usize>,
    /// The entries that failed before the plan was made, each with the cause.
    pub(super) unreadable: Vec<(String, String)>,
}

/// One entry of the destination.
pub(super) struct Entry {
    pub(super) to: Address,
    pub(super) pieces: Vec<Piece>,
    /// Minion data must be msgpack. Anything else that never was is another program's.
    pub(super) is_minion_data: bool,
}

/// A source entry or one member of it, which becomes the destination entry or one member of that.
pub(super) struct Piece {
    pub(super) source: usize,
    pub(super) take: Option<&'static str>,
    pub(super) put: Option<&'static str>,
}

impl Plan {
    /// Plans to copy one `bank` as it is, or the whole cache from one of `layouts` to the other.
    /// It fails if the source hides the records of one of the `expected`.
    pub(super) async fn survey(
        source: &dyn CacheBackend,
        bank: Option<&Bank>,
        layouts: Option<(Layout, Layout)>,
        expected: &[MinionId],
    ) -> Result<Self, CacheError> {
        let mut banks = match bank {
            Some(bank) => BTreeSet::from([bank.clone()]),
            None => source.list(None).await?.banks,
        };
        // The register is about the masters of this store. Each enters itself in the next.
        let own = banks
            .iter()
            .find(|top| top.as_str() == register::TOP_BANK)
            .cloned();
        if let Some(own) = own.filter(|_| bank.is_none()) {
            banks.remove(&own);
            banks.insert(storage::failure_bank());
        }
        // A listing leaves out what an ACL forbids. Asking for these by name brings out the refusal.
        banks.extend(layouts.iter().flat_map(|(from, _)| from.banks()).cloned());
        let mut plan = Self::default();
        let mut found = Vec::new();
        for top in banks {
            for address in bulk::addresses(source, &top).await? {
                if source.capabilities().is_cachedir && is_master_file(&address, bank.is_some()) {
                    plan.leave(&address)
                } else {
                    found.push(address)
                }
            }
        }
        found.sort_unstable();
        let times = bulk::times(source, &found).await?;
        let mut foreign = HashSet::new();
        if let Some((from, _)) = layouts {
            from.confirm_listing(source, &found, expected).await?;
            let timeless = found
                .iter()
                .zip(&times)
                .filter(|(at, time)| time.is_none() && from.identify(at).is_some());
            let timeless = Vec::from_iter(timeless.map(|(address, _)| address.clone()));
            foreign = layout::foreign_among(source, &timeless).await?;
        }

        let mut minion_records = Vec::new();
        for (address, time) in found.iter().zip(times) {
            let Some((from, to)) = layouts else {
                plan.copy_whole(address, time, false);
                continue;
            };
            // The 3006 layout has no place for the pillar of one `pillarenv`.
            let has_no_place =
                from != to && from.pillarenv_owners(address, &found).next().is_some();
            match from.identify(address) {
                Some(_) if foreign.contains(address) => plan.leave(address),
                Some(_) if from == to => plan.copy_whole(address, time, true),
                Some(owner) if !has_no_place => minion_records.push((owner, address, time)),
                // Salt gives every entry a time. Other programs that share a Consul do not.
                None if time.is_some() && from.other().identify(address).is_none() => {
                    plan.copy_whole(address, time, false);
                }
                _ => plan.leave(address),
            }
        }
        if let Some((from, to)) = layouts {
            // By minion, so that the halves of one new record are read close together.
            minion_records.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let mut positions = HashMap::new();
            for ((id, first_kind), address, time) in minion_records {
                let source = plan.add_source(address, time);
                for kind in Kind::ALL
                    .into_iter()
                    .filter(|k| from.shares_record(first_kind, *k))
                {
                    let position = *positions
                        .entry(to.address(&id, kind))
                        .or_insert_with_key(|to| plan.add_entry(to, true));
                    let take = from.member(kind);
                    let put = to.member(kind);
                    plan.entries[position]
                        .pieces
                        .push(Piece { source, take, put });
                }
            }
        }
        Ok(plan)
    }

    fn leave(&mut self, address: &Address) {
        *self.left.entry(top_bank(address).into()).or_default() += 1;
    }

    fn copy_whole(&mut self, address: &Address, time: Option<Timestamp>, is_minion_data: bool) {
        let source = self.add_source(address, time);
        let take = None;
        let put = None;
        let position = self.add_entry(address, is_minion_data);
        self.entries[position]
            .pieces
            .push(Piece { source, take, put });
    }

    fn add_source(&mut self, address: &Address, time: Option<Timestamp>) -> usize {
        self.sources.push(address.clone());
        self.times.push(time);
        self.sources.len() - 1
    }

    fn add_entry(&mut self, to: &Address, is_minion_data: bool) -> usize {
        self.entries.push(Entry {
            to: to.clone(),
            pieces: Vec::with_capacity(1),
            is_minion_data,
        });
        self.entries.len() - 1
    }
}

/// Every entry that Salt or salt-rs has written, in either layout. `expected` is as for a plan.
pub(crate) async fn salts_entries(
    cache: &dyn CacheBackend,
    expected: &[MinionId],
) -> Result<Vec<Address>, CacheError> {
    let mut entries = BTreeSet::new();
    for layout in [Layout::Salt3006, Layout::Salt3008] {
        entries.extend(
            Plan::survey(cache, None, Some((layout, layout)), expected)
                .await?
                .sources,
        );
    }
    let own = Bank::new(register::TOP_BANK).expect("this is a valid name");
    match bulk::addresses(cache, &own).await {
        Err(error) if error.kind() == ErrorKind::Denied => {}
        found => entries.extend(found?),
    }
    Ok(entries.into_iter().collect())
}

pub(super) fn top_bank(address: &Address) -> &str {
    let path = address.bank().as_str();
    path.split_once('/').map_or(path, |(top, _)| top)
}

/// Whether a file in `cachedir` only looks like an entry. Naming a bank overrules the list of folders.
fn is_master_file(address: &Address, bank_was_named: bool) -> bool {
    let is_listed = !bank_was_named && NOT_BANKS.contains(&top_bank(address));
    is_listed || Layout::is_upload(address.bank()) || is_job_file(address)
}

/// The default job cache writes under `jobs/<two hex digits>/`, beside real banks like `jobs/loads`.
fn is_job_file(address: &Address) -> bool {
    let mut parts = address.bank().as_str().split('/');
    let is_hash = |part: &str| part.len() == 2 && part.bytes().all(|b| b.is_ascii_hexdigit());
    parts.next() == Some("jobs") && parts.next().is_some_and(is_hash)
}
