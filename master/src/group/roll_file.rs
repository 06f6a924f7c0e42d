//! A master's own copy of the roll. With it, a master that starts on an emptied store knows whom it is not
//! hearing. Version 1 is JSON: `[1, {name: {standing, since}}]`. Every method blocks.

use std::io;
use std::path::PathBuf;

use salt_rs_fleet::group::Group;
use salt_rs_model::{Config, ConfigError, files};

use super::Roll;

const VERSION: u32 = 1;

#[derive(Clone)]
pub(crate) struct RollFile(PathBuf);

impl RollFile {
    pub(crate) fn of(config: &Config, group: &Group) -> Result<Self, ConfigError> {
        let name = format!(".salt-rs-group-{}.masters", group.name());
        Ok(Self(config.pki_dir()?.join(name)))
    }

    pub(super) fn read(&self) -> io::Result<Roll> {
        let Some(text) = files::if_present(std::fs::read(&self.0)).map_err(|it| self.at(it))?
        else {
            return Ok(Roll::default());
        };
        match serde_json::from_slice(&text) {
            Ok((VERSION, roll)) => Ok(roll),
            _ => Err(self.at(io::Error::other("it is damaged, or of a later release"))),
        }
    }

    pub(super) fn write(&self, roll: &Roll) -> io::Result<()> {
        files::replace_durably(&self.0, &serde_json::to_vec(&(VERSION, roll))?, 0o600)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        let removal = files::if_present(std::fs::remove_file(&self.0));
        removal.map(drop).map_err(|error| self.at(error))
    }

    fn at(&self, error: io::Error) -> io::Error {
        files::error_at(&self.0, error)
    }
}
