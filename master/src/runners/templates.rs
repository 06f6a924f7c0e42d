//! Runners as a pillar template reaches them, through `saltutil.runner`.

use std::sync::Arc;

use salt_rs_cache::async_trait;
use salt_rs_fleet::{FleetError, MineQuery, Minions, NoDrivers, Reporter};
use salt_rs_model::{Config, ConfigError, Document, Map, MinionId, Packed, Value};
use salt_rs_pillar::{Compiler, PillarRequest, Runners};
use salt_rs_python::{Host, Pool};
use tokio::runtime::Handle;

use super::context::InTemplate;
use super::{Context, Kind, RunnerCall};
use crate::access::{Access, Principal};
use crate::control::Client;
use crate::liveness::Present;
use crate::python;

/// What a template's runners know beside the cache. As their [`Reporter`], it hears what they lacked.
#[async_trait]
pub(crate) trait TemplateData: Reporter + Send {
    async fn present(&self) -> Result<Present, FleetError>;

    /// The answer to `mine.get`.
    async fn read_mine(&self, query: MineQuery<'_>) -> Result<Packed, FleetError>;
}

/// A pillar compiler whose templates can call runners. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct TemplateHost {
    pub(crate) compiler: Compiler,
    pub(crate) minions: Arc<Minions>,
    config: Arc<Config>,
    python: Option<Arc<Pool>>,
}

impl TemplateHost {
    pub(crate) fn new(
        config: &Config,
        minions: Arc<Minions>,
        python: Option<Arc<Host>>,
    ) -> Result<Self, ConfigError> {
        let workers = python::worker_count(config)?;
        Ok(Self {
            python: python.map(|host| Pool::new(host, workers)),
            compiler: Compiler::new(config)?,
            config: config.clone().into(),
            minions,
        })
    }

    /// The request for a minion's usual pillar. Its `id` grain is never its own claim. This must be
    /// called inside the runtime.
    pub(crate) fn request(
        &self,
        id: &MinionId,
        grains: Map,
        data: Arc<dyn TemplateData>,
    ) -> PillarRequest {
        let mut request = PillarRequest::new(id.clone(), grains.with("id", id.as_str()));
        request.python = self.python.clone();
        request.runners = Some(Arc::new(TemplateRunners {
            host: self.clone(),
            data,
            runtime: Handle::current(),
        }));
        request
    }

    /// Like [`request`](Self::request), outside the daemon.
    pub(crate) fn command_request(&self, id: &MinionId, grains: Map) -> PillarRequest {
        self.request(id, grains, Arc::new(self.clone()))
    }
}

/// Outside the daemon, the mine is what the cache has, and presence is the daemon's to tell.
#[async_trait]
impl TemplateData for TemplateHost {
    async fn present(&self) -> Result<Present, FleetError> {
        Client::new(&self.config)?.present().await
    }

    async fn read_mine(&self, query: MineQuery<'_>) -> Result<Packed, FleetError> {
        self.minions.read_mine(query, &()).await
    }
}

impl Reporter for TemplateHost {
    fn note(&self, _: &str) {}
}

struct TemplateRunners {
    host: TemplateHost,
    data: Arc<dyn TemplateData>,
    runtime: Handle,
}

impl TemplateRunners {
    async fn call(&self, call: RunnerCall) -> Result<Value, FleetError> {
        let permit = Access::default().authorize(&Principal::PillarTemplate, call)?;
        let mut context = Context::new(&self.host.config, &NoDrivers, &*self.data);
        context.template = Some(InTemplate {
            minions: &self.host.minions,
            data: &*self.data,
        });
        Ok(match super::run(permit, &context).await?.document {
            Document::Whole(value) => value.view().into(),
            Document::Map(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, value)| (key.view(), value.view()));
                Map::from_iter(entries).into()
            }
        })
    }
}

impl Runners for TemplateRunners {
    fn run(&self, name: &str, arguments: &[Value], keywords: &Map) -> Result<Value, String> {
        let call = RunnerCall {
            kind: Kind::Runner,
            name: name.into(),
            positional: arguments.to_vec(),
            keywords: keywords.clone(),
        };
        let outcome = self.runtime.block_on(self.call(call));
        outcome.map_err(|error| format!("the runner {name} failed: {error}"))
    }
}
