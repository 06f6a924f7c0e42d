//! `cache.migrate`: copying a cache to another backend or layout. Export and import share its plan.
//!
//! It keeps no state of its own. Each run compares the two sides and writes what differs, and each
//! write is atomic, so an interrupted run is finished by running it again.

mod archive;
mod copy;
mod export;
mod grains;
mod import;
mod plan;
mod python;
mod returns;
mod spool;
mod unnamed;

use std::collections::BTreeMap;
use std::sync::Arc;

use salt_rs_cache::seal::Keyring;
use salt_rs_cache::{Bank, CacheBackend, CacheError};
use salt_rs_model::{Config, Map, Value};

use crate::command::{Arguments, Outcome, Status};
use crate::keys::KeyStore;
use crate::report::{counted, first_few};
use crate::storage::layout::{self, Layout};
use crate::{Drivers, Fleet, FleetError, Reporter};
use copy::{Copier, CopyOutcome};
pub use export::export;
pub use import::import;
use plan::Plan;
pub(crate) use plan::salts_entries;

/// The settings of the source or of the destination.
struct Side {
    config: Config,
    /// The `*_layout` argument, which outranks the `cache.layout` setting.
    layout: Option<Layout>,
}

impl Side {
    fn new(master: &Config, arguments: &Arguments, side: &str) -> Result<Self, FleetError> {
        let mut config = arguments.config(master)?;
        let driver = arguments.text(&format!("{side}_driver"))?;
        config.set("cache", driver.unwrap_or_else(|| "localfs".into()));

        let options = arguments.value(&format!("{side}_options"));
        let not_settings = || arguments.error(format!("{side}_options must be a map of settings"));
        match &options {
            Value::Null => {}
            Value::Map(settings) => {
                for (name, value) in settings.iter() {
                    config.set(name.as_str().ok_or_else(not_settings)?, value.clone());
                }
            }
            _ => return Err(not_settings()),
        }

        let layout = arguments.text(&format!("{side}_layout"))?;
        let layout = (Layout::CHOICES.into_iter())
            .find(|(name, _)| *name == layout.as_deref().unwrap_or("auto"))
            .ok_or_else(|| arguments.error(format!("{side}_layout must be 3006, 3008 or auto")))?
            .1;
        Ok(Self { config, layout })
    }

    fn chosen_layout(&self) -> Result<Option<Layout>, FleetError> {
        Ok(self.layout.or(Layout::from_config(&self.config)?))
    }
}

/// `cache.migrate`: copies the cache to another backend or layout. It does not open the cache that `config`
/// names, which may be one that only Python Salt can.
pub async fn migrate(
    config: &Config,
    drivers: &dyn Drivers,
    keys: &dyn KeyStore,
    reporter: &dyn Reporter,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    arguments.required_text("dst_driver")?;
    let from = Side::new(config, arguments, "src")?;
    let mut to = Side::new(config, arguments, "dst")?;
    let dry_run = arguments.flag("dry_run")?;
    let overwrite = arguments.flag("overwrite")?;
    let bank = arguments
        .text("bank")?
        .as_deref()
        .map(Bank::new)
        .transpose()?;
    if bank.is_some() && from.layout.or(to.layout).is_some() {
        return Err(arguments.error("one bank is copied as it is, so it takes no layout"));
    }
    let open = |side: &Side| {
        drivers.cache(&side.config).map_err(|error| {
            if error.is_about_override() {
                arguments.error(error)
            } else {
                error.into()
            }
        })
    };
    let unsettled_destination = open(&to)?;
    let accepted = async || Ok::<_, FleetError>(keys.accepted().await?.ids.unwrap_or_default());
    let mut unreadable = Vec::new();
    let source = match from.config.text("cache")?.filter(|name| !drivers.has(name)) {
        None => open(&from)?,
        Some(name) => {
            let contents =
                python::read(&from.config, &name, bank.as_ref(), &accepted().await?).await?;
            unreadable = contents.unreadable;
            Arc::new(contents.spool)
        }
    };
    let is_in_place = is_same_cache(&*source, &*unsettled_destination).await?;

    let layouts = match (&bank, from.layout, to.layout) {
        (Some(_), ..) => None,
        // After an interrupted run both layouts hold data, and only the arguments can tell.
        (None, None, Some(to)) if is_in_place => Some((to.other(), to)),
        (None, ..) => {
            let from = match from.chosen_layout()? {
                Some(chosen) => chosen,
                None => Layout::detect(&*source, None, None).await?,
            };
            Some((from, to.chosen_layout()?.unwrap_or(from)))
        }
    };
    if is_in_place && layouts.is_none_or(|(from, to)| from == to) {
        let problem = format!(
            "the source and the destination are both the {}",
            source.location()
        );
        return Err(arguments.error(problem));
    }
    let keeps_pillar_apart = layout::keeps_pillar_apart(&to.config)?;
    if let Some((_, layout)) = layouts {
        if keeps_pillar_apart && layout == Layout::Salt3006 {
            return Err(arguments.error(layout::PILLAR_NEEDS_3008));
        }
        to.config.set(layout::SETTING, layout.to_string());
    }
    let destination = open(&to)?;

    if keeps_pillar_apart {
        reporter.note(
            "pillar stays with pillar.cache_driver; 'dst_options={pillar.cache_driver: null}' copies it to dst_driver too",
        );
    }

    let mut may_be_hidden = Arc::default();
    if source.capabilities().may_hide_entries {
        may_be_hidden = accepted().await?;
    }
    let mut plan = Plan::survey(&*source, bank.as_ref(), layouts, &may_be_hidden).await?;
    plan.unreadable = unreadable;
    if plan.entries.is_empty() {
        reporter.note(&format!("the {} holds nothing to copy", source.location()));
    }
    let copier = Copier {
        source: &*source,
        destination: &*destination,
        reporter,
        dry_run,
        overwrite,
    };
    let results = copier.copy(&plan).await?;

    let mut report = Map::default();
    report.insert("source", source.location().to_string());
    report.insert("destination", destination.location().to_string());
    for (name, cache) in [("src_format", &source), ("dst_format", &destination)] {
        if let Some(format) = cache.format().await? {
            report.insert(name, format);
        }
    }
    if let Some((from, to)) = layouts {
        report.insert("src_layout", from.to_string());
        report.insert("dst_layout", to.to_string());
        if !dry_run && to.other().seems_used(&*destination).await.unwrap_or(false) {
            reporter.note(&format!(
                "the destination also holds the {} layout; to use the copy, set '{}: {to}'",
                to.other(),
                layout::SETTING
            ));
        }
    }
    let status = tally(&mut report, reporter, plan, &results, dry_run);
    Outcome::new(report, status)
}

/// The keys that seal the cache, if it has any.
fn keyring(fleet: &Fleet<'_>) -> Result<Option<Arc<Keyring>>, FleetError> {
    let stores = fleet.drivers.stores(fleet.config)?;
    Ok(stores
        .first()
        .map(|store| store.keyring())
        .transpose()?
        .flatten())
}

async fn is_same_cache(a: &dyn CacheBackend, b: &dyn CacheBackend) -> Result<bool, CacheError> {
    Ok(a.location() == b.location() && a.format().await? == b.format().await?)
}

/// Adds the counts to `report`, and names on the side whatever the operator should look at.
fn tally(
    report: &mut Map,
    reporter: &dyn Reporter,
    plan: Plan,
    results: &[CopyOutcome],
    dry_run: bool,
) -> Status {
    let mut copied = 0;
    let mut unchanged = 0;
    let mut newer = Vec::new();
    let mut banks = BTreeMap::new();
    let mut left = plan.left;
    let mut failed = Map::from_iter(plan.unreadable);
    let mut foreign = Vec::new();
    for (entry, result) in plan.entries.iter().zip(results) {
        let top_bank = plan::top_bank(&entry.to);
        match result {
            CopyOutcome::Copied => copied += 1,
            CopyOutcome::Unchanged => unchanged += 1,
            CopyOutcome::NewerThere => newer.push(&entry.to),
            CopyOutcome::Failed(cause) => drop(failed.insert(entry.to.to_string(), cause.as_str())),
            CopyOutcome::Foreign => {
                *left.entry(top_bank.into()).or_default() += 1;
                foreign.push(&entry.to);
            }
            CopyOutcome::Nothing => {}
        }
        if let CopyOutcome::Copied | CopyOutcome::Unchanged = result {
            *banks.entry(top_bank).or_insert(0usize) += 1;
        }
    }
    if !newer.is_empty() {
        reporter.note(&format!(
            "kept {} that the destination has newer (overwrite=True replaces them): {}",
            counted(newer.len(), "record"),
            first_few(&newer)
        ));
    }
    if !foreign.is_empty() {
        reporter.note(&format!(
            "not msgpack, so not copied: {}",
            first_few(&foreign)
        ));
    }
    let is_complete = failed.iter().next().is_none();
    report.insert("dry_run", dry_run);
    report.insert(if dry_run { "would_copy" } else { "copied" }, copied);
    report.insert("unchanged", unchanged);
    report.insert("newer_in_destination", newer.len());
    report.insert("verified", if dry_run { 0 } else { copied + unchanged });
    report.insert("banks", Map::from_iter(banks));
    report.insert("not_copied", Map::from_iter(left));
    report.insert("failed", failed);
    if is_complete {
        Status::Success
    } else {
        Status::Incomplete
    }
}
