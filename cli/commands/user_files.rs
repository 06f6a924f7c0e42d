//! The files in which a user, and not the site, gives Salt's programs their settings.

use std::path::PathBuf;

use salt_rs_model::{Config, Unsupported, Value};

use super::file_in_environment;
use crate::exit::{Exit, Failure};

/// The settings that outrank the master's config for this user's commands.
#[cfg(feature = "master-core")]
pub(super) fn saltrc() -> Result<Config, Failure> {
    let usual = || {
        let home = std::env::home_dir()?;
        let configs = super::path_in_environment("XDG_CONFIG_HOME");
        let folder = configs.unwrap_or_else(|| home.join(".config")).join("salt");
        let file = if folder.is_dir() {
            folder.join("saltrc")
        } else {
            home.join(".saltrc")
        };
        // Under `sudo -u`, HOME can be a folder that this user cannot enter.
        file.symlink_metadata().is_ok().then_some(file)
    };
    let file = file_in_environment("SALT_CLIENT_CONFIG")?.or_else(usual);
    Ok((file.map(|file| Config::load_file(&file)).transpose()?).unwrap_or_default())
}

/// A `Saltfile` gives flags to each program by its name. One may be a guard or name another master,
/// so a program that has any there does not carry on without them.
pub(super) fn refuse_saltfile(program: &str, config: &Config) -> Result<(), Failure> {
    if Unsupported::new(config)?.is_ignored("saltfile") {
        return Ok(());
    }
    let usual = || {
        let in_home = std::env::home_dir().map(|home| home.join(".salt").join("Saltfile"));
        let mut places = [PathBuf::from("Saltfile")].into_iter().chain(in_home);
        places.find(|file| file.is_file())
    };
    let Some(file) = file_in_environment("SALT_SALTFILE")?.or_else(usual) else {
        return Ok(());
    };
    let saltfile = Config::load_file(&file)?;
    if !saltfile.value(program).is_some_and(Value::is_truthy) {
        return Ok(());
    }
    Err(Exit::BadConfig.because(saltfile.error(
        program,
        "salt-rs does not support a Saltfile. Move these settings to the config, \
         or add 'ignore_unsupported: [saltfile]' there",
    )))
}
