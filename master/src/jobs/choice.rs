//! From a selector to the minions for a job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{FleetError, Notes, Reporter, Selection, Unknowns};
use salt_rs_model::MinionId;
use salt_rs_targeting::{Target, TargetKind};
use tokio::time::Instant;

use super::{Jobs, Selector, TargetText};
use crate::access::{Guarded, Permit, Reason};
use crate::metrics;

/// The minions for a job.
#[derive(Default)]
pub(crate) struct Choice {
    /// `None` if the minions were given by id.
    pub(super) target: Option<Target>,
    pub(crate) selection: Selection,
    /// Names in a list that have no accepted key.
    pub(super) keyless: Vec<MinionId>,
    /// The unknown minions that are not selected. After a wait for them, only the connected ones.
    pub(super) undecided: Vec<MinionId>,
}

impl Jobs {
    /// Whom a job would go to by what is known now.
    pub(crate) async fn preview(
        &self,
        permit: Permit<Selector>,
        reporter: &dyn Reporter,
    ) -> Result<Vec<MinionId>, FleetError> {
        let notes = Notes::default();
        let choice = self.choose_now(permit.request(), &notes).await;
        let choice = self.within_bounds(&permit, choice, notes, reporter).await?;
        Ok(choice.selection.selected)
    }

    /// Whom a job with this `timeout` would go to.
    pub(crate) async fn select(
        &self,
        permit: Permit<Selector>,
        timeout: Option<Duration>,
        reporter: &dyn Reporter,
    ) -> Result<Vec<MinionId>, FleetError> {
        let notes = Notes::default();
        let choice = self.choose(permit.request(), timeout, &notes).await;
        let choice = self.within_bounds(&permit, choice, notes, reporter).await?;
        Ok(choice.selection.selected)
    }

    /// Refuses a choice that goes further than `permit`. The `notes` of one that is refused are not
    /// passed on, since they may name minions.
    pub(super) async fn within_bounds(
        &self,
        permit: &Permit<impl Guarded>,
        choice: Result<Choice, FleetError>,
        notes: Notes,
        reporter: &dyn Reporter,
    ) -> Result<Choice, FleetError> {
        if let Ok(Choice {
            target, selection, ..
        }) = &choice
        {
            if permit.principal().minion().is_some()
                && target
                    .as_ref()
                    .is_some_and(Target::has_typed_pillar_pattern)
            {
                return Err(permit.refusal(Reason::PillarPattern).into());
            }
            for targets in permit.bounds() {
                if !self.any_covers(targets, &selection.selected).await? {
                    return Err(permit.refusal(Reason::OutOfBounds).into());
                }
            }
        }
        notes.pass_to(reporter);
        choice
    }

    /// Whether one of the compound `targets` is known to select all of `ids`.
    async fn any_covers(&self, targets: &[Arc<str>], ids: &[MinionId]) -> Result<bool, FleetError> {
        for text in targets {
            let selector = Selector::Target(TargetText::new(TargetKind::Compound, text));
            let covered = self.evaluate(&selector.without_aliases(), &()).await?;
            let covered = covered.selection.selected;
            if ids.iter().all(|id| covered.binary_search(id).is_ok()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Chooses by what is known now, and sends nothing to any minion.
    pub(crate) async fn choose_now(
        &self,
        selector: &Selector,
        reporter: &dyn Reporter,
    ) -> Result<Choice, FleetError> {
        let start = Instant::now();
        let choice = self.evaluate(selector, reporter).await;
        metrics::time_since(start, &self.uses.metrics.selection_seconds);
        choice
    }

    /// Chooses as for a job: connected minions that are unknown are first asked for their data.
    pub(crate) async fn choose(
        &self,
        selector: &Selector,
        timeout: Option<Duration>,
        reporter: &dyn Reporter,
    ) -> Result<Choice, FleetError> {
        let mut refresh = self.uses.data.refresh(timeout);
        let mut asked_elsewhere = None;
        loop {
            let notes = Notes::default();
            let choice = self.choose_now(selector, &notes).await;
            if let Ok(choice) = &choice
                && (refresh.wait_for(&choice.undecided).await
                    || self
                        .wait_for_data_elsewhere(&choice.undecided, timeout, &mut asked_elsewhere)
                        .await)
            {
                continue;
            }
            notes.pass_to(reporter);
            let mut choice = choice?;
            choice.undecided.retain(|id| self.is_connected(id));
            return Ok(choice);
        }
    }

    async fn evaluate(
        &self,
        selector: &Selector,
        reporter: &dyn Reporter,
    ) -> Result<Choice, FleetError> {
        // A key that was removed a moment ago must not be able to open the next job.
        let accepted = self.uses.revocation.review_all().await?;
        let is_accepted = |id: &MinionId| accepted.binary_search(id).is_ok();
        let mut choice = Choice::default();
        match selector {
            Selector::Ids(ids) => {
                let ids = sorted(ids.clone());
                (choice.selection.selected, choice.keyless) = ids.partition(is_accepted);
            }
            Selector::Target(text) => {
                let target = text.parse(&self.settings)?;
                let unknowns = if text.includes_unknown {
                    Unknowns::Include
                } else {
                    Unknowns::Exclude
                };
                let selecting = self
                    .uses
                    .data
                    .select(&target, unknowns, &accepted, reporter);
                choice.selection = selecting.await?;
                let Selection { selected, unknown } = &choice.selection;
                let is_left_out = |id: &&MinionId| selected.binary_search(id).is_err();
                choice.undecided = unknown.iter().filter(is_left_out).cloned().collect();
                if target.is_self_evident() {
                    choice.keyless = sorted(text.listed_ids())
                        .filter(|id| !is_accepted(id))
                        .collect();
                }
                choice.target = Some(target);
            }
        }
        Ok(choice)
    }
}

/// `ids` in order, each once.
fn sorted(ids: Vec<MinionId>) -> impl Iterator<Item = MinionId> {
    BTreeSet::from_iter(ids).into_iter()
}
