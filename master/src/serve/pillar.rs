//! `_pillar`, which is also the only way that grains reach the cache.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{Roster, Snapshot};
use salt_rs_model::{Config, ConfigError, Fields, Map, Pack, Packed, Value, View, python};
use salt_rs_wire::request::Envelope;
use tokio::sync::Semaphore;
use tracing::{error, warn};

use crate::auth::{Call, VerifiedMinion};
use crate::metrics::{Fault, Limit, Queue};
use crate::pillar::Pillars;
use crate::state::Master;

/// The answer waits this long for the write, so that a target sees a grain once `grains.setval` returns.
const WRITE_PATIENCE: Duration = Duration::from_secs(2);
/// A quarter of the blocking threads, so that slow renders leave the rest to jobs and sign-ins.
const MOST_AT_ONCE: usize = 16;

pub(crate) struct PillarSource {
    pillars: Pillars,
    turns: Semaphore,
}

impl PillarSource {
    pub(crate) fn new(config: &Config, roster: Arc<Roster>) -> Result<Self, ConfigError> {
        Ok(Self {
            pillars: Pillars::new(config, roster)?,
            turns: Semaphore::new(MOST_AT_ONCE),
        })
    }
}

pub(super) async fn answer(master: &Arc<Master>, minion: VerifiedMinion, call: Call) -> Vec<u8> {
    let (id, request, source) = (minion.id(), &call.request, &master.pillar);
    let _arrival = master.healer.expect(id);
    let given = |name| request.get(name).filter(|value| value.is_truthy());
    let map = |name| {
        Map::from_iter(
            request
                .get(name)
                .and_then(View::as_map)
                .into_iter()
                .flatten(),
        )
    };
    let mut order = source.pillars.order(id, map("grains"));
    [order.saltenv, order.pillarenv] =
        ["saltenv", "pillarenv"].map(|name| given(name).map(|name| python::str(name).into()));
    order.overrides = map("pillar_override");
    // A minion with a `pillarenv` of its own names it each time. Only a refresh tells that from a single call's.
    let is_usual =
        source.pillars.compiler.has_usual_environments(&order) || given("clean_cache").is_some();

    let compiled = if given("ext").is_some() {
        error!("no pillar for {id}: salt-rs does not serve on-demand ext pillar");
        Err(Map::default().with(
            "_errors",
            Value::from_iter(["On-demand ext pillar is not supported."]),
        ))
    } else {
        let _place = master.metrics.join(Queue::Pillars);
        let _turn = source.turns.acquire().await;
        let compiled = master
            .blocking(|master| master.pillar.pillars.compiler.compile(order))
            .await;
        compiled
            .inspect_err(|error| error!("no pillar for {id}: {error}"))
            .inspect_err(|_| master.metrics.fail(Fault::Pillar))
            .map_err(|error| error.for_minion())
    };
    // A pillar made to order says nothing about the minion's usual one.
    if let Some(grains) = request
        .get("grains")
        .filter(|grains| grains.as_map().is_some())
        && given("pillar_override").or(given("ext")).is_none()
        && !call.is_repeat()
    {
        match is_usual {
            true => cache(master, &minion, grains, compiled.as_ref().ok().cloned()).await,
            false => master.healer.suspect([id.clone()]),
        }
    }
    let pillar = compiled.unwrap_or_else(|errors| errors.packed().unwrap_or(Packed::empty_map()));
    let seal = move |master: &Master| {
        let sealed = (call.request).answer_with_pillar(
            pillar,
            &master.credentials.identity.key,
            minion.key(),
        );
        sealed.inspect_err(|error| error!("cannot seal the pillar of {}: {error}", minion.id()))
    };
    master
        .blocking(seal)
        .await
        .unwrap_or_else(|_| Envelope::bad_load())
}

async fn cache(master: &Master, minion: &VerifiedMinion, grains: View<'_>, pillar: Option<Packed>) {
    let id = minion.id();
    let grains = Fields::copy(grains, &["id"]).with("id", id).packed();
    let Some(grains) = grains.ok().filter(|_| master.roster.caches_minion_data()) else {
        return;
    };
    master.healer.received(id);
    let room = master.settings.max_queued_write_bytes;
    if !master.writes.store(id, Snapshot { grains, pillar }, room) {
        warn!(
            "the queue for the cache is full, at {} MiB (max_queued_write_mib); {id} will be asked for its grains again",
            room >> 20
        );
        master.metrics.shed(Limit::QueuedWrites);
        master.healer.suspect([id.clone()]);
    } else if !master.writes.is_failing() {
        master.writes.hurry(WRITE_PATIENCE).await;
    }
}
