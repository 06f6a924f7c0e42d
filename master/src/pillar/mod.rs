//! Serving a minion its pillar, which is also the only way that its grains reach the cache.

mod pass;
mod queue;
mod renderer;

use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::Snapshot;
use salt_rs_model::{Fields, MinionId, Pack, Packed};
use tokio::time::Instant;

pub(crate) use pass::RenderPass;
pub(crate) use renderer::{CompilerPool, RenderInputs, Rendered, Renderer};

use crate::auth::VerifiedMinion;
use crate::liveness::Liveness;
use crate::metrics::{Metrics, Queue};
use crate::minion_data::MinionData;

pub(crate) struct Pillars {
    renderer: Arc<dyn Renderer>,
    data: Arc<MinionData>,
    liveness: Arc<Liveness>,
    metrics: Arc<Metrics>,
}

/// A minion's request for its pillar.
pub(crate) struct PillarQuery {
    pub(crate) inputs: RenderInputs,
    /// Whether the minion will keep the answer as its pillar, whatever environment it names.
    pub(crate) is_refresh: bool,
    /// When the request, or the first of its repeats, came.
    pub(crate) learned: Instant,
}

/// Why a minion gets nothing. A pillar with errors is not such a case: it gets what did render.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoPillar {
    #[error("its key was revoked meanwhile")]
    Revoked,
    #[error("the render could not run to its end")]
    Aborted,
}

/// Has a minion asked for its grains again, if it leaves before they are queued for the cache.
struct UnsavedGrains<'a> {
    data: &'a MinionData,
    id: Option<&'a MinionId>,
}

impl Drop for UnsavedGrains<'_> {
    fn drop(&mut self) {
        self.data.suspect(self.id.cloned());
    }
}

impl Pillars {
    pub(crate) fn new(
        renderer: Arc<dyn Renderer>,
        data: Arc<MinionData>,
        liveness: Arc<Liveness>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            renderer,
            data,
            liveness,
            metrics,
        }
    }

    /// Renders the pillar, and caches it with the grains if it is the minion's usual one.
    pub(crate) async fn serve(
        &self,
        minion: &VerifiedMinion,
        query: PillarQuery,
    ) -> Result<Packed, NoPillar> {
        let id = minion.id();
        let PillarQuery {
            inputs, learned, ..
        } = &query;
        let grains = reported_grains(id, inputs);
        let _arrival = grains.as_ref().map(|_| self.data.expect_arrival(id));
        let mut unsaved = UnsavedGrains {
            data: &self.data,
            id: grains.as_ref().map(|_| id),
        };
        // A minion with a `pillarenv` of its own names it each time. Only a refresh tells that from a single call's.
        let is_usual = query.is_refresh || self.renderer.has_usual_environments(id, inputs);
        let grains = grains.filter(|_| is_usual);

        let mut refresh = self.data.refresh(None);
        let mut wanted_since = *learned;
        let mut is_last = false;
        loop {
            let Rendered { pillar, lacking } =
                self.render(id, inputs, wanted_since, is_last).await?;
            if minion.is_revoked() {
                return Err(NoPillar::Revoked);
            }
            let is_draft = !lacking.is_empty();
            if let Some(grains) = grains.clone() {
                // A draft is cached too, since other renders may wait for it. It must not outrank the result.
                let learned = *learned - Duration::from_nanos(is_draft.into());
                if !is_draft {
                    unsaved.id = None;
                }
                let pillar = pillar.as_ref().ok().cloned();
                self.data
                    .store(id, Snapshot { grains, pillar }, learned)
                    .await;
            }
            if !is_draft {
                return Ok(pillar.unwrap_or_else(|partial| partial));
            }
            is_last = !refresh.wait_for(&lacking).await || refresh.is_over();
            wanted_since = Instant::now();
        }
    }

    async fn render(
        &self,
        id: &MinionId,
        inputs: &RenderInputs,
        wanted_since: Instant,
        is_last: bool,
    ) -> Result<Rendered, NoPillar> {
        let _place = self.metrics.join(Queue::Pillars);
        let pass = RenderPass::new(self.data.clone(), self.liveness.clone(), is_last);
        let rendering = self.renderer.render(id, inputs, wanted_since, pass.into());
        rendering.await.ok_or(NoPillar::Aborted)
    }
}

/// The grains to cache, with the minion's true id. A pillar made to order says nothing about the usual one.
fn reported_grains(id: &MinionId, inputs: &RenderInputs) -> Option<Packed> {
    let grains = inputs.grains.as_ref()?.view();
    if grains.as_map().is_none() || inputs.overrides.is_some() || inputs.on_demand.is_some() {
        return None;
    }
    Fields::copy(grains, &["id"]).with("id", id).packed().ok()
}
