//! The socket through which Python Salt reaches the cache, jobs, git remotes and our runners.
//!
//! A connection carries one question and its answer, each as four bytes of length and a msgpack map.

mod cache;
mod git_pillar;
mod jobs;
mod links;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use salt_rs_cache::CacheBackend;
use salt_rs_fleet::group::Group;
use salt_rs_fleet::{FleetError, FleetErrorKind, blocking};
use salt_rs_model::{Config, ConfigError, Fields, Pack, Packed};
use salt_rs_roots::{Backend, Backends};
use tokio::net::UnixStream;
use tokio_util::codec::LengthDelimitedCodec;

use git_pillar::GitPillar;
pub(crate) use links::Links;

use super::local_socket::{LocalSocket, OpenTo};
use super::requests::files;
use crate::access::{Access, Principal};
use crate::files::{FileServer, FileSettings};
use crate::group::Membership;
use crate::jobs::store::JobStore;
use crate::runners::{HostedRunners, RunnerCall};
use crate::tasks::Tasks;

/// Whom the jobs of a runner that Python calls are recorded as coming from.
const USER: &str = "salt-rs";

/// The stores that Python Salt reaches.
pub(crate) struct BridgedStores {
    pub(crate) cache: Arc<dyn CacheBackend>,
    pub(crate) jobs: Arc<dyn JobStore>,
    pub(crate) group: Option<Arc<Group>>,
    /// Only the daemon knows of the other masters.
    pub(crate) membership: Option<Arc<Membership>>,
}

pub(crate) struct Bridge {
    stores: BridgedStores,
    gitfs: FileServer,
    git_pillar: GitPillar,
    runners: Arc<HostedRunners>,
}

pub(crate) struct BridgeSocket {
    socket: LocalSocket,
    /// The master's own user, who is served beside root.
    user: u32,
}

impl BridgeSocket {
    pub(crate) fn bind(path: PathBuf, user: u32) -> Result<Self, FleetError> {
        let socket = LocalSocket::bind(path.clone(), OpenTo::Administrators)?;
        std::os::unix::fs::lchown(&path, Some(user), None)
            .map_err(|error| FleetErrorKind::Outage.because(error))?;
        Ok(Self { socket, user })
    }

    pub(crate) async fn serve(self, bridge: Bridge, tasks: Tasks) {
        let bridge = Arc::new(bridge);
        loop {
            let (stream, peer) = self.socket.accept().await;
            if [0, self.user].contains(&peer.uid()) {
                tasks.until_stopped(bridge.clone().serve(stream));
            }
        }
    }
}

impl Bridge {
    /// The files of git_pillar are written under `folder`.
    pub(crate) fn new(
        config: &Config,
        stores: BridgedStores,
        runners: Arc<HostedRunners>,
        folder: PathBuf,
    ) -> Result<Self, ConfigError> {
        let mut backends = Backend::configured(config);
        backends.retain(|backend| *backend == Backend::Gitfs);
        Ok(Self {
            stores,
            gitfs: FileServer::new(
                FileSettings::from_config(config)?,
                Backends::of(&backends, config)?.source(),
            ),
            git_pillar: GitPillar::new(config.clone(), folder),
            runners,
        })
    }

    async fn serve(self: Arc<Self>, stream: UnixStream) {
        let mut frames = LengthDelimitedCodec::builder()
            .max_frame_length(Packed::MAX_BYTES + (1 << 20))
            .new_framed(stream);
        let Some(Ok(frame)) = frames.next().await else {
            return;
        };
        let outcome = match Packed::new(frame) {
            Ok(question) => self.answer(question).await,
            Err(error) => Err(FleetErrorKind::Call.because(error)),
        };
        let answer = match outcome {
            Ok(value) => Fields::new().with("done", value),
            Err(error) => Fields::new().with("failed", error.to_string()),
        };
        // If it has gone, there is nobody to tell.
        let _ = frames.send(bytes::Bytes::from(answer.to_msgpack())).await;
    }

    async fn answer(self: Arc<Self>, question: Packed) -> Result<Packed, FleetError> {
        let view = question.view();
        let unknown =
            || FleetErrorKind::Call.because("salt-rs has no such question; restart this program");
        let stores = &self.stores;
        match view.text("ask").unwrap_or_default() {
            "cache" => packed(cache::answer(&*stores.cache, stores.group.as_deref(), view).await?),
            "jobs" => {
                packed(jobs::answer(&*stores.jobs, stores.membership.as_deref(), view).await?)
            }
            "gitfs" => {
                let command = view
                    .text("command")
                    .and_then(files::Command::named)
                    .ok_or_else(unknown)?;
                let answer = blocking(move || {
                    files::answer(&self.gitfs, command, |name| question.view().get(name))
                })
                .await;
                let answer = answer.map_err(|error| FleetErrorKind::Outage.because(error))?;
                Packed::new(answer).map_err(|error| FleetErrorKind::Operation.because(error))
            }
            "git_pillar" => packed(blocking(move || self.git_pillar.trees(question.view())).await?),
            "runner" => {
                let principal = Principal::RunnerFor(USER.into());
                let permit =
                    Access::default().authorize(&principal, RunnerCall::from_python(view))?;
                Ok(self.runners.clone().in_rust(permit).await?.0)
            }
            _ => Err(unknown()),
        }
    }
}

fn packed(value: impl Pack) -> Result<Packed, FleetError> {
    value
        .packed()
        .map_err(|error| FleetErrorKind::Operation.because(error))
}
