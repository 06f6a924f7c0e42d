//! Where a job gets files and pillar, and sends events: a master, or this machine. Everything blocks.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;
use std::thread::Builder;

use parking_lot::Mutex;
use salt_rs_model::{Fields, HashType, Map, Packed, Unsupported, View};
use salt_rs_pillar::{Compiler, PillarRequest};
use salt_rs_roots::{Contents, FileSource};
use tokio::runtime::Handle;

use crate::link::{Channel, Fault, Remote, acknowledged};
use crate::pillar::{Pillar, PillarSlot};
use crate::state::Minion;

/// It has a connection of its own, so that a slow transfer delays only its own job.
pub(crate) struct Source<'a> {
    minion: &'a Minion,
    remote: Option<Arc<Remote>>,
    channel: Mutex<Option<Channel>>,
    includes_other_masters: bool,
}

/// The digest of a file on the file server.
pub(crate) struct Checksum {
    hash: HashType,
    hex: String,
}

impl Checksum {
    pub(crate) fn is_of(&self, file: &File) -> bool {
        self.hash
            .hex_of_stream(file)
            .is_ok_and(|hex| hex == self.hex)
    }
}

/// A pillar other than the minion's usual one.
#[derive(Default)]
pub(crate) struct PillarOptions {
    pub(crate) pillarenv: Option<String>,
    pub(crate) overrides: Map,
    /// Whether it is the usual one after all, which the master should cache.
    pub(crate) is_refresh: bool,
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

    pub(crate) fn ask(&self, command: &str, load: Fields) -> io::Result<Packed> {
        let mut channel = self.channel.lock();
        let channel = channel
            .as_mut()
            .ok_or_else(|| io::Error::other("there is no master"))?;
        Handle::current()
            .block_on(channel.ask(command, &load))
            .map_err(|fault| at_master(&channel.remote.master, fault))
    }

    /// Makes a request that has no result, and fails unless the master has carried it out.
    pub(crate) fn tell(&self, command: &str, load: Fields) -> io::Result<()> {
        acknowledged(self.ask(command, load)?).map_err(|fault| match &self.remote {
            Some(remote) => at_master(&remote.master, fault),
            None => io::Error::other(fault),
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
                .map_err(|fault| at_master(master, fault))?;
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

    /// The names of the files that start with `prefix`, as the master gave them.
    pub(crate) fn list(&self, environment: &str, prefix: &str) -> io::Result<Vec<String>> {
        if let Some(roots) = self.roots() {
            let Some(snapshot) = roots.snapshot(environment)? else {
                return Ok(Vec::new());
            };
            return Ok(snapshot.list(prefix)?.files.into_iter().collect());
        }
        let answer = self.ask(
            "_file_list",
            Fields::new()
                .with("saltenv", environment)
                .with("prefix", prefix),
        )?;
        let names = answer
            .view()
            .as_list()
            .ok_or_else(|| io::Error::other("the master could not list its files"))?;
        Ok(names.filter_map(View::as_str).map(String::from).collect())
    }

    /// `None` if there is no such file.
    pub(crate) fn checksum(&self, environment: &str, name: &str) -> io::Result<Option<Checksum>> {
        if let Some(roots) = self.roots() {
            let Some(contents) = open_local(roots, environment, name)? else {
                return Ok(None);
            };
            let hash = self.minion.settings.hash;
            let hex = hash.hex_of_stream(contents)?;
            return Ok(Some(Checksum { hash, hex }));
        }
        let answer = self.ask("_file_hash", naming(environment, name))?;
        let answer = answer.view();
        let hash = answer.text("hash_type").and_then(HashType::from_name);
        match hash.zip(answer.text("hsum")) {
            Some((hash, hex)) => Ok(Some(Checksum {
                hash,
                hex: hex.into(),
            })),
            None if answer.is_text("") || answer.as_map().is_some() && !answer.is_truthy() => {
                Ok(None)
            }
            None => Err(io::Error::other(format!(
                "the master gave no digest of salt://{name} that salt-rs can check; see its hash_type and its log"
            ))),
        }
    }

    /// Fills the empty file `to`. The name that a master gives with each chunk is never used.
    pub(crate) fn download(
        &self,
        environment: &str,
        name: &str,
        checksum: &Checksum,
        mut to: &File,
    ) -> io::Result<()> {
        match self.roots() {
            Some(roots) => {
                if let Some(mut contents) = open_local(roots, environment, name)? {
                    io::copy(&mut contents, &mut to)?;
                }
            }
            None => loop {
                let chunk = self.ask(
                    "_serve_file",
                    naming(environment, name).with("loc", to.stream_position()?),
                )?;
                match chunk.view().get("data").and_then(View::as_bytes) {
                    None | Some([]) => break,
                    Some(data) => to.write_all(data)?,
                }
            },
        }
        to.rewind()?;
        if checksum.is_of(to) {
            to.rewind()
        } else {
            Err(io::Error::other(format!(
                "salt://{name} changed while it was being copied"
            )))
        }
    }

    fn slot(&self) -> &PillarSlot {
        match &self.remote {
            Some(remote) => &remote.master.pillar,
            None => &self.minion.masterless_pillar,
        }
    }

    /// The minion's pillar, fetched if it has none yet or that is outdated.
    pub(crate) fn kept_pillar(&self) -> io::Result<Arc<Pillar>> {
        if let Some(pillar) = self.slot().current() {
            return Ok(pillar);
        }
        // A call fetches only once, and a top file may choose by the host's names.
        if self.slot().last().is_none() && self.may_have_pillar() {
            self.minion.grains.with_names(self.minion);
        }
        self.refresh_pillar()
    }

    /// The data of the [kept pillar](Self::kept_pillar).
    pub(crate) fn pillar(&self) -> io::Result<Packed> {
        Ok(self.kept_pillar()?.data.clone())
    }

    /// False only where the minion compiles its own, and has nothing to compile it from.
    fn may_have_pillar(&self) -> bool {
        let config = &self.minion.config;
        self.roots().is_none()
            || config.value("ext_pillar").is_some()
            || salt_rs_roots::has_pillar_folders(config).unwrap_or(true)
    }

    /// Fetches the minion's pillar anew. That is also how its grains reach the master's cache.
    pub(crate) fn refresh_pillar(&self) -> io::Result<Arc<Pillar>> {
        let mut known = self
            .remote
            .as_ref()
            .map(|remote| remote.master.known_grains.lock());
        let generation = self.slot().generation();
        let grains = self.minion.grains();
        let pillar_request = PillarOptions {
            is_refresh: true,
            ..PillarOptions::default()
        };
        let pillar = self
            .slot()
            .keep(self.compile(&grains, pillar_request)?, generation);
        if let Some(known) = &mut known {
            **known = Some(grains);
        }
        Ok(pillar)
    }

    /// Refreshes this master's pillar now, and each other master's before its next job.
    pub(crate) fn refresh_every_pillar(&self) -> io::Result<()> {
        for master in self.remote.iter().flat_map(|remote| remote.other_masters()) {
            master.pillar.outdate();
        }
        self.refresh_pillar().map(drop)
    }

    /// Whether the pillar is current and the master has the current grains, or a refresh is under way.
    pub(crate) fn is_up_to_date(&self) -> bool {
        let known = self
            .remote
            .as_ref()
            .and_then(|remote| remote.master.known_grains.try_lock());
        known.is_none_or(|known| {
            known.as_ref() == Some(&self.minion.grains()) && self.slot().current().is_some()
        })
    }

    /// A fresh pillar, which the minion does not keep.
    pub(crate) fn pillar_to_order(&self, pillar_request: PillarOptions) -> io::Result<Packed> {
        self.compile(&self.minion.grains.with_names(self.minion), pillar_request)
    }

    fn compile(&self, grains: &Packed, pillar_request: PillarOptions) -> io::Result<Packed> {
        let settings = &self.minion.settings;
        if settings.local_roots.is_some() {
            return self.compile_here(grains, pillar_request);
        }
        let load = Fields::new()
            .with("grains", grains)
            .with("saltenv", &settings.saltenv)
            .with(
                "pillarenv",
                pillar_request
                    .pillarenv
                    .as_ref()
                    .or(settings.pillarenv.as_ref()),
            )
            .with("pillar_override", pillar_request.overrides)
            .with("extra_minion_data", Fields::new())
            .with("clean_cache", pillar_request.is_refresh)
            .with("ver", "2");
        self.ask("_pillar", load)
    }

    fn compile_here(&self, grains: &Packed, wanted: PillarOptions) -> io::Result<Packed> {
        let config = &self.minion.config;
        let compiler = Unsupported::new(config).and_then(|mut found| {
            Compiler::check_support(config, &mut found)?;
            found.refuse().and_then(|()| Compiler::new(config))
        });
        let mut pillar_request = PillarRequest::new(
            self.minion.id().clone(),
            grains.view().as_map().into_iter().flatten().collect(),
        );
        pillar_request.saltenv = self.minion.settings.saltenv.clone();
        pillar_request.pillarenv = wanted.pillarenv;
        pillar_request.overrides = wanted.overrides;
        compiler
            .map_err(io::Error::other)?
            .compile(pillar_request)
            .map_err(io::Error::other)
    }
}

/// The contents of a file of a minion that has no master. `None` if there is no such file.
fn open_local(
    source: &dyn FileSource,
    environment: &str,
    name: &str,
) -> io::Result<Option<Box<dyn Contents>>> {
    let Some(snapshot) = source.snapshot(environment)? else {
        return Ok(None);
    };
    let file = snapshot.stat(name)?;
    file.map(|file| snapshot.open(&file)).transpose()
}

#[derive(Debug, thiserror::Error)]
#[error("the master at {master}: {source}")]
struct RequestError {
    master: String,
    source: Fault,
}

fn at_master(master: &impl fmt::Display, source: Fault) -> io::Error {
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

/// A leading `|` keeps a master from reading `?saltenv=` in the name.
fn naming(environment: &str, name: &str) -> Fields {
    let escape = if name.contains('?') || name.starts_with('|') {
        "|"
    } else {
        ""
    };
    Fields::new()
        .with("saltenv", environment)
        .with("path", format!("{escape}{name}"))
}
