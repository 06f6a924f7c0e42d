//! Which environments a request draws on.

use std::io;

use salt_rs_roots::ANY_ENVIRONMENT;

use crate::PillarRequest;
use crate::merge::Strategy;
use crate::settings::Settings;

#[derive(Default, PartialEq)]
pub(crate) struct Scope {
    /// The only environment whose targets count, if the request or the config names one.
    pub(crate) pillarenv: Option<String>,
    /// The environments that have files, `base` first.
    pub(crate) known: Vec<String>,
    /// The environments whose top files are read.
    pub(crate) with_tops: Vec<String>,
}

impl Scope {
    pub(crate) fn of(settings: &Settings, request: &PillarRequest) -> io::Result<Self> {
        Self::new(
            settings,
            request.saltenv.as_deref(),
            request.pillarenv.as_deref(),
        )
    }

    pub(crate) fn new(
        settings: &Settings,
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
        let environments = settings.files.environments()?;
        let mut known = vec![String::from("base")];
        for name in &environments {
            if name != ANY_ENVIRONMENT && !known.contains(name) {
                known.push(name.clone());
            }
        }
        if environments.iter().any(|name| name == ANY_ENVIRONMENT) {
            let requested = String::from(pillarenv.or(saltenv).unwrap_or("base"));
            if !known.contains(&requested) {
                known.push(requested);
            }
        }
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
        })
    }
}
