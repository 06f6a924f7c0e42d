//! From a command's selector to the minions for its job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_fleet::{Blame, FleetError, Reporter, Selection, Unknowns, counted};
use salt_rs_model::MinionId;
use salt_rs_targeting::{Source, Target, TargetKind};

use crate::control::{Commander, Notes, Selector};
use crate::state::Master;
use crate::{auth, metrics};

/// How long a selection waits for minions' newest data to reach the cache.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// The minions for a job.
pub(crate) struct Choice {
    /// `None` if they were given by id.
    pub(super) target: Option<Target>,
    pub(crate) selection: Selection,
    /// Names in a list that have no accepted key.
    pub(super) keyless: Vec<MinionId>,
}

pub(crate) async fn select(
    master: &Arc<Master>,
    selector: &Selector,
    commander: &mut Commander,
) -> Result<Choice, FleetError> {
    let (notes, start) = (Notes::default(), Instant::now());
    let choice = choose(master, selector, &notes).await;
    metrics::time_since(start, &master.metrics.selection_seconds);
    commander.pass_on(notes).await?;
    choice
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
        } => {
            let kind = TargetKind::from_name(kind)
                .ok_or_else(|| Blame::Call.because("unknown kind of target"))?;
            let target = master
                .roster
                .parser()
                .parse_with_delimiter(kind, text, delimiter)?
                .narrowed(comparisons, delimiter)?;
            if (target.needs(Source::Grains) || target.needs(Source::Pillar) || target.needs_age())
                && let unwritten @ 1.. = master.writes.flush(FLUSH_PATIENCE).await
            {
                notes.note(&format!(
                    "the newest data of {} has not reached the cache",
                    counted(unwritten, "minion")
                ));
            }
            let unknowns = if *includes_unknown {
                Unknowns::Include
            } else {
                Unknowns::Exclude
            };
            choice.selection = master.roster.select(&target, unknowns, notes).await?;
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
