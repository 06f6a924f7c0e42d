//! The minion's id: from the config, from the `minion_id` file, or from the host's name.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::OnceLock;

use salt_rs_model::{Config, ConfigError, MinionId, files, platform, text};
use tracing::warn;

use crate::grains::HostNames;

/// The guess is put off until the id is needed, because a masterless call may never need it.
pub(crate) struct Id {
    known: OnceLock<MinionId>,
    file: Option<PathBuf>,
    is_lower_case: bool,
    removed_domain: RemovedDomain,
    appended_domain: Option<String>,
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
            appended_domain: config
                .text("append_domain")?
                .filter(|domain| !domain.is_empty()),
        };
        let given = match config.text("id")?.filter(|id| !id.is_empty()) {
            None => id.saved().map_err(|error| config.error("id", error))?,
            given => given,
        };
        if let Some(text) = given {
            let given =
                MinionId::new(&id.with_domain(text)).map_err(|error| config.error("id", error))?;
            id.known.get_or_init(|| given);
        }
        Ok(id)
    }

    /// A guess that is made here is for one call, and does not wait long for DNS.
    pub(crate) fn get(&self, names: &HostNames) -> &MinionId {
        self.known.get_or_init(|| self.guess(names.quick_id()))
    }

    /// A guess that is made here is saved, so that a new host name does not make a new minion.
    pub(crate) fn settled(&self, names: &HostNames) -> &MinionId {
        self.known.get_or_init(|| {
            let id = self.guess(names.id());
            if let Some(file) = &self.file
                && let Err(error) = files::replace(file, id.as_str().as_bytes(), 0o644)
            {
                warn!("cannot save the minion's id in {error}");
            }
            id
        })
    }

    fn saved(&self) -> std::io::Result<Option<String>> {
        let Some(file) = &self.file else {
            return Ok(None);
        };
        let text = text::read_if_present(file)?.unwrap_or_default();
        let mut lines = text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
        Ok(first.filter(|id| *id != "localhost").map(String::from))
    }

    fn guess(&self, mut name: String) -> MinionId {
        if self.is_lower_case {
            name = name.to_lowercase();
        }
        name = self.without_domain(&name).into();
        if name.parse::<Ipv4Addr>().is_err() {
            name = self.with_domain(name);
        }
        MinionId::new(&name).unwrap_or_else(|_| MinionId::new("localhost").expect("a valid id"))
    }

    fn without_domain<'a>(&self, name: &'a str) -> &'a str {
        let is_removed = |domain: &str| match &self.removed_domain {
            RemovedDomain::None => false,
            RemovedDomain::Any => true,
            RemovedDomain::Named(named) => domain.eq_ignore_ascii_case(named),
        };
        let mut dots = name.match_indices('.').map(|(at, _)| at);
        dots.find(|at| is_removed(&name[at + 1..]))
            .map_or(name, |at| &name[..at])
    }

    fn with_domain(&self, id: String) -> String {
        match &self.appended_domain {
            Some(domain) if !id.ends_with(domain) && !id.ends_with('.') => format!("{id}.{domain}"),
            _ => id,
        }
    }
}

#[cfg(test)]
mod tests {
    use salt_rs_model::yaml;

    use super::*;

    #[test]
    fn a_guess_is_shaped_as_salt_shapes_it() {
        let guess = |setting, value, name: &str| {
            let mut config = Config::default();
            config.set("id", "unused");
            config.set(setting, yaml::load(value).unwrap());
            let id = Id::from_config(&config).unwrap();
            id.guess(name.into()).to_string()
        };
        let remove = "minion_id_remove_domain";
        assert_eq!(guess(remove, "True", "a.b.example.com"), "a");
        assert_eq!(guess(remove, "Example.com", "a.b.example.com"), "a.b");
        assert_eq!(
            guess(remove, "example.org", "a.example.com"),
            "a.example.com"
        );
        assert_eq!(guess("append_domain", "lan", "web"), "web.lan");
        assert_eq!(guess("append_domain", "lan", "web-wlan"), "web-wlan");
        assert_eq!(guess("append_domain", "lan", "10.0.0.1"), "10.0.0.1");
    }
}
