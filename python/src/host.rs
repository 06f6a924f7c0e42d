//! What all the children of one salt-rs process have in common.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, Fields, Map};
use tracing::Level;

use crate::child::{Call, Child, PythonError};
use crate::code::{Code, Module};
use crate::interpreter::{Interpreter, SETTING};

/// Python takes about a second to load Salt, and far longer on a machine that is swapping.
const START_TIMEOUT: Duration = Duration::from_mins(2);

/// Whose config the children load.
pub enum Role {
    /// A master's.
    Master {
        /// What stands in for Salt's own modules.
        modules: Vec<Module>,
        /// Where those ask salt-rs.
        socket: PathBuf,
        /// Whether a child that root starts becomes the master's user, as `salt-run` does.
        switches_user: bool,
    },
    /// A minion's.
    Minion,
}

/// Starts children.
pub struct Host {
    interpreter: Interpreter,
    config: Config,
    role: Role,
    code: Code,
    extension_modules: PathBuf,
    /// `python_timeout`: how long a call that should be quick may take.
    pub timeout: Duration,
    pub(crate) max_bytes: u64,
}

impl Host {
    /// The children take their settings from `config`, and their code from a folder in `folder`.
    /// Nothing is written or started yet.
    pub fn new(
        interpreter: Interpreter,
        config: &Config,
        role: Role,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        // Salt's default is the same whatever `cachedir` is.
        let (code, usual_modules) = match &role {
            Role::Master {
                modules, socket, ..
            } => (
                Code::new(folder, modules, socket),
                "/var/cache/salt/master/extmods",
            ),
            Role::Minion => (
                Code::new(folder, &[], Path::new("")),
                "/var/cache/salt/minion/extmods",
            ),
        };
        let extension_modules = config.under_root_dir("extension_modules", usual_modules)?;
        let mut config = config.clone();
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let conf_file = std::path::absolute(config.main_file()).unwrap_or_default();
        config.set("conf_file", text(&conf_file));
        config.set("root_dir", text(&config.root_dir()?));
        let seconds = config.number("python_timeout", 0.1..=86_400.0)?;
        let mebibytes: Option<u64> = config.number("python_memory_mib", 64..=1 << 20)?;
        Ok(Self {
            timeout: Duration::from_secs_f64(seconds.unwrap_or(60.0)),
            max_bytes: mebibytes.unwrap_or(2048) << 20,
            interpreter,
            config,
            role,
            code,
            extension_modules,
        })
    }

    /// The interpreter that children run in.
    pub fn interpreter(&self) -> &Interpreter {
        &self.interpreter
    }

    /// Where `saltutil.sync_*` puts the site's modules.
    pub fn extension_modules(&self) -> &Path {
        &self.extension_modules
    }

    /// Removes the code of other releases. Only a daemon should, since it has the folder to itself.
    pub fn tidy(&self) -> io::Result<()> {
        self.code.remove_others()
    }

    /// Each of the role's [`Module`]s: where Salt's own programs would find it, and where it is.
    pub fn install_modules(&self) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let Role::Master { modules, .. } = &self.role else {
            return Ok(Vec::new());
        };
        if !modules.is_empty() {
            self.code.install()?;
        }
        let own = self.code.folder.join("modules");
        let places = |name: String| (self.extension_modules.join(&name), own.join(&name));
        Ok(modules.iter().map(Module::name).map(places).collect())
    }

    /// A new child, whose output goes to the log.
    pub fn start(&self) -> Result<Child, PythonError> {
        self.start_with(false).map(|(child, _)| child)
    }

    /// A new child, which prints where this process does.
    pub fn start_in_terminal(&self) -> Result<Child, PythonError> {
        self.start_with(true).map(|(child, _)| child)
    }

    /// Shows that a child can start, and gives the release of its Salt.
    pub fn probe(&self) -> Result<String, ConfigError> {
        let (_, release) =
            (self.start_with(false)).map_err(|error| self.config.error(SETTING, error))?;
        Ok(release)
    }

    fn start_with(&self, is_for_terminal: bool) -> Result<(Child, String), PythonError> {
        let start = || {
            self.code.install().map_err(PythonError::Io)?;
            let mut command = Command::new(self.interpreter.path());
            command
                .arg(self.code.folder.join("main.py"))
                .env("PYTHONUNBUFFERED", "1");
            let mut child =
                Child::spawn(command, is_for_terminal, self.max_bytes).map_err(PythonError::Io)?;
            let call =
                Call::new("host.start", self.greeting(is_for_terminal)).within(START_TIMEOUT);
            let release = child.call(call)?.view().as_str().unwrap_or_default().into();
            Ok((child, release))
        };
        start().map_err(|cause| PythonError::Start {
            interpreter: self.interpreter.path().into(),
            cause: Box::new(cause),
        })
    }

    fn greeting(&self, is_for_terminal: bool) -> Fields {
        let (role, switches_user) = match self.role {
            Role::Master { switches_user, .. } => ("master", switches_user),
            Role::Minion => ("minion", false),
        };
        let names = self.config.names().into_iter();
        let settings = Map::from_iter(names.map(|name| (name, self.config.value(name))));
        // Below Python's INFO, Salt logs rendered pillar.
        let level = if tracing::enabled!(Level::INFO) {
            20
        } else {
            30
        };
        Fields::new()
            .with("role", role)
            .with("settings", settings)
            .with(
                "log",
                Fields::new()
                    .with("level", level)
                    .with("is_for_terminal", is_for_terminal),
            )
            .with("switches_user", switches_user)
    }
}
