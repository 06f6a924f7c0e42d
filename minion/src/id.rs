//! The minion's id: from the config, from the `minion_id` file, or from the host's name.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, MinionId, files, platform};
use tracing::warn;

use crate::grains::HostNames;

/// A guessed id is kept for good, so it is worth more of a wait than grains are.
const DNS_PATIENCE: Duration = Duration::from_secs(1);

/// The guess is put off until the id is needed, because a masterless call may never need it.
pub(crate) struct Id {
    known: OnceLock<MinionId>,
    file: Option<PathBuf>,
    is_lower_case: bool,
    removed_domain: RemovedDomain,
    suffix: String,
}

enum RemovedDomain {
    None,
    Any,
    Named(String),
}

impl Id {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let file = config
            .root_dir()?
            .join(platform::CONFIG_FOLDER)
            .join("minion_id");
        let id = Self {
            known: OnceLock::new(),
            file: (config.flag("minion_id_caching")? != Some(false)).then_some(file),
            is_lower_case: config.flag("minion_id_lowercase")?.unwrap_or(false),
            removed_domain: match config.flag("minion_id_remove_domain") {
                Ok(Some(true)) => RemovedDomain::Any,
                Ok(_) => RemovedDomain::None,
                Err(_) => RemovedDomain::Named(
                    config.text("minion_id_remove_domain")?.unwrap_or_default(),
                ),
            },
            suffix: (config
                .text("append_domain")?
                .filter(|domain| !domain.is_empty()))
            .map_or_else(String::new, |domain| format!(".{domain}")),
        };
        let given = match config.text("id")?.filter(|id| !id.is_empty()) {
            None => id.saved().map_err(|error| config.error("id", error))?,
            given => given,
        };
        if let Some(text) = given {
            let given =
                MinionId::new(&id.with_suffix(text)).map_err(|error| config.error("id", error))?;
            id.known.get_or_init(|| given);
        }
        Ok(id)
    }

    pub(crate) fn get(&self, names: &HostNames) -> &MinionId {
        self.known.get_or_init(|| {
            let id = MinionId::new(&self.with_suffix(self.guess(names)));
            id.unwrap_or_else(|_| MinionId::new("localhost").expect("a valid id"))
        })
    }

    /// Saves a guess, so that a new host name does not make a new minion.
    pub(crate) fn settle(&self, names: &HostNames) {
        if let (None, Some(file)) = (self.known.get(), &self.file)
            && let Err(error) = files::replace(file, self.get(names).as_str().as_bytes(), 0o644)
        {
            warn!("cannot save the minion's id in {}: {error}", file.display());
        }
    }

    fn saved(&self) -> std::io::Result<Option<String>> {
        let Some(file) = &self.file else {
            return Ok(None);
        };
        let text = files::if_present(fs::read_to_string(file))
            .map_err(files::naming(file))?
            .unwrap_or_default();
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
        Ok(first.filter(|id| *id != "localhost").map(String::from))
    }

    fn guess(&self, names: &HostNames) -> String {
        let names = names.within(DNS_PATIENCE);
        let mut id = if names.fqdn.starts_with("localhost") {
            names.short
        } else {
            names.fqdn
        };
        if self.is_lower_case {
            id = id.to_lowercase();
        }
        match (id.split_once('.'), &self.removed_domain) {
            (Some((host, _)), RemovedDomain::Any) => host.into(),
            (Some((host, domain)), RemovedDomain::Named(named))
                if domain.eq_ignore_ascii_case(named) =>
            {
                host.into()
            }
            _ => id,
        }
    }

    fn with_suffix(&self, id: String) -> String {
        if id.ends_with(&self.suffix) || id.ends_with('.') {
            id
        } else {
            id + &self.suffix
        }
    }
}
