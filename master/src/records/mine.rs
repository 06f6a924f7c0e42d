//! Reading the mine without leaving out a connected minion whose data the cache lacks.

use std::sync::Arc;

use salt_rs_fleet::{FleetError, MineQuery, Reporter};
use salt_rs_model::{MinionId, Packed};

use super::Refresh;
use crate::control::Notes;
use crate::state::Master;

pub(crate) async fn read_mine(
    master: &Arc<Master>,
    query: MineQuery<'_>,
    reporter: &dyn Reporter,
) -> Result<Packed, FleetError> {
    let refresh = Refresh::new(master, master.settings.timeout);
    read(master, query, refresh, reporter).await
}

/// For a pillar template. A minion whose first pillar is being rendered matches no pillar term yet.
pub(crate) async fn read_mine_for_pillar(
    master: &Arc<Master>,
    query: MineQuery<'_>,
) -> Result<Packed, FleetError> {
    let refresh = Refresh::new(master, master.settings.timeout).of_grains_only();
    read(master, query, refresh, &()).await
}

async fn read(
    master: &Arc<Master>,
    query: MineQuery<'_>,
    mut refresh: Refresh<'_>,
    reporter: &dyn Reporter,
) -> Result<Packed, FleetError> {
    loop {
        let notes = Notes::default();
        let early_grains = |id: &MinionId| refresh.early_grains(id);
        let mut answer = master
            .roster
            .search_mine(query, &early_grains, &notes)
            .await?;
        if refresh.wait_for(&answer.undecided).await {
            continue;
        }
        notes.pass_to(reporter);
        for id in &answer.unreadable {
            master.healer.suspect_mine(id);
        }
        (answer.undecided).retain(|id| refresh.early_grains(id).is_none());
        let presence = &master.presence;
        return answer.unless_lacking(|id| presence.contains(id) || presence.is_elsewhere(id));
    }
}
