//! What the templates of one render have missed in the cache.
//!
//! A render cannot wait for another minion's data, which may be waiting for its own. So it goes on
//! with what there is, and is run again once the rest has come.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_fleet::{FleetError, MineQuery};
use salt_rs_model::{MinionId, Packed};

use super::mine::{search_mine, unless_lacking};
use crate::state::Master;

pub(crate) struct RenderPass {
    master: Arc<Master>,
    /// Whether no other will follow, so that a short answer from the mine must fail this one.
    is_last: bool,
    lacking: Mutex<BTreeSet<MinionId>>,
}

impl RenderPass {
    pub(crate) fn new(master: &Arc<Master>, is_last: bool) -> Arc<Self> {
        Arc::new(Self {
            master: master.clone(),
            is_last,
            lacking: Mutex::default(),
        })
    }

    pub(crate) async fn read_mine(&self, query: MineQuery<'_>) -> Result<Packed, FleetError> {
        let mut answer = search_mine(&self.master, query, &()).await?;
        self.note_lacking(&answer.undecided);
        (answer.undecided).retain(|id| !self.lacking.lock().contains(id));
        unless_lacking(&self.master, answer)
    }

    /// Has the render run again for those of `ids` that can be asked for their data.
    pub(crate) fn note_lacking<'a>(&self, ids: impl IntoIterator<Item = &'a MinionId>) {
        if !self.is_last && self.master.minions.caches_minion_data() {
            let connected = (ids.into_iter()).filter(|id| self.master.presence.contains(id));
            self.lacking.lock().extend(connected.cloned());
        }
    }

    /// The minions without whose data the result is only a draft.
    pub(crate) fn lacking(&self) -> Vec<MinionId> {
        self.lacking.lock().iter().cloned().collect()
    }
}
