//! Reading the mine without leaving out a connected minion whose data the cache lacks.

use std::sync::Arc;

use salt_rs_fleet::{FleetError, MineAnswer, MineQuery, Reporter};
use salt_rs_model::Packed;

use super::Refresh;
use crate::control::Notes;
use crate::state::Master;

/// Asks unknown minions for their data, and fails if the answer may still lack one.
pub(crate) async fn read_mine(
    master: &Arc<Master>,
    query: MineQuery<'_>,
    reporter: &dyn Reporter,
) -> Result<Packed, FleetError> {
    let mut refresh = Refresh::new(master, master.settings.timeout);
    loop {
        let notes = Notes::default();
        let answer = search_mine(master, query, &notes).await?;
        if !refresh.wait_for(&answer.undecided).await {
            notes.pass_to(reporter);
            return unless_lacking(master, answer);
        }
    }
}

/// Goes by what is known now.
pub(super) async fn search_mine(
    master: &Master,
    query: MineQuery<'_>,
    reporter: &dyn Reporter,
) -> Result<MineAnswer, FleetError> {
    let unwritten = master.writes.snapshots();
    let answer = (master.minions.search_mine(query, &unwritten, reporter)).await?;
    for id in &answer.unreadable {
        master.healer.suspect_mine(id);
    }
    Ok(answer)
}

/// Fails if the answer may lack a minion that is connected, here or to another master.
pub(super) fn unless_lacking(master: &Master, answer: MineAnswer) -> Result<Packed, FleetError> {
    answer.unless_lacking(|id| master.presence.contains(id) || master.presence.is_elsewhere(id))
}
