//! `engines`: each runs in a child of its own, for as long as the master does.

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Fields, Map, Value};
use salt_rs_python::{Call, Host};

use super::{keep_calling, only_entry};
use crate::python;

pub(super) struct Engine {
    name: String,
    pub(super) module: String,
    /// As the config has it.
    entry: Value,
}

pub(super) fn from_config(config: &Config) -> Result<Vec<Engine>, ConfigError> {
    let entries = match python::setting(config, "engines") {
        Some(Value::Map(map)) => {
            Vec::from_iter(map.iter().map(|entry| Map::from_iter([entry]).into()))
        }
        other => other.map_or(&[][..], Value::members).to_vec(),
    };
    let mut engines = Vec::new();
    for entry in entries {
        let named = only_entry(&entry).or_else(|| Some((entry.as_str()?.into(), &Value::Null)));
        let (name, options) = named.ok_or_else(|| {
            config.error("engines", "expected a list of names, each with any options")
        })?;
        let module = options
            .as_map()
            .and_then(|options| options.at("engine_module")?.as_str());
        let module = module.map_or_else(|| name.clone(), String::from);
        // The master has a reactor of its own, and a second would double each reaction.
        if module != "reactor" {
            engines.push(Engine {
                name,
                module,
                entry,
            });
        }
    }
    Ok(engines)
}

impl Engine {
    pub(super) async fn keep_running(self, host: Arc<Host>) {
        let call = || Call::new("engines.run", Fields::new().with("entry", &self.entry));
        keep_calling(&format!("the engine {}", self.name), host, call).await;
    }
}
