//! Salt's own clients, which send commands in the clear to the request port: `LocalClient`, `salt`,
//! `salt-cp` and orchestration. They are served only from this host, and only with a key, a token or a
//! password.

mod commands;
mod external;
mod keys;
mod peer;
mod retries;

use std::sync::Arc;

use salt_rs_fleet::{FleetError, FleetErrorKind, blocking};
use salt_rs_model::{Config, ConfigError, Fields, Pack, Packed, View};
use salt_rs_python::PythonError;
use salt_rs_wire::request::Envelope;
use tokio::net::TcpStream;
use tracing::{info, warn};

use external::Credentials;
pub(crate) use external::ExternalAuth;
use keys::ClientKeys;
use peer::{Owner, Peer};
pub(crate) use retries::LastCommand;

use super::event_bus::WaitingListeners;
use super::local_socket::{LocalSocket, OpenTo};
use crate::access::{Access, LocalUser, Principal};
use crate::automation::JobCaches;
use crate::jobs::{HeldJob, Jobs};
use crate::metrics::{Fault, Metrics};
use crate::runners::{HostedRunners, Kind};

/// A client takes the master for down unless these exist. Nothing connects to them.
const MARKERS: [&str; 2] = ["publish_pull.ipc", "workers.ipc"];

/// Whether the setting `local_clients` is on.
pub(crate) fn are_served(config: &Config) -> Result<bool, ConfigError> {
    Ok(config.flag("local_clients")?.unwrap_or(true))
}

/// What a client finds on the disk before it connects.
pub(crate) struct ClientFiles {
    keys: ClientKeys,
    /// Sockets and not plain files, because Salt's own master will not replace one of those.
    _markers: Vec<LocalSocket>,
}

impl ClientFiles {
    pub(crate) fn create(config: &Config, access: &Access) -> Result<Self, FleetError> {
        let dir = salt_rs_python::bus::folder(config, "master")?;
        let markers = MARKERS.map(|name| LocalSocket::bind(dir.join(name), OpenTo::Administrators));
        Ok(Self {
            keys: ClientKeys::prepare(config, access)?,
            _markers: markers.into_iter().collect::<Result<_, _>>()?,
        })
    }
}

pub(crate) struct LocalClients {
    pub(crate) files: ClientFiles,
    pub(crate) access: Arc<Access>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) runners: Arc<HostedRunners>,
    pub(crate) external: Option<ExternalAuth>,
    pub(crate) job_caches: Option<JobCaches>,
    pub(crate) listeners: WaitingListeners,
    pub(crate) metrics: Arc<Metrics>,
}

/// The answer to a command. Any job goes out only after it.
pub(crate) struct Handled {
    pub(crate) answer: Vec<u8>,
    job: Option<HeldJob>,
}

impl Handled {
    fn of(answer: impl Pack) -> Self {
        let answer = answer.to_msgpack();
        Self { answer, job: None }
    }

    /// Must be called once the client has been sent the answer.
    pub(crate) fn delivered(self) {
        if let Some(job) = self.job {
            job.release();
        }
    }
}

/// Why a command is not carried out.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it has no key, or a wrong one")]
    WrongKey,
    #[error("it has the key of {key}, and comes from the user {owner}")]
    ForeignKey { key: String, owner: String },
    #[error("the kernel does not show whose socket it comes from")]
    HiddenOwner,
    #[error("it has a token or a password, and external_auth is off")]
    NoExternalAuth,
    #[error("its token or its password is wrong, or has expired")]
    WrongPassword,
    #[error("its token or its password cannot be checked: {0}")]
    Unchecked(#[from] PythonError),
    #[error("its client has gone")]
    Abandoned,
    #[error(transparent)]
    Failed(#[from] FleetError),
}

/// The answer to a clear command where those are not served, with the reason for the log.
pub(crate) fn unserved(stream: &TcpStream, why: &str, metrics: &Metrics) -> Handled {
    let address = stream
        .peer_addr()
        .map(|address| address.ip().to_canonical().to_string());
    warn!(
        "refused a command from {}: {why}",
        address.unwrap_or_default()
    );
    metrics.fail(Fault::Request);
    Handled {
        answer: Envelope::unknown_command(),
        job: None,
    }
}

impl LocalClients {
    /// Carries out the command `load`, which came over `stream` after that connection's `last` one.
    pub(crate) async fn handle(
        &self,
        load: Packed,
        stream: &TcpStream,
        last: &mut LastCommand,
    ) -> Handled {
        let Some(peer) = Peer::on_this_host(stream) else {
            return unserved(
                stream,
                "only _auth may come in the clear from another host",
                &self.metrics,
            );
        };
        let command = load.view().text("cmd").unwrap_or_default();
        let kind = match command {
            "publish" => None,
            "runner" => Some(Kind::Runner),
            "wheel" => Some(Kind::Wheel),
            "mk_token" | "get_token" => return self.token(load.view()).await,
            _ => {
                return unserved(
                    stream,
                    &format!("'{command:.40}' is not served in the clear"),
                    &self.metrics,
                );
            }
        };
        let digest = retries::digest(&load);
        if let Some(answer) = last.answer_to(&digest) {
            return Handled { answer, job: None };
        }
        let handling = async {
            let principal = self.authenticate(load.view(), &peer).await?;
            self.listeners.admit().await;
            if peer.has_gone() {
                return Err(Refusal::Abandoned);
            }
            match kind {
                Some(kind) => Ok(Handled::of(self.call(kind, &principal, load.view()).await?)),
                None => self.publish(&principal, &load, &peer).await,
            }
        };
        match handling.await {
            Ok(handled) => {
                last.remember(digest, &handled.answer);
                handled
            }
            Err(refusal) => self.refuse(load.view(), kind, &refusal),
        }
    }

    fn external(&self) -> Result<&ExternalAuth, Refusal> {
        self.external.as_ref().ok_or(Refusal::NoExternalAuth)
    }

    /// `mk_token` or `get_token`. A client takes an empty answer for a refusal.
    async fn token(&self, load: View<'_>) -> Handled {
        let credentials = match load
            .get("token")
            .filter(|_| load.text("cmd") == Some("get_token"))
        {
            Some(token) => Credentials::token(token),
            None if load.text("cmd") == Some("mk_token") => Credentials::password(load),
            None => Credentials::Malformed,
        };
        let asking = async {
            self.external()?
                .token(credentials)
                .await?
                .ok_or(Refusal::WrongPassword)
        };
        asking.await.map(Handled::of).unwrap_or_else(|refusal| {
            warn!("refused {}: {refusal}", commands::describe(load));
            self.metrics.fail(Fault::Request);
            Handled::of(Fields::new())
        })
    }

    /// The identity comes from the credential alone. The load's `user` only tells who ran `sudo`.
    async fn authenticate(&self, load: View<'_>, peer: &Peer<'_>) -> Result<Principal, Refusal> {
        let mut places = [Some(load), load.get("kwargs")].into_iter().flatten();
        // These outrank a key, since `salt-api` sends its own with every user's token.
        if let Some(credentials) = places.find_map(Credentials::in_fields) {
            return self
                .external()?
                .identify(credentials)
                .await?
                .ok_or(Refusal::WrongPassword);
        }
        let key = load.get("key").and_then(View::as_bytes);
        let mut user =
            (self.files.keys.user_of(key.unwrap_or_default())).ok_or(Refusal::WrongKey)?;
        if peer.owner == Owner::Hidden {
            return Err(if peer.has_gone() {
                Refusal::Abandoned
            } else {
                Refusal::HiddenOwner
            });
        }
        if let Owner::User(uid) = peer.owner
            && uid != user.uid()
        {
            let owner = blocking(move || LocalUser::look_up(uid)).await;
            if !owner.is_root_or_own() {
                return Err(Refusal::ForeignKey {
                    key: user.account().into(),
                    owner: owner.account().into(),
                });
            }
            // Root reads the key of the master's user.
            if user.is_root_or_own() {
                user = owner;
            }
        }
        let sudo_user = load
            .text("user")
            .and_then(|name| name.strip_prefix("sudo_"));
        Ok(Principal::LocalUser(
            user.through_sudo(sudo_user.map(String::from)),
        ))
    }

    async fn publish(
        &self,
        principal: &Principal,
        load: &Packed,
        peer: &Peer<'_>,
    ) -> Result<Handled, Refusal> {
        let request = commands::job_request(load)?;
        let no_match = format!(
            "Master could not resolve minions for target {}",
            request.selector
        );
        let permit = self
            .access
            .authorize(principal, request)
            .map_err(FleetError::from)?;
        let answer = |load: Fields| Fields::new().with("enc", "clear").with("load", load);
        let Some(job) = self.jobs.prepare(permit).await? else {
            let nobody = Fields::new()
                .with("jid", ())
                .with("minions", Vec::<&str>::new())
                .with("error", no_match);
            return Ok(Handled::of(answer(nobody)));
        };
        if let Some(job_caches) = &self.job_caches {
            job_caches.wait_for(&job.jid).await;
        }
        retries::wait_until_safe(peer.asked_at).await;
        // It has given up, or is asking again on another connection.
        if peer.has_gone() {
            return Err(Refusal::Abandoned);
        }
        let HeldJob {
            jid,
            minions,
            missing,
            ..
        } = &job;
        let sent = Fields::new()
            .with("jid", jid)
            .with("minions", minions)
            .with("missing", missing);
        let answer = answer(sent).to_msgpack();
        Ok(Handled {
            answer,
            job: Some(job),
        })
    }

    async fn call(
        &self,
        kind: Kind,
        principal: &Principal,
        load: View<'_>,
    ) -> Result<Fields, FleetError> {
        let permit = self
            .access
            .authorize(principal, commands::runner_call(kind, load)?)?;
        let run = self.runners.start(permit);
        let answer = Fields::new().with("tag", &run.tag);
        Ok(match kind {
            // The result comes as an event.
            Kind::Runner => answer.with("jid", &run.jid),
            Kind::Wheel => answer.with("data", run.finish().await.report),
        })
    }

    /// The client picks its exception by the error's name.
    fn refuse(&self, load: View<'_>, kind: Option<Kind>, refusal: &Refusal) -> Handled {
        let what = commands::describe(load);
        let unauthenticated = match Credentials::in_fields(load) {
            Some(Credentials::Password(_)) => "EauthAuthenticationError",
            Some(_) => "TokenAuthenticationError",
            None => "UserAuthenticationError",
        };
        let name = match (refusal, kind) {
            (Refusal::Abandoned, _) => {
                info!("dropped {what}: {refusal}");
                "SaltClientError"
            }
            // The access rules have logged it.
            (Refusal::Failed(error), None) if error.kind() == FleetErrorKind::Forbidden => {
                "AuthorizationError"
            }
            (Refusal::Failed(error), _) if error.kind() == FleetErrorKind::Forbidden => {
                unauthenticated
            }
            (Refusal::Failed(_), _) => {
                warn!("cannot carry out {what}: {refusal}");
                "SaltInvocationError"
            }
            (_, kind) => {
                warn!("refused {what}: {refusal}");
                self.metrics.fail(Fault::Request);
                kind.map_or("AuthenticationError", |_| unauthenticated)
            }
        };
        let message = match refusal {
            Refusal::Failed(error) if error.kind() == FleetErrorKind::Forbidden => {
                format!("Authorization error occurred: {error}")
            }
            Refusal::Failed(error) => error.to_string(),
            _ => "Authentication error occurred.".into(),
        };
        let error = Fields::new().with("name", name).with("message", message);
        Handled::of(Fields::new().with("error", error))
    }
}
