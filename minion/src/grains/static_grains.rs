//! The static grains, which an operator writes: the `grains` file, and `grains` in the config.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use salt_rs_model::yaml::YamlError;
use salt_rs_model::{Config, ConfigError, Map, MsgpackError, Pack, Value, files, text, yaml};
use tracing::error;

use crate::MinionError;

/// Why the static grains cannot be read or changed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StaticGrainsError {
    #[error("{}: cannot read it: {}", path.display(), files::without_path(source))]
    Read { path: PathBuf, source: io::Error },
    #[error("{}, {source}", path.display())]
    Yaml { path: PathBuf, source: YamlError },
    #[error("{}: expected lines of the form 'name: value'", path.display())]
    NotAMap { path: PathBuf },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("'{0}' is set under 'grains' in the minion's config, which outranks the grains file")]
    SetInConfig(String),
    #[error(transparent)]
    Unpackable(#[from] MsgpackError),
    /// The source starts with the file's path.
    #[error("cannot write {0}")]
    Write(#[source] io::Error),
}

/// The grains of both files. A file that is broken, or half saved, leaves the grains that it last gave.
pub(super) struct StaticGrains {
    config_file: PathBuf,
    file: Layer,
    config: Layer,
}

#[derive(Default)]
struct Layer {
    grains: Map,
    /// The message that was logged last, so that each is logged once.
    logged: Option<String>,
}

impl Layer {
    fn update(&mut self, read: Result<Map, StaticGrainsError>) {
        match read {
            Ok(grains) => {
                self.grains = grains;
                self.logged = None;
            }
            Err(error) => {
                let message = error.to_string();
                if self.logged.as_ref() != Some(&message) {
                    error!("{message}. Its grains stay as they were");
                    self.logged = Some(message);
                }
            }
        }
    }
}

impl StaticGrains {
    /// A broken file is an error here, where there are no earlier grains to keep.
    pub(super) fn new(config: &Config) -> Result<Self, MinionError> {
        let mut grains = Self {
            config_file: config.main_file().into(),
            file: Layer::default(),
            config: Layer::default(),
        };
        grains.config.grains = in_config(config)?;
        if grains.has_files() {
            grains.file.grains = grains
                .read_file()
                .map_err(|error| MinionError::Failed(error.into()))?;
        }
        Ok(grains)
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
            self.config.update(config.map_err(Into::into));
        }
    }

    fn has_files(&self) -> bool {
        !self.config_file.as_os_str().is_empty()
    }

    fn file(&self) -> PathBuf {
        self.config_file.with_file_name("grains")
    }

    fn read_file(&self) -> Result<Map, StaticGrainsError> {
        let path = self.file();
        let text = match text::read_if_present(&path) {
            Ok(text) => text.unwrap_or_default(),
            Err(source) => return Err(StaticGrainsError::Read { path, source }),
        };
        match yaml::load(&text) {
            Ok(Value::Null) => Ok(Map::default()),
            Ok(Value::Map(grains)) => Ok(grains),
            Ok(_) => Err(StaticGrainsError::NotAMap { path }),
            Err(source) => Err(StaticGrainsError::Yaml { path, source }),
        }
    }

    /// A file that cannot be read is left as it is.
    pub(super) fn change(
        &self,
        changes: Vec<(Value, Option<Value>)>,
    ) -> Result<(), StaticGrainsError> {
        let before = self.read_file()?;
        let mut grains = before.clone();
        for (name, value) in changes {
            if self
                .of_config()
                .get(&name)
                .is_some_and(|fixed| Some(fixed) != value.as_ref())
            {
                let name = name.scalar_text().unwrap_or_default();
                return Err(StaticGrainsError::SetInConfig(name));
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
        let grains = grains.packed()?;
        let fill = |mut file: &File| yaml::write(&mut file, grains.view(), yaml::Style::Block(2));
        files::replace_contents(&path, fill).map_err(StaticGrainsError::Write)
    }
}

fn in_config(config: &Config) -> Result<Map, ConfigError> {
    match config.value("grains") {
        None | Some(Value::Null) => Ok(Map::default()),
        Some(Value::Map(grains)) => Ok(grains.clone()),
        Some(_) => Err(config.error("grains", "expected a map from names to values")),
    }
}
