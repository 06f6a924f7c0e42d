//! What minions may ask for, from the bytes of a request to the bytes of its answer.
//!
//! [`Requests::handle`] is all that another host can reach.

mod events;
pub(crate) mod files;
mod mine;
mod peers;
mod pillar;
mod reply;
mod returns;
mod screen;
mod tops;
mod uploads;

use std::sync::Arc;

use salt_rs_fleet::blocking;
use salt_rs_model::{Config, ConfigError, Fields, Jid, View};
use salt_rs_wire::request::{MISSED_JOBS, Request, VERSION};
use tokio::sync::Semaphore;

pub(crate) use peers::Peers;
use reply::{Reply, RequestError};
pub(crate) use screen::{Overloaded, Screened};
pub(crate) use tops::Tops;

use crate::auth::{Revocation, SignIns, VerifiedMinion, VerifiedRequest, Verifier};
use crate::delivery::{Publisher, Secret};
use crate::events::Events;
use crate::files::{FileServer, Uploads};
use crate::jobs::Jobs;
use crate::metrics::Metrics;
use crate::minion_data::MinionData;
use crate::pillar::Pillars;
use crate::sessions::Sessions;

/// Each holds a thread while it waits for a hash or a listing, and sign-ins and returns need the rest of the 512.
pub(crate) const FILE_REQUESTS_AT_ONCE: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct RequestSettings {
    /// The oldest version of the protocol that is served.
    least_version: u32,
}

impl RequestSettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let wanted = config.number("minimum_auth_version", 0..=VERSION)?;
        Ok(Self {
            // Envelopes before version 2 have no nonces, and are never served.
            least_version: wanted.map_or(VERSION, |version| version.max(2)),
        })
    }
}

/// The services that minions' requests reach.
pub(crate) struct Requests {
    pub(crate) settings: RequestSettings,
    pub(crate) sign_ins: Arc<SignIns>,
    pub(crate) verifier: Arc<Verifier>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) revocation: Arc<Revocation>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) pillars: Pillars,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) events: Arc<Events>,
    pub(crate) files: Arc<FileServer>,
    pub(crate) uploads: Uploads,
    pub(crate) peers: Peers,
    pub(crate) tops: Tops,
    /// With [`FILE_REQUESTS_AT_ONCE`] permits.
    pub(crate) file_turns: Semaphore,
    pub(crate) metrics: Arc<Metrics>,
}

/// Whether the [answer](Requests::answer) to `verified` may take long, and can be dropped at any point.
pub(crate) fn may_wait(verified: &VerifiedRequest) -> bool {
    matches!(
        verified.request.command(),
        "_pillar" | "_master_tops" | "_mine_get" | "minion_pub" | "minion_runner"
    )
}

/// The secret of a subscription, if `request` answers a probe.
fn probe_secret(request: &Request) -> Option<Secret> {
    match request.command() {
        "_return" => Secret::in_jid(request.text("jid")?),
        "_minion_event" => Secret::in_tag(request.text("tag")?),
        _ => None,
    }
}

impl Requests {
    /// The answer to a request that has passed [screening](Self::screen), ready to send.
    pub(crate) async fn answer(&self, verified: Arc<VerifiedRequest>) -> Vec<u8> {
        let outcome = self.handle(&verified).await;
        reply::seal(outcome, verified, &self.sessions).await
    }

    async fn handle(&self, verified: &Arc<VerifiedRequest>) -> Result<Reply, RequestError> {
        let request = &verified.request;
        let is_set = |name| request.get(name).is_some_and(View::is_truthy);
        if let Some((secret, minion)) = probe_secret(request).zip(verified.minion()) {
            let subscribers = self.publisher.subscribers();
            subscribers.name(secret, minion.id(), || minion.is_revoked());
            return Ok(Reply::of(()));
        }
        match (request.command(), verified.minion()) {
            ("_pillar", Some(minion)) => pillar::get(&self.pillars, minion, verified).await,
            ("_return", Some(minion)) => returns::take(&self.jobs, minion, verified).await,
            ("_minion_event", Some(minion)) => {
                if !verified.is_repeat() {
                    events::fire(&self.events, minion, request);
                }
                Ok(Reply::of(()))
            }
            ("_mine_get", Some(minion)) => mine::get(&self.data, minion, request).await,
            ("_mine" | "_mine_delete" | "_mine_flush", Some(minion)) => {
                mine::change(&self.data, &self.revocation, minion, verified).await
            }
            (MISSED_JOBS, Some(minion)) => Ok(self.missed_jobs(minion, request)),
            ("revoke_auth", Some(minion)) => {
                let keeps_data = is_set("preserve_minion_cache");
                let delete =
                    async { Ok(self.revocation.delete_own_key(minion, keeps_data).await?) };
                verified.once(delete, RequestError::FailedBefore).await?;
                Ok(Reply::of(true))
            }
            ("minion_pub" | "minion_runner", Some(minion)) => {
                self.peers.act(minion, verified).await
            }
            ("pub_ret", Some(minion)) => self.peers.returns(minion, request).await,
            ("_file_recv", Some(minion)) => {
                let _turn = self.file_turns.acquire().await;
                uploads::take(&self.uploads, minion, verified).await
            }
            ("_master_tops", minion) => self.tops.get(minion, request).await,
            ("_register_resources", _) if !is_set("resources") => Ok(Reply::of(true)),
            (command, _) => {
                let command = files::Command::named(command).ok_or(RequestError::NotServed)?;
                let _turn = self.file_turns.acquire().await;
                let server = self.files.clone();
                let verified = verified.clone();
                let answer = blocking(move || {
                    files::answer(&server, command, |name| verified.request.get(name))
                });
                Ok(Reply::Msgpack(answer.await?))
            }
        }
    }

    fn missed_jobs(&self, minion: &VerifiedMinion, request: &Request) -> Reply {
        let started = request
            .get("started")
            .and_then(View::as_list)
            .into_iter()
            .flatten();
        let started = started.filter_map(|jid| Jid::new(jid.as_str()?).ok());
        Reply::of(Fields::new().with("jobs", self.jobs.missed_by(minion.id(), started)))
    }
}
