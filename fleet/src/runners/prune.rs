//! `cache.prune`.

use std::collections::BTreeSet;

use salt_rs_cache::{CacheBackend, CacheError, bulk};
use salt_rs_model::{Fields, MinionId};

use super::holdings::{Holding, Holdings, age, holdings, is_older};
use crate::command::{Arguments, Outcome, Status};
use crate::register::PYTHON_MASTERS;
use crate::report::{counted, first_few};
use crate::storage::{Edit, rewrite};
use crate::{Fleet, FleetError};

/// `cache.prune`: lists or removes the records that meet its conditions.
pub async fn prune(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let older_than = age(arguments, "older_than")?;
    let no_key = arguments.flag("no_key")?;
    let old_layout = arguments.flag("old_layout")?;
    if older_than.is_none() && !no_key && !old_layout {
        return Err(
            arguments.error("say what to remove: older_than=30d, no_key=True or old_layout=True")
        );
    }
    let is_dry_run = !matches!(
        arguments.value("dry_run"),
        salt_rs_model::Value::Bool(false)
    );
    arguments.flag("dry_run")?;
    let accepted = fleet.own_ids().await?;
    let cache = fleet.minions.store.cache();
    if no_key && accepted.is_empty() && older_than.is_none() {
        return Err(arguments.error(
            "no key is accepted here, so no_key alone would empty the cache; add older_than",
        ));
    }
    if no_key && fleet.minions.masters.include_python && older_than.is_none() {
        return Err(arguments.error(format!(
            "with {PYTHON_MASTERS}, no_key alone would remove their minions too; add older_than"
        )));
    }
    let in_force = fleet.minions.store.layout(&accepted).await?;
    // A record that is hidden might be the new one that spares the others.
    let hidden = fleet.may_be_hidden_in(cache).await?;
    if !hidden.is_empty() {
        in_force
            .confirm_listing(cache, &in_force.addresses(cache).await?, &hidden)
            .await?;
    }
    let mut to_remove = holdings(
        cache,
        if old_layout {
            in_force.other()
        } else {
            in_force
        },
        &accepted,
    )
    .await?;
    to_remove.retain(|id, holding| {
        older_than.is_none_or(|most| is_older(holding.newest, most))
            && !(no_key && accepted.binary_search(id).is_ok())
    });
    let elsewhere = fleet.minions.masters.claimed_elsewhere().await?;
    let theirs = Vec::from_iter(
        to_remove
            .extract_if(.., |id, _| elsewhere.contains(id))
            .map(|(id, _)| id),
    );
    if !theirs.is_empty() {
        fleet.reporter.note(&format!(
            "spared, as another master accepts them: {}",
            first_few(&theirs)
        ));
    }
    if old_layout {
        let current = holdings(cache, in_force, &accepted).await?;
        let has_nothing_else = |id: &MinionId, _: &mut Holding| {
            accepted.binary_search(id).is_ok() && !current.contains_key(id)
        };
        let spared = Vec::from_iter(to_remove.extract_if(.., has_nothing_else).map(|(id, _)| id));
        if !spared.is_empty() {
            fleet.reporter.note(&format!(
                "spared, as they have a key and no data in the {in_force} layout: {}",
                first_few(&spared)
            ));
        }
    }

    let strangers = to_remove
        .keys()
        .filter(|id| accepted.binary_search(id).is_err())
        .count();
    if strangers > 0 {
        fleet.minions.masters.confirm_register().await?;
    }
    fleet.reporter.note(&format!(
        "other masters may share the {}, and still use what this removes; it includes {} with no accepted key here",
        cache.location(),
        counted(strangers, "minion")
    ));
    if is_dry_run {
        fleet
            .reporter
            .note("nothing was removed; add dry_run=False");
    } else {
        let spared = remove_unless_written(cache, &to_remove).await?;
        to_remove.retain(|id, _| !spared.contains(id));
        if !spared.is_empty() {
            let names = first_few(&Vec::from_iter(spared));
            fleet.reporter.note(&format!(
                "spared, as they were written during this run: {names}"
            ));
        }
        if !old_layout {
            fleet
                .minions
                .store
                .remove_marks(&Vec::from_iter(to_remove.keys().cloned()))
                .await?;
        }
    }
    let records: usize = to_remove
        .values()
        .map(|holding| holding.records.len())
        .sum();
    let report = Fields::new()
        .with("dry_run", is_dry_run)
        .with("records", records as u64);
    Outcome::of(
        report.with("minions", Vec::from_iter(to_remove.into_keys())),
        Status::Success,
    )
}

/// Removes the records of the `to_remove`, unless they have been written since they were listed. Returns
/// the minions for which that is so.
async fn remove_unless_written(
    cache: &dyn CacheBackend,
    to_remove: &Holdings,
) -> Result<BTreeSet<MinionId>, CacheError> {
    let (owners, records): (Vec<_>, Vec<_>) = (to_remove.iter())
        .flat_map(|(id, holding)| {
            holding
                .records
                .iter()
                .map(move |at| ((id, holding.newest), at.clone()))
        })
        .unzip();
    // A minion's records go together, so one new record spares the others.
    let mut spared = BTreeSet::new();
    for ((id, newest), time) in owners.iter().zip(bulk::times(cache, &records).await?) {
        if time > *newest {
            spared.insert((*id).clone());
        }
    }
    let mut is_seen = vec![false; records.len()];
    let edit = |position: usize, stored: Option<_>, time| {
        let (id, newest) = owners[position];
        // A record is shown a second time only if it has changed.
        let has_changed = std::mem::replace(&mut is_seen[position], true);
        if stored.is_none() {
            return Ok(Edit::Keep);
        }
        if has_changed || time > newest {
            spared.insert(id.clone());
        }
        Ok(if spared.contains(id) {
            Edit::Keep
        } else {
            Edit::Remove
        })
    };
    rewrite(cache, &records, edit).await?;
    Ok(spared)
}
