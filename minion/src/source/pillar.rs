//! Fetching pillar from a master, or compiling it on this machine.

use std::io;
use std::sync::Arc;

use salt_rs_model::{Fields, Map, Packed, Unsupported};
use salt_rs_pillar::{Compiler, PillarRequest};
use salt_rs_process::Control;
use salt_rs_roots::git::Fetch;
use tracing::error;

use super::Source;
use crate::pillar::{Pillar, PillarSlot};

/// A pillar other than the minion's usual one.
#[derive(Default)]
pub(crate) struct PillarOptions {
    pub(crate) pillarenv: Option<String>,
    pub(crate) overrides: Map,
    /// Whether this is the minion's usual pillar, which the master should cache.
    pub(crate) is_refresh: bool,
}

impl Source<'_> {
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

    /// Whether there may be any pillar. This is false only where the minion compiles its own, and
    /// has nothing to compile it from.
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
        let options = PillarOptions {
            is_refresh: true,
            ..PillarOptions::default()
        };
        let pillar = self
            .slot()
            .keep(self.compile(&grains, options)?, generation);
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
    pub(crate) fn fresh_pillar(&self, options: PillarOptions) -> io::Result<Packed> {
        self.compile(&self.minion.grains.with_names(self.minion), options)
    }

    fn compile(&self, grains: &Packed, options: PillarOptions) -> io::Result<Packed> {
        let settings = &self.minion.settings;
        if settings.local_roots.is_some() {
            return self.compile_here(grains, options);
        }
        let load = Fields::new()
            .with("grains", grains)
            .with("saltenv", &settings.saltenv)
            .with(
                "pillarenv",
                options.pillarenv.as_ref().or(settings.pillarenv.as_ref()),
            )
            .with("pillar_override", options.overrides)
            .with("extra_minion_data", Fields::new())
            .with("clean_cache", options.is_refresh)
            .with("ver", "2");
        self.ask("_pillar", load)
    }

    fn compile_here(&self, grains: &Packed, options: PillarOptions) -> io::Result<Packed> {
        let config = &self.minion.config;
        let compiler = Unsupported::new(config).and_then(|mut found| {
            Compiler::check_support(config, &mut found)?;
            found.refuse().and_then(|()| Compiler::new(config))
        });
        let mut request = PillarRequest::new(
            self.minion.id().clone(),
            grains.view().as_map().into_iter().flatten().collect(),
        );
        request.saltenv = self.minion.settings.saltenv.clone();
        request.pillarenv = options.pillarenv;
        request.overrides = options.overrides;
        request.python = self
            .minion
            .python
            .as_ref()
            .map(|python| python.pool(self.minion))
            .transpose()?;
        let compiler = compiler.map_err(io::Error::other)?;
        for remote in compiler.git_remotes() {
            if let Err(error) = remote.fetch(Fetch::Changes, &Control::default()) {
                error!("cannot fetch {}: {error}", remote.url());
            }
        }
        compiler.compile(request).map_err(io::Error::other)
    }
}
