//! The runners that take a target.

use salt_rs_model::{Fields, MinionId, Packed, View};
use salt_rs_targeting::{DataPath, Source, Target, TargetKind, TypoSearch};

use crate::command::{Arguments, Cleared, Outcome, Status, pack};
use crate::report::{SHOWN, counted, first_few};
use crate::storage::Untouched;
use crate::storage::layout::Kind;
use crate::{Fleet, FleetError};

/// `cache.grains`, `cache.pillar` and `cache.mine`: one kind of data of each targeted minion.
pub async fn show(
    fleet: &Fleet<'_>,
    arguments: &Arguments,
    kind: Kind,
) -> Result<Outcome, FleetError> {
    let target = match fleet.comparisons {
        [] => target(fleet, arguments)?,
        _ => Some(target_or_all(fleet, arguments)?),
    };
    if target.is_none() && kind == Kind::Grains {
        return Err(arguments.missing("tgt"));
    }
    let names = field_names(arguments)?;
    let delimiter = delimiter(arguments)?;
    let paths = Vec::from_iter(names.iter().map(|name| DataPath::new(name, &delimiter)));
    let source = kind.source().unwrap_or(Source::Grains);
    let mut typos = TypoSearch::of_paths(source, &paths);
    let chosen = |data: Option<View<'_>>| {
        if names.is_empty() {
            Ok(data.map_or(Packed::empty_map(), Packed::from))
        } else {
            pack(&Fields::from_iter(
                names
                    .iter()
                    .zip(paths.iter().map(|path| path.follow(data?))),
            ))
        }
    };
    let take = |data: View<'_>| {
        typos.observe(source, data);
        chosen(Some(data))
    };
    let lookup = fleet.lookup();
    let found = match &target {
        Some(target) => lookup.gather(target, kind, take).await?,
        None => {
            let ids = lookup.cached_ids().await?;
            let store = &fleet.minions.store;
            let mut unlisted = fleet.may_be_hidden_in(store.cache()).await?;
            unlisted.retain(|id| ids.binary_search(id).is_err());
            store.read(&unlisted, &[kind], |_, _, _| Ok(())).await?;
            lookup.gather_from(ids, kind, take).await?
        }
    };
    for typo in typos.finish() {
        fleet.reporter.note(&typo.message);
    }
    let without: Vec<_> = found
        .iter()
        .filter(|(_, data)| data.is_none())
        .map(|(id, _)| id.clone())
        .collect();
    if !fleet.minions.caches(kind) {
        (fleet.reporter).note("minion_data_cache is False, so the cache was not read");
    } else if !without.is_empty() && kind != Kind::Mine {
        // Most minions have no mine, but all that have ever connected have grains and pillar.
        fleet.reporter.lacking(&without);
        let count = counted(without.len(), "minion");
        let names = first_few(&without);
        (fleet.reporter).note(&format!(
            "{count} with unknown {}, shown as empty: {names}",
            kind.name()
        ));
    }
    let status = match target {
        Some(_) if found.is_empty() => Status::NothingMatched,
        _ => Status::Success,
    };
    let nothing = chosen(None)?;
    let entries = (found.into_iter()).map(|(id, data)| (id, data.unwrap_or(nothing.clone())));
    Outcome::of_entries(entries, status)
}

/// `cache.clear_*`: removes these kinds of data of each targeted minion.
pub async fn clear(
    fleet: &Fleet<'_>,
    arguments: &Arguments,
    kinds: &[Kind],
) -> Result<Outcome, FleetError> {
    let Some(target) = target(fleet, arguments)? else {
        return Outcome::new(false, Status::NoTarget);
    };
    let ids = fleet.select_own(&target).await?;
    warn_of_clearing(fleet, &ids, kinds).await;
    let untouched = fleet
        .minions
        .store
        .clear(&ids, kinds, &*fleet.minions.keys)
        .await?;
    cleared(fleet, &ids, &untouched)
}

/// `cache.clear_mine_func`: removes one function's result from each targeted minion's mine.
pub async fn clear_mine_function(
    fleet: &Fleet<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let Some(target) = target(fleet, arguments)? else {
        return Outcome::new(false, Status::NoTarget);
    };
    let function = arguments.required_text("clear_mine_func_flag")?;
    let ids = fleet.select_own(&target).await?;
    warn_of_clearing(fleet, &ids, &[Kind::Mine]).await;
    let untouched = fleet
        .minions
        .store
        .clear_mine_function(&ids, &function)
        .await?;
    cleared(fleet, &ids, &untouched)
}

async fn warn_of_clearing(fleet: &Fleet<'_>, ids: &[MinionId], kinds: &[Kind]) {
    let Some(listener) = fleet.clearing_listener else {
        return;
    };
    if kinds != [Kind::Mine] {
        listener.will_clear(Cleared::GrainsOrPillar, ids).await;
    }
    if kinds.contains(&Kind::Mine) {
        listener.will_clear(Cleared::Mine, ids).await;
    }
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

/// A list, or paths with commas between.
fn field_names(arguments: &Arguments) -> Result<Vec<String>, FleetError> {
    let Some(mut names) = arguments.list("fields")? else {
        return Ok(Vec::new());
    };
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    if names.is_empty() || names.iter().any(String::is_empty) {
        Err(arguments.error("fields must be paths, with commas between"))
    } else {
        Ok(names)
    }
}

pub(super) fn delimiter(arguments: &Arguments) -> Result<String, FleetError> {
    Ok(arguments.text("delimiter")?.unwrap_or_else(|| ":".into()))
}

fn target(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Option<Target>, FleetError> {
    arguments
        .target()?
        .map(|_| target_or_all(fleet, arguments))
        .transpose()
}

pub(super) fn target_or_all(
    fleet: &Fleet<'_>,
    arguments: &Arguments,
) -> Result<Target, FleetError> {
    let (kind, text) = arguments
        .target()?
        .unwrap_or((TargetKind::Glob, "*".into()));
    let delimiter = delimiter(arguments)?;
    let target = fleet
        .parser()
        .parse_with_delimiter(kind, &text, &delimiter)?;
    Ok(target.narrowed(fleet.comparisons, &delimiter)?)
}
