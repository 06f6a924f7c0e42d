//! What the templates of one render have missed in the cache.
//!
//! A render cannot wait for another minion's data, which may be waiting for its own. So it goes on
//! with what there is, and is run again once the rest has come.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_cache::async_trait;
use salt_rs_fleet::{FleetError, MineQuery, Reporter};
use salt_rs_model::{MinionId, Packed};

use crate::liveness::{Liveness, Present};
use crate::minion_data::MinionData;
use crate::runners::TemplateData;

pub(crate) struct RenderPass {
    data: Arc<MinionData>,
    liveness: Arc<Liveness>,
    is_last: bool,
    lacking: Mutex<BTreeSet<MinionId>>,
}

impl RenderPass {
    pub(super) fn new(data: Arc<MinionData>, liveness: Arc<Liveness>, is_last: bool) -> Self {
        Self {
            data,
            liveness,
            is_last,
            lacking: Mutex::default(),
        }
    }

    /// Whether no other pass will follow, so that a short answer from the mine must fail this one.
    pub(super) fn is_last(&self) -> bool {
        self.is_last
    }

    /// The minions without whose data the result is only a draft.
    pub(super) fn lacking_ids(&self) -> Vec<MinionId> {
        self.lacking.lock().iter().cloned().collect()
    }
}

impl Reporter for RenderPass {
    fn note(&self, _: &str) {}

    /// Has the render run again for those of `ids` that can be asked for their data.
    fn lacking(&self, ids: &[MinionId]) {
        if !self.is_last {
            let askable = ids.iter().filter(|id| self.data.can_ask(id));
            self.lacking.lock().extend(askable.cloned());
        }
    }
}

#[async_trait]
impl TemplateData for RenderPass {
    async fn present(&self) -> Result<Present, FleetError> {
        Ok(self.liveness.present().await)
    }

    async fn read_mine(&self, query: MineQuery<'_>) -> Result<Packed, FleetError> {
        let mut answer = self.data.search_mine(query, &()).await?;
        self.lacking(&answer.undecided);
        answer
            .undecided
            .retain(|id| !self.lacking.lock().contains(id));
        self.data.unless_lacking(answer)
    }
}
