//! Carrying out a command.

#[cfg(feature = "master-core")]
pub(crate) mod master;
mod minion;
mod process;
mod user_files;

use std::path::PathBuf;

use salt_rs_model::{Config, platform};

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::CommonFlags;
use crate::invocation::MinionCommand;

/// Whose config, log and pid file.
#[derive(Clone, Copy)]
enum Role {
    #[cfg(feature = "master-core")]
    Master,
    Minion,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            #[cfg(feature = "master-core")]
            Self::Master => "master",
            Self::Minion => "minion",
        }
    }
}

/// Runs `minion` or `call`.
pub(crate) fn on_minion(
    mut command: MinionCommand,
    mut common: CommonFlags,
    console: &Console,
) -> Result<Exit, Failure> {
    let config = load_config(Role::Minion, &common, console)?;
    match &mut command {
        MinionCommand::Minion(flags) => {
            user_files::refuse_saltfile("salt-minion", &config)?;
            flags.fill_from(&config)?;
        }
        MinionCommand::Call(flags) => {
            user_files::refuse_saltfile("salt-call", &config)?;
            common.output.fill_from(&config)?;
            flags.fill_from(&config)?;
        }
    }
    minion::execute(command, config, &common, console)
}

fn block_on<T>(
    mut runtime: tokio::runtime::Builder,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let runtime = (runtime.enable_all().build())
        .map_err(|error| Exit::Failed.because(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(work);
    // A thread that is stuck on a frozen disk must not keep the process from ending.
    runtime.shutdown_background();
    outcome
}

fn path_in_environment(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).filter(|path| !path.is_empty());
    path.map(PathBuf::from)
}

/// A path that leads nowhere is an error. Salt would fall back to its defaults, and answer about
/// some other cache.
fn config_file(role: Role, dir: Option<PathBuf>) -> Result<PathBuf, Failure> {
    if let Some(dir) = dir.or_else(|| path_in_environment("SALT_CONFIG_DIR")) {
        return if dir.is_dir() {
            Ok(dir.join(role.name()))
        } else {
            Err(Exit::BadConfig.because(format!(
                "the config directory {} is missing or is not a directory",
                dir.display()
            )))
        };
    }
    let variable = format!("SALT_{}_CONFIG", role.name().to_uppercase());
    let usual = || (platform::root_dir().join(platform::CONFIG_FOLDER)).join(role.name());
    Ok(file_in_environment(&variable)?.unwrap_or_else(usual))
}

fn file_in_environment(variable: &str) -> Result<Option<PathBuf>, Failure> {
    match path_in_environment(variable) {
        Some(file) if !file.is_file() => Err(Exit::BadConfig.because(format!(
            "{variable} names {}, which is missing or is not a file",
            file.display()
        ))),
        file => Ok(file),
    }
}

fn load_config(role: Role, flags: &CommonFlags, console: &Console) -> Result<Config, Failure> {
    let file = config_file(role, flags.config_dir.clone())?;
    let config = match role {
        #[cfg(feature = "master-core")]
        Role::Master => Config::load_master(&file)?,
        Role::Minion => Config::load_minion(&file)?,
    };
    for warning in config.warnings() {
        console.note(warning);
    }
    Ok(config)
}
