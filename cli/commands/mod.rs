//! Carrying out a command.

#[cfg(feature = "master")]
pub(crate) mod master;
pub(crate) mod minion;
mod process;

use std::path::PathBuf;

use salt_rs_model::{Config, platform};

use crate::console::Console;
use crate::exit::{Exit, Failure};
use crate::flags::CommonFlags;

/// Whose config, log and pid file.
#[derive(Clone, Copy)]
enum Role {
    #[cfg(feature = "master")]
    Master,
    Minion,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            #[cfg(feature = "master")]
            Self::Master => "master",
            Self::Minion => "minion",
        }
    }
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

fn config_file(role: Role, dir: Option<PathBuf>) -> Result<PathBuf, Failure> {
    let from_env = |name: &str| {
        std::env::var_os(name)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    let dir = dir.or_else(|| from_env("SALT_CONFIG_DIR"));
    Ok(
        match (
            dir,
            from_env(&format!("SALT_{}_CONFIG", role.name().to_uppercase())),
        ) {
            // Salt would fall back to its defaults, and answer about some other cache.
            (Some(dir), _) if !dir.is_dir() => {
                let problem = format!(
                    "the config directory {} is missing or is not a directory",
                    dir.display()
                );
                return Err(Exit::BadConfig.because(problem));
            }
            (Some(dir), _) => dir.join(role.name()),
            (None, Some(file)) if file.is_file() => file,
            (None, _) => platform::root_dir()
                .join(platform::CONFIG_FOLDER)
                .join(role.name()),
        },
    )
}

fn load_config(role: Role, flags: &CommonFlags, console: &Console) -> Result<Config, Failure> {
    let file = config_file(role, flags.config_dir.clone())?;
    let config = match role {
        #[cfg(feature = "master")]
        Role::Master => Config::load_master(&file)?,
        Role::Minion => Config::load_minion(&file)?,
    };
    config
        .warnings()
        .iter()
        .for_each(|warning| console.note(warning));
    Ok(config)
}
