//! `opts`: the config, as a template sees it.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object};
use salt_rs_model::{self as model, Map};

use super::{Globals, Result, problem, values};

/// The settings that a Salt master has even when its config leaves them out.
const WITH_DEFAULTS: &str = include_str!("salt_settings.txt");

/// Whether a Salt master has the setting `name` even when its config leaves it out.
pub fn has_default_in_salt(name: &str) -> bool {
    name.starts_with("__") || WITH_DEFAULTS.split_whitespace().any(|known| known == name)
}

/// On a master, Salt fits the config to the minion for templates, and not for the functions they call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Template,
    Function,
}

pub(super) struct Opts {
    globals: Arc<Globals>,
    reader: Reader,
}

impl Opts {
    pub(super) fn of(globals: &Arc<Globals>, reader: Reader) -> Value {
        Value::from_object(Self {
            globals: globals.clone(),
            reader,
        })
    }

    pub(super) fn get(&self, key: &Value) -> Result<Option<Value>> {
        let session = &self.globals.session;
        let Some(name) = key.as_str() else {
            return Ok(None);
        };
        let reads_master_config =
            self.reader == Reader::Function && session.request.runners.is_some();
        let own = || session.settings.config.value(name).cloned();
        let setting = match name {
            "grains" if self.reader == Reader::Function => {
                return Ok(Some(self.globals.grains_of_functions().clone()));
            }
            "grains" => return Ok(Some(self.globals.grains.clone())),
            "id" if reads_master_config => {
                let id = session
                    .settings
                    .master_id()
                    .map_err(|error| problem(error.to_string()))?;
                Some(id.as_str().into())
            }
            "saltenv" | "pillarenv" if reads_master_config => Some(own().into()),
            "minion_id" if self.reader == Reader::Function => own(),
            "pillar_roots" => Some(self.pillar_roots()?.into()),
            _ => self.setting(name),
        };
        // To call it missing would silently give the template's own default.
        if setting.is_none() && has_default_in_salt(name) {
            return Err(problem(format!(
                "salt-rs does not know Salt's default for opts['{name}']; set it in the config"
            )));
        }
        Ok(setting.map(|setting| values::frozen(values::from_data(&setting))))
    }

    /// The folders of each environment that the request can use.
    fn pillar_roots(&self) -> Result<Map> {
        let session = &self.globals.session;
        let mut roots = Map::default();
        for name in &session.scope.known {
            let snapshot = session.snapshot(name);
            if let Some(snapshot) = snapshot.map_err(|error| problem(error.to_string()))? {
                roots = roots.with(name, model::Value::from_iter(snapshot.origins()));
            }
        }
        Ok(roots)
    }

    fn setting(&self, name: &str) -> Option<model::Value> {
        let session = &self.globals.session;
        let config = &session.settings.config;
        let text = |path: &std::path::Path| model::Value::from(path.to_string_lossy().into_owned());
        Some(match name {
            "id" | "minion_id" => session.request.id.as_str().into(),
            "saltenv" => session.request.saltenv.clone().into(),
            "pillarenv" => session.scope.pillarenv.clone().into(),
            "file_client" => "local".into(),
            "conf_file" => text(config.main_file()),
            "config_dir" => text(config.main_file().parent()?),
            "nodegroups" => config
                .value(name)
                .cloned()
                .unwrap_or_else(|| Map::default().into()),
            _ => config.value(name)?.clone(),
        })
    }
}

impl std::fmt::Debug for Opts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("opts")
    }
}

/// A map of unknown length.
impl Object for Opts {
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}
