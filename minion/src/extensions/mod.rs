//! Programs that are synced from `_grains/` and `_modules/`: arguments in, JSON out, and a time limit.

mod program;
mod sync;

use std::io;
use std::path::{Path, PathBuf};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, Map, Value, files};
use salt_rs_process::Control;
use tracing::error;

pub(crate) use program::ProgramError;
pub(crate) use sync::{Choice, KINDS};

use crate::guards::ProgramGuards;
use crate::settings::Settings;

pub(crate) const GRAINS: &str = "grains";
pub(crate) const MODULES: &str = "modules";
const GRAIN_PROGRAMS_AT_ONCE: usize = 16;

/// The grains of each program, by its name.
pub(crate) type ProgramGrains = std::collections::BTreeMap<String, Map>;

pub(crate) struct Extensions {
    dir: PathBuf,
    guards: ProgramGuards,
    grain_timeout: Duration,
    module_timeout: Duration,
    removes_others: bool,
    syncing: Mutex<()>,
}

impl Extensions {
    pub(crate) fn new(config: &Config, settings: &Settings) -> Result<Self, ConfigError> {
        let seconds = |name, default| {
            Ok(Duration::from_secs_f64(
                config.number(name, 0.1..=604_800.0)?.unwrap_or(default),
            ))
        };
        Ok(Self {
            dir: settings.own_dir("extensions"),
            guards: ProgramGuards(settings.own_dir("grain-guards")),
            grain_timeout: seconds("grain_timeout", 10.0)?,
            module_timeout: seconds("module_timeout", 300.0)?,
            removes_others: config.flag("clean_dynamic_modules")?.unwrap_or(true),
            syncing: Mutex::default(),
        })
    }

    /// The programs of one kind, each with its file's name less the extension. Sorted.
    pub(crate) fn installed(&self, kind: &str) -> io::Result<Vec<(String, PathBuf)>> {
        let entries = files::if_present(fs_err::read_dir(self.dir.join(kind)))?;
        let mut programs = Vec::new();
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str().and_then(stem) {
                programs.push((name.into(), entry.path()));
            }
        }
        programs.sort_unstable();
        Ok(programs)
    }

    /// What each grain program gives, by its name. They run side by side, and one that fails keeps
    /// what it gave `before`, or else the guards that it last set.
    pub(crate) fn grains(&self, core: &Map, mut before: ProgramGrains) -> ProgramGrains {
        let programs = match self.installed(GRAINS) {
            Ok(programs) => programs,
            Err(error) => {
                error!("cannot run the custom grains: {error}");
                let mut kept = self.guards.load_all();
                kept.extend(before);
                return kept;
            }
        };
        let input = &Value::from(core.clone());
        let outcomes = programs
            .chunks(GRAIN_PROGRAMS_AT_ONCE)
            .flat_map(|batch| self.run_grain_programs(batch, input));
        let mut found = ProgramGrains::new();
        for ((name, _), outcome) in programs.iter().zip(outcomes) {
            match (outcome, before.remove(name)) {
                (Ok(grains), _) => {
                    self.guards.save(name, &grains);
                    found.insert(name.clone(), grains);
                }
                (Err(problem), Some(earlier)) => {
                    error!("the custom grain '{name}' stays as it was: {problem}");
                    found.insert(name.clone(), earlier);
                }
                (Err(problem), None) => {
                    error!("left out the custom grain '{name}': {problem}");
                    let guards = self.guards.load(name);
                    if !guards.is_empty() {
                        found.insert(name.clone(), guards);
                    }
                }
            }
        }
        found
    }

    /// Runs each of `programs` on a thread of its own, and gives the outcomes in their order.
    fn run_grain_programs(
        &self,
        programs: &[(String, PathBuf)],
        input: &Value,
    ) -> Vec<Result<Map, ProgramError>> {
        let grains_of = |path: &Path| match program::run(
            path,
            &[],
            input,
            self.grain_timeout,
            &Control::default(),
        )? {
            (Value::Map(grains), 0) => Ok(grains),
            (_, 0) => Err(ProgramError::NotAnObject),
            (_, code) => Err(ProgramError::Exited {
                code,
                stderr: program::Stderr::default(),
            }),
        };
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (_, path) in programs {
                threads
                    .push(std::thread::Builder::new().spawn_scoped(scope, move || grains_of(path)));
            }
            let join = |thread: io::Result<ScopedJoinHandle<'_, _>>| {
                let joined = thread.map_err(ProgramError::NoThread)?.join();
                joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect()
        })
    }

    pub(crate) fn module(&self, name: &str) -> io::Result<Option<PathBuf>> {
        let mut modules = self.installed(MODULES)?.into_iter();
        Ok(modules.find_map(|(own, path)| (own == name).then_some(path)))
    }

    /// Runs a module, and gives its JSON and its exit status.
    pub(crate) fn call(
        &self,
        module: &Path,
        words: &[String],
        input: &Value,
        control: &Control,
    ) -> Result<(Value, i64), ProgramError> {
        program::run(module, words, input, self.module_timeout, control)
    }
}

/// `None` for a hidden or private file.
fn stem(file_name: &str) -> Option<&str> {
    file_name
        .split('.')
        .next()
        .filter(|stem| !stem.is_empty() && !stem.starts_with('_'))
}
