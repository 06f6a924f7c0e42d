//! What turns a minion's grains into its pillar.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use salt_rs_cache::async_trait;
use salt_rs_fleet::Minions;
use salt_rs_model::{Config, ConfigError, Fields, Map, MinionId, Pack, Packed, Value};
use salt_rs_pillar::PillarRequest;
use salt_rs_python::Host;
use salt_rs_roots::git::Remote;
use tokio::time::Instant;
use tracing::error;

use super::RenderPass;
use super::queue::{RenderKey, RenderQueue};
use crate::metrics::{Fault, Metrics};
use crate::runners::TemplateHost;

/// Renders pillar, without holding up the async threads.
#[async_trait]
pub(crate) trait Renderer: Send + Sync {
    /// Whether the environments that `inputs` names give what naming none would.
    fn has_usual_environments(&self, id: &MinionId, inputs: &RenderInputs) -> bool;

    /// One pass, which may be shared with an equal one that began after `wanted_since`. It is `None`
    /// if the render could not run to its end.
    async fn render(
        &self,
        id: &MinionId,
        inputs: &RenderInputs,
        wanted_since: Instant,
        pass: Arc<RenderPass>,
    ) -> Option<Rendered>;
}

/// What a render depends on, beside the minion's id.
pub(crate) struct RenderInputs {
    pub(crate) grains: Option<Packed>,
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,
    /// The values that outrank every source.
    pub(crate) overrides: Option<Packed>,
    /// What the minion sends along for `ext_pillar`.
    pub(crate) extra: Option<Packed>,
    /// An entry of `ext_pillar` that the minion asks for.
    pub(crate) on_demand: Option<Packed>,
}

#[derive(Clone)]
pub(crate) struct Rendered {
    /// The error is what the minion gets after a failure, with `_errors`.
    pub(crate) pillar: Result<Packed, Packed>,
    /// Connected minions whose data the templates missed. With any, this is only a draft.
    pub(crate) lacking: Vec<MinionId>,
}

/// salt-rs's own compiler, on a bounded number of threads.
pub(crate) struct CompilerPool {
    host: TemplateHost,
    queue: RenderQueue<Rendered>,
    hasher: RandomState,
    metrics: Arc<Metrics>,
}

impl CompilerPool {
    pub(crate) fn new(
        config: &Config,
        minions: Arc<Minions>,
        python: Option<Arc<Host>>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            host: TemplateHost::new(config, minions, python)?,
            queue: RenderQueue::new(config.number("pillar_workers", 1..=1024)?.unwrap_or(16)),
            hasher: RandomState::new(),
            metrics,
        })
    }

    /// The remotes of git_pillar.
    pub(crate) fn git_remotes(&self) -> Vec<Remote> {
        self.host.compiler.git_remotes()
    }

    pub(crate) fn needs_python(&self) -> bool {
        self.host.compiler.needs_python()
    }

    fn digest(&self, inputs: &RenderInputs, is_last: bool) -> u64 {
        let documents = [
            &inputs.grains,
            &inputs.overrides,
            &inputs.extra,
            &inputs.on_demand,
        ]
        .map(|one| one.as_ref().map(Packed::as_bytes));
        self.hasher
            .hash_one((documents, &inputs.saltenv, &inputs.pillarenv, is_last))
    }
}

#[async_trait]
impl Renderer for CompilerPool {
    fn has_usual_environments(&self, id: &MinionId, inputs: &RenderInputs) -> bool {
        let request = PillarRequest::new(id.clone(), Map::default());
        self.host
            .compiler
            .has_usual_environments(&in_environments(request, inputs))
    }

    async fn render(
        &self,
        id: &MinionId,
        inputs: &RenderInputs,
        wanted_since: Instant,
        pass: Arc<RenderPass>,
    ) -> Option<Rendered> {
        let key = RenderKey {
            id: id.clone(),
            digest: self.digest(inputs, pass.is_last()),
            first_seen: wanted_since,
        };
        let request = self.host.request(id, as_map(&inputs.grains), pass.clone());
        let mut request = in_environments(request, inputs);
        request.overrides = as_map(&inputs.overrides);
        request.extra = as_map(&inputs.extra);
        request.on_demand = inputs
            .on_demand
            .is_some()
            .then(|| as_map(&inputs.on_demand));
        let compiler = self.host.compiler.clone();
        let metrics = self.metrics.clone();
        let work = move || {
            let id = request.id.clone();
            let compiled = compiler.compile(request);
            let lacking = pass.lacking_ids();
            let pillar = compiled.map_err(|error| {
                if lacking.is_empty() {
                    error!("the pillar of {id} has errors: {error}");
                    metrics.fail(Fault::Pillar);
                }
                error.for_minion().packed().unwrap_or_else(|_| too_large())
            });
            Rendered { pillar, lacking }
        };
        self.queue.run(key, work).await
    }
}

fn in_environments(mut request: PillarRequest, inputs: &RenderInputs) -> PillarRequest {
    request.saltenv.clone_from(&inputs.saltenv);
    request.pillarenv.clone_from(&inputs.pillarenv);
    request
}

/// Anything but a map counts as an empty one.
fn as_map(document: &Option<Packed>) -> Map {
    let entries = document
        .as_ref()
        .and_then(|document| document.view().as_map());
    Map::from_iter(entries.into_iter().flatten())
}

fn too_large() -> Packed {
    let errors = Value::from_iter(["The pillar has errors, and is too large to send."]);
    let pillar = Fields::new().with("_errors", errors).packed();
    pillar.expect("this is a small map")
}
