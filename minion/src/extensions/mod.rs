//! Programs that are synced from `_grains/` and `_modules/`: arguments in, JSON out, and a time limit.

mod sync;

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, Map, Value};
use tracing::error;

pub(crate) use sync::{Choice, KINDS};

use crate::settings::Settings;
use salt_rs_process::{self as process, Control, MAX_OUTPUT_BYTES, Options};

pub(crate) const GRAINS: &str = "grains";
pub(crate) const MODULES: &str = "modules";
/// How much of a program's stderr a message quotes.
const QUOTED_CHARS: usize = 2000;

pub(crate) struct Extensions {
    dir: PathBuf,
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
            grain_timeout: seconds("grain_timeout", 10.0)?,
            module_timeout: seconds("module_timeout", 300.0)?,
            removes_others: config.flag("clean_dynamic_modules")?.unwrap_or(true),
            syncing: Mutex::default(),
        })
    }

    /// The programs of one kind, each with its file's name less the extension. Sorted.
    pub(crate) fn installed(&self, kind: &str) -> Vec<(String, PathBuf)> {
        let files = self
            .dir
            .join(kind)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut programs = Vec::from_iter(
            files.filter_map(|file| Some((stem(file.file_name().to_str()?)?.into(), file.path()))),
        );
        programs.sort_unstable();
        programs
    }

    /// What each grain program gives. They run side by side, and a broken one is left out.
    pub(crate) fn grains(&self, core: &Map) -> Vec<Map> {
        let (programs, input) = (self.installed(GRAINS), &Value::from(core.clone()));
        let grains_of = |(name, path): &(String, PathBuf)| {
            let grains = match run(path, &[], input, self.grain_timeout, &Control::default()) {
                Ok((Value::Map(grains), 0)) => Ok(grains),
                Ok((_, 0)) => Err("its JSON is not an object".into()),
                Ok((_, code)) => Err(format!("it exited with {code}")),
                Err(problem) => Err(problem),
            };
            grains
                .inspect_err(|problem| error!("left out the custom grain '{name}': {problem}"))
                .ok()
        };
        let batches = programs.chunks(16).flat_map(|batch| {
            std::thread::scope(|scope| {
                let start = |program| {
                    std::thread::Builder::new().spawn_scoped(scope, move || grains_of(program))
                };
                let threads = Vec::from_iter(batch.iter().map(start));
                Vec::from_iter(
                    threads
                        .into_iter()
                        .filter_map(|thread| thread.ok()?.join().ok()?),
                )
            })
        });
        batches.collect()
    }

    pub(crate) fn module(&self, name: &str) -> Option<PathBuf> {
        self.installed(MODULES)
            .into_iter()
            .find_map(|(own, path)| (own == name).then_some(path))
    }

    /// The module's JSON, and its exit status.
    pub(crate) fn call(
        &self,
        module: &Path,
        words: &[String],
        input: &Value,
        control: &Control,
    ) -> Result<(Value, i64), String> {
        run(module, words, input, self.module_timeout, control)
    }
}

/// `None` for a hidden or private file.
fn stem(file_name: &str) -> Option<&str> {
    file_name
        .split('.')
        .next()
        .filter(|stem| !stem.is_empty() && !stem.starts_with('_'))
}

fn run(
    program: &Path,
    words: &[String],
    input: &Value,
    timeout: Duration,
    control: &Control,
) -> Result<(Value, i64), String> {
    let mut command = process::of_extension(program);
    command.args(words);
    let options = Options {
        stdin: Some(
            serde_json::to_vec(input)
                .map_err(|error| format!("its input has no JSON form: {error}"))?,
        ),
        timeout: Some(timeout),
        merges_stderr: false,
    };
    let finished = process::run(command, options, control).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => "cannot start it: is its interpreter installed?".into(),
        _ => format!("cannot start it: {error}"),
    })?;
    let code = finished
        .code
        .ok_or_else(|| format!("it was killed after {timeout:?}"))?;
    if finished.stdout.is_cut {
        return Err(format!(
            "it printed more than the limit of {} MiB",
            MAX_OUTPUT_BYTES >> 20
        ));
    }
    let said = String::from_iter(finished.stderr.text.trim().chars().take(QUOTED_CHARS));
    let said = if said.is_empty() {
        said
    } else {
        format!(": {said}")
    };
    match serde_json::from_str(finished.stdout.text.trim_start_matches('\u{feff}')) {
        Ok(value) => Ok((value, code)),
        Err(_) if code != 0 => Err(format!("it exited with {code}{said}")),
        Err(error) => Err(format!("it did not print JSON ({error}){said}")),
    }
}
