//! Which environments a request draws on.

use std::io;

use salt_rs_roots::{ANY_ENVIRONMENT, FileSource};

use crate::PillarRequest;
use crate::external::Step;
use crate::merge::Strategy;
use crate::settings::Settings;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Scope {
    /// The only environment whose targets count, if the request or the config names one.
    pub(crate) pillarenv: Option<String>,
    /// The environments that have files, `base` first.
    pub(crate) known: Vec<String>,
    /// The environments whose top files are read.
    pub(crate) with_tops: Vec<String>,
    /// The environment that `__env__` stands for, if any `ext_pillar` has that.
    pub(crate) for_external: Option<String>,
}

impl Scope {
    /// The scope of `request` among `files`.
    pub(crate) fn of(
        settings: &Settings,
        files: &dyn FileSource,
        request: &PillarRequest,
    ) -> io::Result<Self> {
        let saltenv = request.saltenv.as_deref();
        Self::new(settings, files, saltenv, request.pillarenv.as_deref())
    }

    /// The scope of a request that names no environment.
    pub(crate) fn usual(settings: &Settings) -> io::Result<Self> {
        Self::new(settings, &*settings.files, None, None)
    }

    fn new(
        settings: &Settings,
        files: &dyn FileSource,
        saltenv: Option<&str>,
        pillarenv: Option<&str>,
    ) -> io::Result<Self> {
        let saltenv = saltenv.filter(|name| !name.is_empty());
        let pillarenv = pillarenv.filter(|name| !name.is_empty());
        let pillarenv = pillarenv.or(if settings.takes_pillarenv_from_saltenv {
            saltenv
        } else {
            settings.pillarenv.as_deref()
        });
        let environments = files.environments()?;
        let mut known = vec![String::from("base")];
        for name in &environments {
            if name != ANY_ENVIRONMENT && !known.contains(name) {
                known.push(name.clone());
            }
        }
        let requested = String::from(pillarenv.or(saltenv).unwrap_or("base"));
        if environments.iter().any(|name| name == ANY_ENVIRONMENT) && !known.contains(&requested) {
            known.push(requested.clone());
        }
        let is_followed =
            (settings.external.iter().filter_map(Step::own)).any(|source| source.follows_request());
        let only = match pillarenv {
            None if settings.strategy == Strategy::Separate => Some(saltenv.unwrap_or("base")),
            named => named,
        };
        let mut with_tops = known.clone();
        if let Some(only) = only {
            with_tops.retain(|name| name == only);
        }
        Ok(Self {
            pillarenv: pillarenv.map(String::from),
            known,
            with_tops,
            for_external: is_followed.then_some(requested),
        })
    }
}
