//! Where a job gets files and pillar, and sends events: a master, or this machine. Everything blocks.

mod files;
mod pillar;

use std::sync::Arc;
use std::thread::Builder;
use std::{fmt, io};

use parking_lot::Mutex;
use salt_rs_model::{Fields, Packed};
use salt_rs_roots::FileSource;
use tokio::runtime::Handle;

pub(crate) use pillar::PillarOptions;

use crate::link::{Channel, LinkError, Remote, acknowledged};
use crate::state::Minion;

/// A job's way to its master, or to local files. Each has its own connection, so that a slow
/// transfer delays only its own job.
pub(crate) struct Source<'a> {
    minion: &'a Minion,
    remote: Option<Arc<Remote>>,
    channel: Mutex<Option<Channel>>,
    includes_other_masters: bool,
}

impl<'a> Source<'a> {
    pub(crate) fn new(minion: &'a Minion, remote: Option<Arc<Remote>>) -> Self {
        let channel = Mutex::new(remote.clone().map(Channel::new));
        Self {
            minion,
            remote,
            channel,
            includes_other_masters: true,
        }
    }

    /// What belongs to every master goes to this one alone.
    pub(crate) fn without_other_masters(self) -> Self {
        Self {
            includes_other_masters: false,
            ..self
        }
    }

    pub(crate) fn has_master(&self) -> bool {
        self.remote.is_some()
    }

    /// How Python Salt reaches the same master, if there is one.
    pub(crate) fn master_for_python(&self) -> Option<Fields> {
        self.remote.as_ref().map(|remote| remote.for_python())
    }

    pub(crate) fn ask(&self, command: &str, load: Fields) -> io::Result<Packed> {
        let mut channel = self.channel.lock();
        let channel = channel
            .as_mut()
            .ok_or_else(|| io::Error::other("there is no master"))?;
        Handle::current()
            .block_on(channel.ask(command, &load))
            .map_err(|error| at_master(&channel.remote.master, error))
    }

    /// Makes a request that has no result, and fails unless the master has carried it out.
    pub(crate) fn tell(&self, command: &str, load: Fields) -> io::Result<()> {
        acknowledged(self.ask(command, load)?).map_err(|error| match &self.remote {
            Some(remote) => at_master(&remote.master, error),
            None => io::Error::other(error),
        })
    }

    /// Calls `send` for each master that the minion serves, side by side. It fails if any does.
    pub(crate) fn for_every_master(
        &self,
        send: impl Fn(&Source<'_>) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        let Some(remote) = self.remote.as_ref().filter(|_| self.includes_other_masters) else {
            return send(self);
        };
        let runtime = Handle::current();
        let send_to = |master| {
            let _runtime = runtime.enter();
            let other = runtime
                .block_on(remote.reach_other(master))
                .map_err(|error| at_master(master, error))?;
            send(&Source::new(self.minion, Some(other)))
        };
        let outcomes = std::thread::scope(|scope| {
            let start = |master| Builder::new().spawn_scoped(scope, move || send_to(master));
            let threads = Vec::from_iter(remote.other_masters().map(start));
            let mut outcomes = vec![send(self)];
            for thread in threads {
                outcomes.push(thread.and_then(|thread| {
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }));
            }
            outcomes
        });
        let is_partial = outcomes.iter().any(Result::is_ok);
        let errors = Vec::from_iter(outcomes.into_iter().filter_map(Result::err));
        if errors.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(BroadcastError { errors, is_partial }))
    }

    fn roots(&self) -> Option<&dyn FileSource> {
        self.minion.settings.local_roots.as_deref()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the master at {master}: {source}")]
struct RequestError {
    master: String,
    source: LinkError,
}

fn at_master(master: &impl fmt::Display, source: LinkError) -> io::Error {
    let master = master.to_string();
    io::Error::other(RequestError { master, source })
}

/// The errors of a request that went to every master.
#[derive(Debug, thiserror::Error)]
struct BroadcastError {
    errors: Vec<io::Error>,
    /// Whether some master has carried the request out.
    is_partial: bool,
}

impl fmt::Display for BroadcastError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sentences = Vec::from_iter(self.errors.iter().map(ToString::to_string));
        if self.is_partial {
            sentences.push("Every other master has it".into());
        }
        f.write_str(&sentences.join(". "))
    }
}
