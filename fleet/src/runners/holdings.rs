//! What `cache.status` and `cache.prune` share: the records of each minion, and their ages.

use std::collections::BTreeMap;

use salt_rs_cache::{Address, CacheBackend, CacheError, Timestamp, bulk};
use salt_rs_model::MinionId;
use salt_rs_targeting::parse_age;

use crate::FleetError;
use crate::command::Arguments;
use crate::storage::age::age_of;
use crate::storage::layout::{Kind, Layout};

/// What one layout holds about one minion.
#[derive(Default)]
pub(super) struct Holding {
    pub(super) records: Vec<Address>,
    pub(super) newest: Option<Timestamp>,
    /// A mine that is kept fresh must not hide old grains.
    pub(super) grains_time: Option<Timestamp>,
}

pub(super) type Holdings = BTreeMap<MinionId, Holding>;

pub(super) async fn holdings(
    cache: &dyn CacheBackend,
    layout: Layout,
    accepted: &[MinionId],
) -> Result<Holdings, CacheError> {
    let records = layout.records(cache).await?;
    let mut found = Holdings::new();
    for (address, time) in records.iter().zip(bulk::times(cache, &records).await?) {
        let Some((named, kind)) = layout.identify(address) else {
            continue;
        };
        let owners = || {
            layout
                .pillarenv_owners(address, &records)
                .filter_map(|id| MinionId::new(id).ok())
        };
        let with_key = [named.clone()]
            .into_iter()
            .chain(owners())
            .find(|id| accepted.binary_search(id).is_ok());
        let holding = found
            .entry(with_key.or(owners().last()).unwrap_or(named))
            .or_default();
        holding.records.push(address.clone());
        holding.newest = holding.newest.max(time);
        holding.grains_time = holding
            .grains_time
            .or(time.filter(|_| kind == Kind::Grains));
    }
    Ok(found)
}

pub(super) fn age(arguments: &Arguments, name: &str) -> Result<Option<f64>, FleetError> {
    let bad = || arguments.error(format!("{name} must be a time, such as 12h or 30d"));
    arguments
        .text(name)?
        .map(|text| parse_age(&text).ok_or_else(bad))
        .transpose()
}

pub(super) fn is_older(time: Option<Timestamp>, seconds: f64) -> bool {
    time.is_some_and(|time| age_of(time) as f64 > seconds)
}
