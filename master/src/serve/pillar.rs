//! `_pillar`, which is also the only way that grains reach the cache. Every minion's pillar is empty,
//! so a master with pillar files says so and does not pretend.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::Snapshot;
use salt_rs_model::{Config, ConfigError, Fields, Pack, Packed, Unsupported, View};
use salt_rs_roots::Roots;
use salt_rs_wire::request::Envelope;
use tracing::{error, warn};

use crate::auth::{Call, VerifiedMinion};
use crate::state::Master;

const SETTING: &str = "pillar_roots";
/// The answer waits this long for the write, so that a target sees a grain once `grains.setval` returns.
const WRITE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct PillarSource {
    /// `None` if the operator has chosen empty pillar.
    roots: Option<Roots>,
    top_file: String,
}

impl PillarSource {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let top_file = config
            .text("state_top")?
            .unwrap_or_else(|| "top.sls".into());
        Ok(Self {
            roots: (!Unsupported::new(config)?.is_ignored(SETTING))
                .then_some(Roots::pillar(config)?),
            top_file: top_file.trim_start_matches("salt://").into(),
        })
    }

    pub(crate) fn check(&self, refused: &mut Unsupported<'_>) {
        if let Some(obstacle) = self.obstacle() {
            refused.add(SETTING, obstacle);
        }
    }

    /// Why empty pillar would be wrong. This blocks.
    fn obstacle(&self) -> Option<String> {
        let roots = self.roots.as_ref()?;
        let why = match roots.find_in_any(&self.top_file).transpose()? {
            Ok(top) => format!("{} is a pillar top file", top.path.display()),
            Err(error) => format!("there may be a pillar top file ({error})"),
        };
        Some(format!("{why}, and salt-rs does not compile pillar"))
    }
}

pub(super) async fn answer(master: &Arc<Master>, minion: VerifiedMinion, call: Call) -> Vec<u8> {
    let (id, request) = (minion.id(), &call.request);
    let given = |name| request.get(name).filter(|value| value.is_truthy());
    let problem = match given("ext") {
        Some(_) => Some("salt-rs does not serve on-demand ext pillar".into()),
        None => master.blocking(|master| master.pillar.obstacle()).await,
    };
    let overrides = given("pillar_override").filter(|overrides| overrides.as_map().is_some());
    let pillar = match &problem {
        Some(problem) => {
            error!("no pillar for {id}: {problem}");
            Fields::new().with(
                "_errors",
                vec!["The master cannot compile this pillar; see its log."],
            )
        }
        None => overrides.map_or_else(Fields::new, |overrides| Fields::copy(overrides, &[])),
    };
    // A pillar made to order says nothing about the minion's usual one.
    if let Some(grains) = request
        .get("grains")
        .filter(|grains| grains.as_map().is_some())
        && overrides.or(given("ext")).is_none()
        && !call.is_repeat()
    {
        cache(
            master,
            &minion,
            grains,
            problem.is_none().then(Packed::empty_map),
        )
        .await;
    }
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
    if !master.writes.store(id, Snapshot { grains, pillar }) {
        warn!("the queue for the cache is full; {id} will be asked for its grains again");
        master.healer.suspect([id.clone()]);
    } else if !master.writes.is_failing() {
        master.writes.flush(WRITE_PATIENCE).await;
    }
}
