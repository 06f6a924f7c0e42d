//! Listings that all minions share. Each use first checks that the source has not changed.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use moka::ops::compute::Op;
use moka::sync::Cache;
use parking_lot::Mutex;
use salt_rs_fleet::first_few;
use salt_rs_model::{Fields, Pack};
use salt_rs_roots::{Basis, Listing};
use tracing::warn;

const MAX_BYTES: u64 = 256 << 20;
/// Some network and FUSE file systems do not show that a folder has changed. On those, a listing is
/// at most as old as Salt's would be.
const LONGEST_USE: Duration = Duration::from_secs(20);

/// The names under one prefix of one environment. Each part is msgpack.
pub(crate) struct SharedListing {
    /// A sorted list, as are the next two.
    pub(crate) files: Bytes,
    pub(crate) folders: Bytes,
    pub(crate) empty_folders: Bytes,
    /// A map of each link to its target.
    pub(crate) links: Bytes,
    basis: Option<Box<dyn Basis>>,
    /// When the last check began, or the listing itself.
    checked: Mutex<Instant>,
}

/// The outcome of the last attempt to list.
#[derive(Clone)]
enum Attempt {
    Listed(Arc<SharedListing>),
    Failed {
        began: Instant,
        error: Arc<io::Error>,
    },
}

/// By environment and prefix.
pub(super) struct Listings(Cache<(String, String), Attempt>);

impl Listings {
    pub(super) fn new() -> Self {
        let cache = Cache::builder()
            .max_capacity(MAX_BYTES)
            .weigher(
                |(environment, prefix): &(String, String), attempt: &Attempt| {
                    let bytes = environment.len() + prefix.len() + attempt.bytes();
                    bytes.try_into().unwrap_or(u32::MAX)
                },
            )
            .time_to_live(LONGEST_USE);
        Self(cache.build())
    }

    /// A listing with every edit that was made before this call. Callers that wait together share one
    /// check, and one call of `list`.
    pub(super) fn current(
        &self,
        environment: &str,
        prefix: &str,
        list: impl FnOnce() -> io::Result<Listing>,
    ) -> Result<Arc<SharedListing>, Arc<io::Error>> {
        let asked = Instant::now();
        let entry = self.0.entry((environment.into(), prefix.into()));
        let outcome = entry.and_compute_with(|kept| {
            if kept.is_some_and(|kept| kept.value().is_current_at(asked)) {
                return Op::Nop;
            }
            let began = Instant::now();
            Op::Put(match list() {
                Ok(listing) => Attempt::Listed(SharedListing::new(listing, began).into()),
                Err(error) => Attempt::Failed {
                    began,
                    error: error.into(),
                },
            })
        });
        let entry = outcome.into_entry().expect("it was kept, or has been put");
        match entry.into_value() {
            Attempt::Listed(listing) => Ok(listing),
            Attempt::Failed { error, .. } => Err(error),
        }
    }
}

impl Attempt {
    fn is_current_at(&self, asked: Instant) -> bool {
        match self {
            Self::Listed(listing) => listing.is_current_at(asked),
            Self::Failed { began, .. } => *began > asked,
        }
    }

    fn bytes(&self) -> usize {
        const OVERHEAD: usize = 1 << 10;
        match self {
            Self::Listed(listing) => OVERHEAD + listing.bytes(),
            Self::Failed { .. } => OVERHEAD,
        }
    }
}

impl SharedListing {
    fn new(mut listing: Listing, began: Instant) -> Self {
        if !listing.escaping_links.is_empty() {
            let links = first_few(&listing.escaping_links);
            warn!(
                "not serving links that leave file_roots, without 'fileserver_followsymlinks: True': {links}"
            );
        }
        let pack = |names: BTreeSet<String>| Bytes::from(Vec::from_iter(names).to_msgpack());
        // A minion would take the key `serial` for the message's serial number.
        listing.links.remove("serial");
        Self {
            files: pack(listing.files),
            folders: pack(listing.folders),
            empty_folders: pack(listing.empty_folders),
            links: Fields::from_iter(listing.links).to_msgpack().into(),
            basis: listing.basis,
            checked: began.into(),
        }
    }

    fn is_current_at(&self, asked: Instant) -> bool {
        let mut checked = self.checked.lock();
        let began = Instant::now();
        if *checked <= asked && self.basis.as_ref().is_some_and(|basis| basis.still_holds()) {
            *checked = began;
            return true;
        }
        *checked > asked
    }

    /// The basis has a path for each folder and link, which is counted as thrice its name.
    fn bytes(&self) -> usize {
        self.files.len() + self.empty_folders.len() + 4 * (self.folders.len() + self.links.len())
    }
}
