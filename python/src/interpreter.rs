//! `python_salt`: the interpreter that has the site's Salt.

use std::path::{Path, PathBuf};

use salt_rs_model::{Config, ConfigError};

pub(crate) const SETTING: &str = "python_salt";
/// The interpreter of Salt's own packages.
pub(crate) const PACKAGED: &str = "/opt/saltstack/salt/bin/python3";
pub(crate) const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

/// What to tell somebody who needs Python Salt, and has none.
pub const HOW_TO_SET_UP: &str =
    "install Salt's own package, or set python_salt to an interpreter that has Salt";

/// The path of an interpreter. It may be missing or broken.
#[derive(Clone, Debug)]
pub struct Interpreter(pub(crate) PathBuf);

impl Interpreter {
    /// The one that `config` names, or else that of Salt's packages if they are installed.
    pub fn from_config(config: &Config) -> Result<Option<Self>, ConfigError> {
        let path = match config.flag(SETTING) {
            Ok(Some(false)) => return Ok(None),
            Ok(Some(true)) => PathBuf::from(PACKAGED),
            Ok(None) if cfg!(unix) && Path::new(PACKAGED).exists() => PACKAGED.into(),
            Ok(None) => return Ok(None),
            Err(_) => config.text(SETTING)?.unwrap_or_default().into(),
        };
        if cfg!(windows) {
            return Err(config.error(SETTING, "salt-rs runs no Python on Windows"));
        }
        if !path.is_absolute() {
            return Err(config.error(
                SETTING,
                "expected the full path of an interpreter, or False",
            ));
        }
        Ok(Some(Self(path)))
    }

    /// Whether `config` has one.
    pub fn is_in(config: &Config) -> bool {
        matches!(Self::from_config(config), Ok(Some(_)))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The release of its Salt, such as `3006.9`, if that shows without starting it.
    pub fn release(&self) -> Option<String> {
        let folders = self.package_folders().into_iter();
        let packages = folders.filter_map(|folder| folder.read_dir().ok());
        packages.flatten().flatten().find_map(|package| {
            let name = package.file_name().into_string().ok()?;
            let release = name.strip_prefix("salt-")?.strip_suffix(".dist-info")?;
            Some(release.into())
        })
    }

    /// The folders of packages of an interpreter that is in the `bin` of its installation.
    pub(crate) fn package_folders(&self) -> Vec<PathBuf> {
        let installation = self
            .0
            .ancestors()
            .nth(2)
            .filter(|folder| folder.is_absolute());
        let versions = installation.and_then(|folder| folder.join("lib").read_dir().ok());
        let versions = versions.into_iter().flatten().flatten();
        versions
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("python"))
            .flat_map(|entry| PACKAGE_FOLDERS.map(|name| entry.path().join(name)))
            .collect()
    }
}
