//! From a command's selector to the minions for its job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_fleet::{FleetError, FleetErrorKind, Reporter, Selection, Unknowns, counted};
use salt_rs_model::MinionId;
use salt_rs_targeting::{Source, Target, TargetKind};

use crate::control::{ClientConnection, Notes, Selector, Update};
use crate::records::Refresh;
use crate::state::Master;
use crate::{auth, metrics};

/// How long a selection waits for minions' newest data to reach the cache.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The minions for a job.
pub(crate) struct Choice {
    /// `None` if they were given by id.
    pub(super) target: Option<Target>,
    pub(crate) selection: Selection,
    /// Names in a list that have no accepted key.
    pub(super) keyless: Vec<MinionId>,
}

impl Choice {
    /// The unknown minions that are not selected.
    fn left_out(&self) -> Vec<MinionId> {
        let Selection {
            selected, unknown, ..
        } = &self.selection;
        let is_left_out = |id: &&MinionId| selected.binary_search(id).is_err();
        unknown.iter().filter(is_left_out).cloned().collect()
    }
}

/// Goes by what is cached, and sends nothing to any minion.
pub(crate) async fn select(
    master: &Arc<Master>,
    selector: &Selector,
    client: &mut ClientConnection,
) -> Result<Choice, FleetError> {
    let (choice, notes) = choose_with_notes(master, selector).await;
    client.pass_on(notes).await?;
    choice
}

/// Asks connected minions that are unknown for their data first, and names those that stay unknown.
pub(crate) async fn select_for_job(
    master: &Arc<Master>,
    selector: &Selector,
    timeout: Option<Duration>,
    client: &mut ClientConnection,
) -> Result<Choice, FleetError> {
    let mut refresh = Refresh::new(master, timeout.unwrap_or(master.settings.timeout));
    loop {
        let (choice, notes) = choose_with_notes(master, selector).await;
        let mut left_out = choice.as_ref().map(Choice::left_out).unwrap_or_default();
        let may_know_more = tokio::select! {
            biased;
            may_know_more = refresh.wait_for(&left_out) => may_know_more,
            left = client.leaves() => return Err(left),
        };
        if may_know_more {
            continue;
        }
        client.pass_on(notes).await?;
        left_out.retain(|id| master.presence.contains(id));
        if !left_out.is_empty() {
            client.tell(Update::Undecided(left_out)).await?;
        }
        return choice;
    }
}

async fn choose_with_notes(
    master: &Arc<Master>,
    selector: &Selector,
) -> (Result<Choice, FleetError>, Notes) {
    let notes = Notes::default();
    let start = Instant::now();
    let choice = choose(master, selector, &notes).await;
    metrics::time_since(start, &master.metrics.selection_seconds);
    (choice, notes)
}

async fn choose(
    master: &Arc<Master>,
    selector: &Selector,
    notes: &Notes,
) -> Result<Choice, FleetError> {
    // A key that was removed a moment ago must not be able to open the next job.
    let accepted = auth::review_all(master).await?;
    let is_accepted = |id: &MinionId| accepted.binary_search(id).is_ok();
    let mut choice = Choice {
        target: None,
        selection: Selection::default(),
        keyless: Vec::new(),
    };
    match selector {
        Selector::Ids(ids) => {
            (choice.selection.selected, choice.keyless) =
                in_order(ids.iter().cloned()).partition(is_accepted)
        }
        Selector::Target {
            kind,
            text,
            delimiter,
            includes_unknown,
            comparisons,
            definitions,
        } => {
            let kind = TargetKind::from_name(kind)
                .ok_or_else(|| FleetErrorKind::Call.because("unknown kind of target"))?;
            let target = (definitions.parser()?)
                .parse_with_delimiter(kind, text, delimiter)?
                .narrowed(comparisons, delimiter)?;
            let looks_at_data =
                target.needs(Source::Grains) || target.needs(Source::Pillar) || target.needs_age();
            let mut unwritten = Vec::new();
            if looks_at_data && master.writes.flush(FLUSH_TIMEOUT).await > 0 {
                unwritten = master.writes.snapshots();
                unwritten.retain(|(id, _)| is_accepted(id));
                notes.note(&format!(
                    "the newest data of {} has not reached the cache",
                    counted(unwritten.len(), "minion")
                ));
            }
            let unknowns = if *includes_unknown {
                Unknowns::Include
            } else {
                Unknowns::Exclude
            };
            choice.selection = master.minions.select(&target, unknowns, notes).await?;
            choice.selection.amend(&target, &unwritten)?;
            if kind == TargetKind::List && target.is_self_evident() {
                let listed = text.split(',').filter_map(|id| MinionId::new(id).ok());
                choice.keyless = in_order(listed).filter(|id| !is_accepted(id)).collect();
            }
            choice.target = Some(target);
        }
    }
    master
        .healer
        .suspect(choice.selection.unknown.iter().cloned());
    Ok(choice)
}

/// Sorted, and each once.
fn in_order(ids: impl Iterator<Item = MinionId>) -> impl Iterator<Item = MinionId> {
    std::collections::BTreeSet::from_iter(ids).into_iter()
}
