//! The grains that people write down: the `grains` file, and `grains` in the config.

use std::fs::File;
use std::path::PathBuf;

use salt_rs_model::{Config, ConfigError, Map, Pack, Value, files, text, yaml};
use tracing::error;

use crate::MinionError;

/// A file that is broken, or half saved, leaves the grains that it last gave.
pub(super) struct Written {
    config_file: PathBuf,
    file: Layer,
    config: Layer,
}

#[derive(Default)]
struct Layer {
    grains: Map,
    /// Kept so that it is logged once.
    problem: Option<String>,
}

impl Layer {
    fn update(&mut self, read: Result<Map, String>) {
        match read {
            Ok(grains) => {
                self.grains = grains;
                self.problem = None;
            }
            Err(problem) if self.problem.as_ref() == Some(&problem) => {}
            Err(problem) => error!(
                "{}. Its grains stay as they were",
                self.problem.insert(problem)
            ),
        }
    }
}

impl Written {
    /// A broken file is an error here, where there are no earlier grains to keep.
    pub(super) fn new(config: &Config) -> Result<Self, MinionError> {
        let mut written = Self {
            config_file: config.main_file().into(),
            file: Layer::default(),
            config: Layer::default(),
        };
        written.config.grains = in_config(config)?;
        if written.has_files() {
            written.file.grains = written.read_file().map_err(MinionError::Failed)?;
        }
        Ok(written)
    }

    pub(super) fn of_file(&self) -> &Map {
        &self.file.grains
    }

    pub(super) fn of_config(&self) -> &Map {
        &self.config.grains
    }

    pub(super) fn reread(&mut self) {
        if self.has_files() {
            self.file.update(self.read_file());
            let config =
                Config::load_minion(&self.config_file).and_then(|config| in_config(&config));
            self.config
                .update(config.map_err(|error| error.to_string()));
        }
    }

    fn has_files(&self) -> bool {
        !self.config_file.as_os_str().is_empty()
    }

    fn file(&self) -> PathBuf {
        self.config_file.with_file_name("grains")
    }

    fn read_file(&self) -> Result<Map, String> {
        let path = self.file();
        let name = self.file().display().to_string();
        let text = text::read_if_present(&path)
            .map_err(|error| format!("{name}: cannot read it: {}", files::without_path(&error)))?;
        match yaml::load(&text.unwrap_or_default()).map_err(|error| format!("{name}, {error}"))? {
            Value::Null => Ok(Map::default()),
            Value::Map(grains) => Ok(grains),
            _ => Err(format!("{name}: expected lines of the form 'name: value'")),
        }
    }

    /// A file that cannot be read is left as it is.
    pub(super) fn change(&self, changes: Vec<(Value, Option<Value>)>) -> Result<(), String> {
        let before = self.read_file()?;
        let mut grains = before.clone();
        for (name, value) in changes {
            if self
                .of_config()
                .get(&name)
                .is_some_and(|fixed| Some(fixed) != value.as_ref())
            {
                let name = name.scalar_text().unwrap_or_default();
                return Err(format!(
                    "'{name}' is set under 'grains' in the minion's config, which outranks the grains file"
                ));
            }
            match value {
                Some(value) => grains.insert(name, value),
                None => grains.remove(&name),
            };
        }
        if grains == before {
            return Ok(());
        }
        let path = self.file().canonicalize().unwrap_or_else(|_| self.file());
        let grains = grains.packed().map_err(|error| error.to_string())?;
        let fill = |mut file: &File| yaml::write(&mut file, grains.view(), yaml::Style::Block(2));
        files::replace_contents(&path, fill).map_err(|error| format!("cannot write {error}"))
    }
}

fn in_config(config: &Config) -> Result<Map, ConfigError> {
    match config.value("grains") {
        None | Some(Value::Null) => Ok(Map::default()),
        Some(Value::Map(grains)) => Ok(grains.clone()),
        Some(_) => Err(config.error("grains", "expected a map from names to values")),
    }
}
