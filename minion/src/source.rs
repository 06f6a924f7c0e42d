//! Where a job gets files and pillar, and sends events: a master, or this machine. Everything blocks.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Fields, HashType, Map, Packed, Unsupported, View, files};
use salt_rs_pillar::{Compiler, Order};
use salt_rs_roots::Roots;
use tokio::runtime::Handle;
use tracing::error;

use crate::link::{Channel, Remote};
use crate::state::Minion;

/// It has a connection of its own, so that a slow transfer delays only its own job.
pub(crate) struct Source<'a> {
    minion: &'a Minion,
    remote: Option<Arc<Remote>>,
    channel: Mutex<Option<Channel>>,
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
pub(crate) struct PillarOrder {
    pub(crate) saltenv: Option<String>,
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
        (Handle::current().block_on(channel.ask(command, &load))).map_err(|fault| {
            io::Error::other(format!("the master at {}: {fault}", channel.remote.master))
        })
    }

    fn roots(&self) -> Option<&Roots> {
        self.minion.settings.local_roots.as_ref()
    }

    /// The names of the files that start with `prefix`, as the master gave them.
    pub(crate) fn list(&self, environment: &str, prefix: &str) -> io::Result<Vec<String>> {
        if let Some(roots) = self.roots() {
            return Ok(roots.list(environment, prefix)?.files.into_iter().collect());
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
            let hash = self.minion.settings.hash;
            let digest = |found: salt_rs_roots::Found| {
                let hex = File::open(&found.path).and_then(|file| hash.hex_of_stream(file));
                hex.map(|hex| Checksum { hash, hex })
                    .map_err(files::naming(&found.path))
            };
            return roots.find(environment, name)?.map(digest).transpose();
        }
        let answer = self.ask("_file_hash", naming(environment, name))?;
        let hash = answer
            .view()
            .text("hash_type")
            .and_then(HashType::from_name);
        Ok(
            (hash.zip(answer.view().text("hsum"))).map(|(hash, hex)| Checksum {
                hash,
                hex: hex.into(),
            }),
        )
    }

    /// Fills the empty file `to`. The name that a master gives with each chunk is never used.
    pub(crate) fn download(
        &self,
        environment: &str,
        name: &str,
        checksum: &Checksum,
        mut to: &File,
    ) -> io::Result<()> {
        match self
            .roots()
            .map(|roots| roots.find(environment, name))
            .transpose()?
        {
            Some(found) => {
                _ = found
                    .map(|found| io::copy(&mut File::open(found.path)?, &mut to))
                    .transpose()?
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
        match checksum.is_of(to) {
            true => to.rewind(),
            false => Err(io::Error::other(format!(
                "salt://{name} changed while it was being copied"
            ))),
        }
    }

    /// The minion's pillar, fetched if it has none yet.
    pub(crate) fn pillar(&self) -> io::Result<Packed> {
        self.minion
            .pillar()
            .map_or_else(|| self.refresh_pillar(), Ok)
    }

    /// Fetches the minion's pillar anew. That is also how its grains reach the master's cache.
    pub(crate) fn refresh_pillar(&self) -> io::Result<Packed> {
        let mut known = self
            .remote
            .as_ref()
            .map(|remote| remote.master.known_grains.lock());
        let grains = self.minion.grains();
        let pillar = self.compile(
            &grains,
            PillarOrder {
                is_refresh: true,
                ..PillarOrder::default()
            },
        )?;
        if let Some(errors) = pillar.view().get("_errors") {
            error!("the pillar failed to render: {errors:?}");
        }
        self.minion.set_pillar(pillar.clone());
        if let Some(known) = &mut known {
            **known = Some(grains);
        }
        Ok(pillar)
    }

    /// Whether the master has been sent the current grains, or is being sent some.
    pub(crate) fn is_up_to_date(&self) -> bool {
        let known = self
            .remote
            .as_ref()
            .and_then(|remote| remote.master.known_grains.try_lock());
        known.is_none_or(|known| known.as_ref() == Some(&self.minion.grains()))
    }

    /// A fresh pillar, which the minion does not keep.
    pub(crate) fn pillar_to_order(&self, order: PillarOrder) -> io::Result<Packed> {
        self.compile(&self.minion.grains(), order)
    }

    fn compile(&self, grains: &Packed, order: PillarOrder) -> io::Result<Packed> {
        let settings = &self.minion.settings;
        if settings.local_roots.is_some() {
            return self.compile_here(grains, order);
        }
        let load = Fields::new()
            .with("grains", grains)
            .with(
                "saltenv",
                order.saltenv.as_ref().or(settings.saltenv.as_ref()),
            )
            .with(
                "pillarenv",
                order.pillarenv.as_ref().or(settings.pillarenv.as_ref()),
            )
            .with("pillar_override", order.overrides)
            .with("extra_minion_data", Fields::new())
            .with("clean_cache", order.is_refresh)
            .with("ver", "2");
        self.ask("_pillar", load)
    }

    fn compile_here(&self, grains: &Packed, wanted: PillarOrder) -> io::Result<Packed> {
        let config = &self.minion.config;
        let compiler = Unsupported::new(config).and_then(|mut found| {
            Compiler::check_support(config, &mut found)?;
            found.refuse().and_then(|()| Compiler::new(config))
        });
        let mut order = Order::new(
            self.minion.id().clone(),
            grains.view().as_map().into_iter().flatten().collect(),
        );
        (order.saltenv, order.pillarenv, order.overrides) = (
            wanted.saltenv.or(self.minion.settings.saltenv.clone()),
            wanted.pillarenv,
            wanted.overrides,
        );
        compiler
            .map_err(io::Error::other)?
            .compile(order)
            .map_err(io::Error::other)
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
