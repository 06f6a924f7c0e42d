//! The runners that take a target.

use salt_rs_model::{MinionId, Packed};
use salt_rs_targeting::Target;

use super::{Arguments, Outcome, Status};
use crate::layout::Kind;
use crate::report::{SHOWN, counted, first_few};
use crate::store::Untouched;
use crate::{Fleet, FleetError};

pub(super) async fn show(
    fleet: &Fleet<'_>,
    arguments: &Arguments<'_>,
    kind: Kind,
) -> Result<Outcome, FleetError> {
    let target = target(fleet, arguments)?;
    if target.is_none() && kind == Kind::Grains {
        return Err(arguments.missing("tgt"));
    }
    let found = fleet.inquiry().data(target.as_ref(), kind).await?;
    let without: Vec<_> = found
        .iter()
        .filter(|(_, data)| data.is_none())
        .map(|(id, _)| id)
        .collect();
    if !fleet.roster.caches(kind) {
        (fleet.reporter).note("minion_data_cache is False, so the cache was not read");
    } else if !without.is_empty() && kind != Kind::Mine {
        // Most minions have no mine, but all that have ever connected have grains and pillar.
        let (count, names) = (counted(without.len(), "minion"), first_few(&without));
        (fleet.reporter).note(&format!(
            "{count} with unknown {}, shown as empty: {names}",
            kind.name()
        ));
    }
    let status = match target {
        Some(_) if found.is_empty() => Status::NothingMatched,
        _ => Status::Success,
    };
    let entries = (found.into_iter()).map(|(id, data)| (id, data.unwrap_or(Packed::empty_map())));
    Outcome::of_entries(entries, status)
}

pub(super) async fn clear(
    fleet: &Fleet<'_>,
    arguments: &Arguments<'_>,
    kinds: &[Kind],
) -> Result<Outcome, FleetError> {
    let Some(target) = target(fleet, arguments)? else {
        return Outcome::new(false, Status::NoTarget);
    };
    let ids = fleet.select_own(&target).await?;
    if let Some(hook) = fleet.before_clearing.filter(|_| kinds != [Kind::Mine]) {
        hook(ids.clone()).await;
    }
    let untouched = fleet
        .roster
        .store
        .clear(&ids, kinds, |id| fleet.roster.keys.is_accepted(id))
        .await?;
    cleared(fleet, &ids, &untouched)
}

pub(super) async fn clear_mine_function(
    fleet: &Fleet<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome, FleetError> {
    let Some(target) = target(fleet, arguments)? else {
        return Outcome::new(false, Status::NoTarget);
    };
    let function = arguments.required_text("clear_mine_func_flag")?;
    let ids = fleet.select_own(&target).await?;
    let untouched = fleet
        .roster
        .store
        .clear_mine_function(&ids, &function)
        .await?;
    cleared(fleet, &ids, &untouched)
}

fn cleared(
    fleet: &Fleet<'_>,
    ids: &[MinionId],
    untouched: &Untouched,
) -> Result<Outcome, FleetError> {
    for (address, cause) in untouched.iter().take(SHOWN) {
        (fleet.reporter).note(&format!(
            "{address} is unreadable, so it was left whole: {cause}"
        ));
    }
    match (ids.is_empty(), untouched.is_empty()) {
        (_, false) => Outcome::new(false, Status::Incomplete),
        // Salt prints True even if nothing matched. The status tells the two apart.
        (true, _) => Outcome::new(true, Status::NothingMatched),
        (false, _) => Outcome::new(true, Status::Success),
    }
}

fn target(fleet: &Fleet<'_>, arguments: &Arguments<'_>) -> Result<Option<Target>, FleetError> {
    let Some((kind, text)) = arguments.target()? else {
        return Ok(None);
    };
    let delimiter = arguments.word("delimiter").unwrap_or(":");
    Ok(Some(
        fleet
            .parser()
            .parse_with_delimiter(kind, &text, delimiter)?,
    ))
}
