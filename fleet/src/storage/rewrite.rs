//! Changing records according to what they hold, without undoing anyone else's write.

use futures_util::TryStreamExt;
use salt_rs_cache::{
    Address, Bytes, CacheBackend, CacheError, ErrorKind, Record, Swap, Timestamp, Unreadable,
    Version, bulk,
};
use salt_rs_model::Packed;

/// Each one that fails is another writer's change that went through.
pub(super) const MOST_ATTEMPTS: usize = 100;

/// What to do with a record.
pub(crate) enum Edit {
    Keep,
    Write(Packed, Timestamp),
    Remove,
}

/// What is at an address. `None` if nothing is.
type Stored = Option<Result<Bytes, Unreadable>>;

/// Shows `edit` the position, value and write time of each of `addresses`, and does what it says.
/// A record that someone else changes meanwhile is shown again.
pub(crate) async fn rewrite(
    cache: &dyn CacheBackend,
    addresses: &[Address],
    mut edit: impl FnMut(usize, Stored, Option<Timestamp>) -> Result<Edit, CacheError>,
) -> Result<(), CacheError> {
    let mut pending = Vec::from_iter(0..addresses.len());
    for _ in 0..MOST_ATTEMPTS {
        if pending.is_empty() {
            break;
        }
        let wanted = Vec::from_iter(pending.iter().map(|position| addresses[*position].clone()));
        let edit_pending = |index: usize, stored, time| edit(pending[index], stored, time);
        let overtaken = attempt(cache, &wanted, edit_pending).await?;
        pending = overtaken.into_iter().map(|index| pending[index]).collect();
    }
    pending.first().map_or(Ok(()), |position| {
        let cause = format!("other writers keep changing {}", addresses[*position]);
        Err(cache.location().error(ErrorKind::Unavailable, cause))
    })
}

/// Returns the positions of the records that changed between their read and their write.
async fn attempt(
    cache: &dyn CacheBackend,
    addresses: &[Address],
    mut edit: impl FnMut(usize, Stored, Option<Timestamp>) -> Result<Edit, CacheError>,
) -> Result<Vec<usize>, CacheError> {
    let times = bulk::times(cache, addresses).await?;
    let mut swap_of = |position: usize, stored: Stored| {
        let address = addresses[position].clone();
        let value = stored.as_ref().and_then(|stored| stored.as_deref().ok());
        let version = Version::of(value, times[position]);
        Ok(match edit(position, stored, times[position])? {
            Edit::Keep => None,
            Edit::Remove => Some((position, Swap::remove(address, version))),
            Edit::Write(value, time) => {
                let record = Record::dated(address, value.into_bytes(), time);
                Some((position, Swap::write(record, version)))
            }
        })
    };
    let mut overtaken = Vec::new();
    let mut is_found = vec![false; addresses.len()];
    let mut batches = cache.fetch_many(addresses);
    while let Some(batch) = batches.try_next().await? {
        let mut swaps = Vec::new();
        for (position, stored) in batch {
            is_found[position] = true;
            swaps.extend(swap_of(position, Some(stored))?);
        }
        overtaken.extend(apply(cache, swaps).await?);
    }
    let mut swaps = Vec::new();
    for position in (0..addresses.len()).filter(|position| !is_found[*position]) {
        swaps.extend(swap_of(position, None)?);
    }
    overtaken.extend(apply(cache, swaps).await?);
    Ok(overtaken)
}

/// Returns the positions of the swaps that did not apply.
async fn apply(
    cache: &dyn CacheBackend,
    swaps: Vec<(usize, Swap)>,
) -> Result<Vec<usize>, CacheError> {
    if swaps.is_empty() {
        return Ok(Vec::new());
    }
    let (positions, swaps): (Vec<_>, Vec<_>) = swaps.into_iter().unzip();
    let outcomes = positions.into_iter().zip(cache.swap_many(&swaps).await?);
    Ok(outcomes
        .filter(|(_, is_applied)| !is_applied)
        .map(|(position, _)| position)
        .collect())
}
