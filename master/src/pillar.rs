//! Compiling pillar on a master, where templates can reach the mine, the cache and presence.

use std::sync::Arc;

use salt_rs_fleet::{FleetError, FleetErrorKind, MineQuery, Minions, Unknowns};
use salt_rs_model::{Config, ConfigError, Map, MinionId, Pack, Packed, Value};
use salt_rs_pillar::{Compiler, PillarRequest, Runners};
use salt_rs_targeting::TargetKind;
use tokio::runtime::Handle;

use crate::control::Client;
use crate::records::RenderPass;

#[derive(Clone)]
pub(crate) struct Pillars {
    pub(crate) compiler: Compiler,
    pub(crate) minions: Arc<Minions>,
    /// The name under which the master asks the mine.
    pub(crate) own_id: Arc<str>,
    client: Arc<Client>,
}

impl Pillars {
    pub(crate) fn new(config: &Config, minions: Arc<Minions>) -> Result<Self, ConfigError> {
        Ok(Self {
            compiler: Compiler::new(config)?,
            own_id: config
                .text("id")?
                .unwrap_or_else(|| salt_rs_model::platform::host_name() + "_master")
                .into(),
            client: Client::new(config)?.into(),
            minions,
        })
    }

    /// A minion's `id` grain is never its own claim. This must be called inside the runtime.
    pub(crate) fn pillar_request(&self, id: &MinionId, grains: Map) -> PillarRequest {
        self.pillar_request_through(None, id, grains)
    }

    /// Like [`pillar_request`](Self::pillar_request), for one `pass` of the daemon.
    pub(crate) fn pillar_request_in(
        &self,
        pass: Arc<RenderPass>,
        id: &MinionId,
        grains: Map,
    ) -> PillarRequest {
        self.pillar_request_through(Some(pass), id, grains)
    }

    fn pillar_request_through(
        &self,
        pass: Option<Arc<RenderPass>>,
        id: &MinionId,
        grains: Map,
    ) -> PillarRequest {
        let mut pillar_request = PillarRequest::new(id.clone(), grains.with("id", id.as_str()));
        pillar_request.runners = Some(Arc::new(TemplateRunners {
            pillars: self.clone(),
            pass,
            runtime: Handle::current(),
        }));
        pillar_request
    }

    async fn run(
        &self,
        pass: Option<&RenderPass>,
        name: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Value, FleetError> {
        match name {
            "mine.get" => {
                let [target, functions, kind] = arguments.bind(["tgt", "fun", "tgt_type"])?;
                let asker = &*self.own_id;
                let target = target.view();
                let functions = functions.view();
                let query = MineQuery {
                    asker,
                    target,
                    functions,
                    kind: kind.view().as_str().unwrap_or("glob"),
                };
                let found = match pass {
                    Some(pass) => pass.read_mine(query).await?,
                    None => self.minions.read_mine(query, &()).await?,
                };
                Ok(found.view().into())
            }
            "cache.grains" => {
                let [target, kind] = arguments.bind(["tgt", "tgt_type"])?;
                let kind = TargetKind::from_name(kind.view().as_str().unwrap_or("glob"))
                    .ok_or_else(|| FleetErrorKind::Call.because("there is no such tgt_type"))?;
                let target =
                    self.minions
                        .plain_parser()
                        .parse_published(kind, target.view(), ":")?;
                let found = self.minions.grains(&target, &()).await?;
                if let Some(pass) = pass {
                    let selection = self.minions.select(&target, Unknowns::Exclude, &()).await?;
                    let bare = found.iter().filter(|(_, grains)| grains.is_none());
                    pass.note_lacking(bare.map(|(id, _)| id).chain(&selection.unknown));
                }
                Ok(Map::from_iter(found.into_iter().map(|(id, grains)| {
                    (
                        id.to_string(),
                        Value::from(grains.unwrap_or(Packed::empty_map()).view()),
                    )
                }))
                .into())
            }
            "manage.alived" | "manage.present" => {
                let [subset, shows_address] = arguments.bind(["subset", "show_ip"])?;
                let subset = Value::from(subset.view());
                let mut connected = self.client.connected().await?;
                connected.retain(|id, _| {
                    !subset.is_truthy() || subset.members().contains(&id.as_str().into())
                });
                Ok(match shows_address.view().is_truthy() {
                    true => Map::from_iter(
                        connected
                            .iter()
                            .map(|(id, address)| (id.as_str(), address.to_string())),
                    )
                    .into(),
                    false => connected.keys().map(MinionId::as_str).collect(),
                })
            }
            _ => Err(FleetErrorKind::Call.because(
                "in pillar salt-rs supports the runners mine.get, cache.grains and manage.alived",
            )),
        }
    }
}

struct Arguments<'a>(&'a [Value], &'a Map);

impl Arguments<'_> {
    /// One that is left out is `None`.
    fn bind<const N: usize>(&self, names: [&str; N]) -> Result<[Packed; N], FleetError> {
        let is_free = |key: &Value| {
            names
                .iter()
                .skip(self.0.len())
                .any(|name| key.as_str() == Some(name))
        };
        if self.0.len() > N || !self.1.iter().all(|(key, _)| is_free(key)) {
            return Err(FleetErrorKind::Call.because(format!("it takes {}", names.join(", "))));
        }
        let value = |position: usize| self.0.get(position).or(self.1.at(names[position])).packed();
        Ok(std::array::from_fn(|position| {
            value(position).unwrap_or(Packed::empty_map())
        }))
    }
}

struct TemplateRunners {
    pillars: Pillars,
    pass: Option<Arc<RenderPass>>,
    runtime: Handle,
}

impl Runners for TemplateRunners {
    fn run(&self, name: &str, arguments: &[Value], keywords: &Map) -> Result<Value, String> {
        let arguments = Arguments(arguments, keywords);
        let running = self.pillars.run(self.pass.as_deref(), name, &arguments);
        let outcome = self.runtime.block_on(running);
        outcome.map_err(|error| format!("the runner {name} failed: {error}"))
    }
}
