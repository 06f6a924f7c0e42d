//! Importing grains. Each minion keeps its pillar and its mine.

use salt_rs_cache::{CacheError, ErrorKind, Timestamp};
use salt_rs_model::{Fields, MinionId, Packed, View};

use super::returns::Returns;
use crate::command::{Outcome, Status};
use crate::report::{counted, first_few};
use crate::storage::layout::Kind;
use crate::{Fleet, FleetError, FleetErrorKind};

pub(super) struct GrainsImport<'a, 'f> {
    pub(super) fleet: &'a Fleet<'f>,
    pub(super) dry_run: bool,
    pub(super) overwrite: bool,
    /// When the command began. What a master has cached since is newer than its input.
    pub(super) began: Timestamp,
}

/// The minions whose grains were not stored.
#[derive(Default)]
struct Skipped {
    newer: Vec<MinionId>,
    refused: Vec<(MinionId, CacheError)>,
}

fn nothing_imported(why: String) -> FleetError {
    FleetErrorKind::Operation.because(format!("nothing was imported: {why}"))
}

impl GrainsImport<'_, '_> {
    pub(super) async fn run(&self, returns: Returns) -> Result<Outcome, FleetError> {
        self.check(&returns).await?;
        let all = Vec::from_iter(returns.grains);
        let Skipped { newer, refused } = if self.dry_run {
            Skipped::default()
        } else {
            self.store(&all).await?
        };
        let reporter = self.fleet.reporter;
        for (id, error) in &refused {
            reporter.note(&format!("{id}: {error}"));
        }
        if !newer.is_empty() {
            reporter.note(&format!(
                "kept the grains that were cached during this run: {}",
                first_few(&newer)
            ));
        }
        if !returns.without.is_empty() {
            reporter.note(&format!(
                "passed over {} with no grains in the input: {}",
                counted(returns.without.len(), "minion"),
                first_few(&returns.without)
            ));
        }
        let report = Fields::new()
            .with("dry_run", self.dry_run)
            .with("minions", (all.len() - refused.len() - newer.len()) as u64)
            .with("passed_over", (returns.without.len() + newer.len()) as u64);
        Outcome::of(
            report,
            if refused.is_empty() {
                Status::Success
            } else {
                Status::Incomplete
            },
        )
    }

    async fn check(&self, returns: &Returns) -> Result<(), FleetError> {
        let store = &self.fleet.minions.store;
        let limit = store
            .cache()
            .capabilities()
            .max_value_bytes
            .unwrap_or(usize::MAX);
        if let Some((id, _)) = returns
            .grains
            .iter()
            .find(|(_, grains)| grains.as_bytes().len() > limit)
        {
            return Err(nothing_imported(format!(
                "the grains of '{id}' are past the backend's limit of {limit} bytes"
            )));
        }
        if self.overwrite {
            return Ok(());
        }
        let refuse = |position: usize, _, _: View<'_>| {
            Err(nothing_imported(format!(
                "the map of '{}' lacks its id, so it is not what grains.items prints; \
                 overwrite=True replaces the cached grains anyway",
                returns.doubtful[position]
            )))
        };
        store
            .read(&returns.doubtful, &[Kind::Grains], refuse)
            .await?;
        for id in &returns.unlikely {
            if !self.fleet.minions.keys.has_accepted(id.as_str()).await? {
                return Err(nothing_imported(format!(
                    "'{id}' has no accepted key and its map lacks its id, so it may be no minion; \
                     overwrite=True imports it anyway"
                )));
            }
        }
        Ok(())
    }

    async fn store(&self, all: &[(MinionId, Packed)]) -> Result<Skipped, CacheError> {
        let store = &self.fleet.minions.store;
        let layout = store.layout(&[]).await?;
        let ids = Vec::from_iter(all.iter().map(|(id, _)| id.clone()));
        let mut failed = store.failed_renders(&ids).await?;
        let mut skipped = Skipped::default();
        let learned = Some(self.began).filter(|_| !self.overwrite);
        let is_refusal = |error: &CacheError| error.kind() == ErrorKind::Rejected;
        match store.replace_grains(layout, all, learned).await {
            Err(error) if is_refusal(&error) => {
                for one @ (id, _) in all {
                    match store
                        .replace_grains(layout, std::slice::from_ref(one), learned)
                        .await
                    {
                        Err(error) if is_refusal(&error) => {
                            skipped.refused.push((id.clone(), error))
                        }
                        newer => skipped.newer.extend(newer?),
                    }
                }
            }
            newer => skipped.newer = newer?,
        }
        // Where pillar shares the record, it has a new time too, which would pass for a good render.
        if layout.shares_record(Kind::Grains, Kind::Pillar) {
            for id in &skipped.newer {
                failed.remove(id);
            }
            store
                .mark_failed(&Vec::from_iter(failed.into_keys()))
                .await?;
        }
        Ok(skipped)
    }
}
