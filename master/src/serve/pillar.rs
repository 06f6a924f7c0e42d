//! `_pillar`, which is also the only way that grains reach the cache.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_fleet::{Minions, Snapshot};
use salt_rs_model::{
    Config, ConfigError, Fields, Map, MinionId, Pack, Packed, Value, View, python,
};
use salt_rs_pillar::PillarRequest;
use salt_rs_wire::request::{Envelope, Request};
use tracing::{error, warn};

use super::renders::{RenderKey, Renders};
use crate::auth::{Call, VerifiedMinion};
use crate::metrics::{Fault, Limit, Queue};
use crate::pillar::Pillars;
use crate::records::{Refresh, RenderPass, Stored};
use crate::state::Master;

/// The answer waits this long for the write, so that a target sees a grain once `grains.setval` returns.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// The fields of a request that a render depends on.
const INPUTS: [&str; 4] = ["grains", "saltenv", "pillarenv", "pillar_override"];

#[derive(Clone)]
struct Rendered {
    /// The error is what the minion gets after a failure, with `_errors`.
    pillar: Result<Packed, Packed>,
    /// Connected minions whose data the templates missed. With any, this is only a draft.
    lacking: Vec<MinionId>,
}

pub(crate) struct PillarSource {
    pillars: Pillars,
    renders: Renders<Rendered>,
    hasher: RandomState,
}

impl PillarSource {
    pub(crate) fn new(config: &Config, minions: Arc<Minions>) -> Result<Self, ConfigError> {
        Ok(Self {
            pillars: Pillars::new(config, minions)?,
            renders: Renders::new(config.number("pillar_workers", 1..=1024)?.unwrap_or(16)),
            hasher: RandomState::new(),
        })
    }
}

/// Has a minion asked for its grains again, if it leaves before they are queued for the cache.
struct UnsavedGrains<'a>(&'a Master, Option<&'a MinionId>);

impl Drop for UnsavedGrains<'_> {
    fn drop(&mut self) {
        self.0.healer.suspect(self.1.cloned());
    }
}

pub(super) async fn answer(master: &Arc<Master>, minion: VerifiedMinion, call: Call) -> Vec<u8> {
    let pillar = match given(&call.request, "ext") {
        None => render_and_cache(master, &minion, &call).await,
        Some(_) => {
            let id = minion.id();
            error!("no pillar for {id}: salt-rs does not serve on-demand ext pillar");
            let errors = Value::from_iter(["On-demand ext pillar is not supported."]);
            Fields::new().with("_errors", errors).packed().ok()
        }
    };
    let Some(pillar) = pillar else {
        return Envelope::bad_load();
    };
    let seal = move |master: &Master| {
        let signer = &master.credentials.identity.key;
        let sealed = (call.request).answer_with_pillar(pillar, signer, minion.key());
        sealed.inspect_err(|error| error!("cannot seal the pillar of {}: {error}", minion.id()))
    };
    master
        .blocking(seal)
        .await
        .unwrap_or_else(|_| Envelope::bad_load())
}

/// `None` if there is nothing that the minion may be given.
async fn render_and_cache(
    master: &Arc<Master>,
    minion: &VerifiedMinion,
    call: &Call,
) -> Option<Packed> {
    let id = minion.id();
    let request = &call.request;
    let learned = call.first_seen();
    // A minion with a `pillarenv` of its own names it each time. Only a refresh tells that from a single call's.
    let compiler = &master.pillar.pillars.compiler;
    let is_usual = compiler.has_usual_environments(&in_environments(
        PillarRequest::new(id.clone(), Map::default()),
        request,
    )) || given(request, "clean_cache").is_some();
    // A pillar made to order says nothing about the minion's usual one.
    let grains = (request.get("grains"))
        .filter(|grains| grains.as_map().is_some() && given(request, "pillar_override").is_none())
        .and_then(|grains| Fields::copy(grains, &["id"]).with("id", id).packed().ok());
    let _arrival = grains.as_ref().map(|_| master.arrivals.start(id));
    let mut unsaved = UnsavedGrains(master, grains.as_ref().map(|_| id));
    let grains = grains.filter(|_| is_usual);

    let mut refresh = Refresh::new(master, master.settings.timeout);
    let mut wanted_since = learned;
    let mut is_last = false;
    loop {
        let Rendered { pillar, lacking } =
            render(master, id, request, wanted_since, is_last).await?;
        if minion.is_revoked(master) {
            return None;
        }
        if let Some(grains) = grains.clone() {
            // A draft is cached too, since other renders may wait for it. It must not outrank the result.
            let learned = match lacking.is_empty() {
                true => learned,
                false => learned - Duration::from_nanos(1),
            };
            let pillar = pillar.as_ref().ok().cloned();
            unsaved.1.take_if(|_| lacking.is_empty());
            cache(master, id, Snapshot { grains, pillar }, learned).await;
        }
        if lacking.is_empty() {
            return Some(pillar.unwrap_or_else(|partial| partial));
        }
        is_last = !refresh.wait_for(&lacking).await || refresh.is_over();
        wanted_since = Instant::now();
    }
}

fn given<'a>(request: &'a Request, name: &str) -> Option<View<'a>> {
    request.get(name).filter(|value| value.is_truthy())
}

fn pillar_request(
    master: &Master,
    pass: Arc<RenderPass>,
    id: &MinionId,
    request: &Request,
) -> PillarRequest {
    let map = |name| {
        let entries = request.get(name).and_then(View::as_map);
        Map::from_iter(entries.into_iter().flatten())
    };
    let pillar_request = (master.pillar.pillars).pillar_request_in(pass, id, map("grains"));
    let mut pillar_request = in_environments(pillar_request, request);
    pillar_request.overrides = map("pillar_override");
    pillar_request
}

fn in_environments(mut pillar_request: PillarRequest, request: &Request) -> PillarRequest {
    let environment = |name| given(request, name).map(|name| python::str(name).into());
    pillar_request.saltenv = environment("saltenv");
    pillar_request.pillarenv = environment("pillarenv");
    pillar_request
}

/// One pass, which may be shared with an equal one that began after `wanted_since`.
async fn render(
    master: &Arc<Master>,
    id: &MinionId,
    request: &Request,
    wanted_since: Instant,
    is_last: bool,
) -> Option<Rendered> {
    let _place = master.metrics.join(Queue::Pillars);
    let inputs = INPUTS.map(|name| request.get(name)).to_vec().to_msgpack();
    let render_key = RenderKey {
        id: id.clone(),
        digest: master.pillar.hasher.hash_one((inputs, is_last)),
        first_seen: wanted_since,
    };
    let pass = RenderPass::new(master, is_last);
    let pillar_request = pillar_request(master, pass.clone(), id, request);
    let compiler = master.pillar.pillars.compiler.clone();
    let metrics = master.metrics.clone();
    let work = move || {
        let id = pillar_request.id.clone();
        let compiled = compiler.compile(pillar_request);
        let lacking = pass.lacking();
        let pillar = compiled.map_err(|error| {
            if lacking.is_empty() {
                error!("the pillar of {id} has errors: {error}");
                metrics.fail(Fault::Pillar);
            }
            error.for_minion().packed().unwrap_or_else(|_| too_large())
        });
        Rendered { pillar, lacking }
    };
    master.pillar.renders.run(render_key, work).await
}

fn too_large() -> Packed {
    let errors = Value::from_iter(["The pillar has errors, and is too large to send."]);
    let pillar = Fields::new().with("_errors", errors).packed();
    pillar.expect("this is a small map")
}

async fn cache(master: &Master, id: &MinionId, snapshot: Snapshot, learned: Instant) {
    if !master.minions.caches_minion_data() {
        return;
    }
    let room = master.settings.max_queued_write_bytes;
    match master.writes.store(id, snapshot, learned, room) {
        Stored::Outdated => return,
        Stored::Queued => {
            master.healer.received(id);
            master.arrivals.delivered(id);
        }
        Stored::NoRoom => {
            warn!(
                "the queue for the cache is full, at {} MiB (max_queued_write_mib); {id} will be asked for its grains again",
                room >> 20
            );
            master.metrics.shed(Limit::QueuedWrites);
            master.healer.received(id);
            return master.healer.suspect([id.clone()]);
        }
    }
    if !master.writes.is_failing() {
        master.writes.hurry(WRITE_TIMEOUT).await;
    }
}
