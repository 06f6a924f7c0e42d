//! Making the installed programs those of the file server.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use salt_rs_model::{files, text};
use salt_rs_process as process;
use tracing::warn;

use super::{Extensions, GRAINS, MODULES, stem};
use crate::source::Source;

/// Salt's kinds of module. Each has a folder of its name after `_`, except that `proxymodules` has `_proxy`.
pub(crate) const KINDS: [&str; 21] = [
    "beacons",
    "clouds",
    "engines",
    "executors",
    GRAINS,
    "log_handlers",
    "matchers",
    MODULES,
    "output",
    "pillar",
    "proxymodules",
    "renderers",
    "resources",
    "returners",
    "sdb",
    "serializers",
    "states",
    "thorium",
    "tops",
    "utils",
    "wrapper",
];

const PYTHON_FILES: [&str; 5] = [".py", ".pyc", ".pyx", ".so", ".zip"];
const NOTES: [&str; 4] = [".md", ".rst", ".txt", "README"];

/// What to sync.
pub(crate) struct Choice<'a> {
    pub(crate) kinds: &'a [&'static str],
    /// The environments to sync from. A later environment outranks an earlier one.
    pub(crate) environments: Vec<String>,
    /// Whether Python Salt sees to the modules that are written in Python.
    pub(crate) has_python: bool,
    /// Says whether to sync a program, given its kind and its name.
    pub(crate) is_wanted: &'a dyn Fn(&str, &str) -> bool,
}

impl Extensions {
    /// Syncs the chosen programs, and gives the new or changed ones of each kind. If a listing
    /// fails, nothing is touched.
    pub(crate) fn sync(
        &self,
        source: &Source<'_>,
        choice: &Choice<'_>,
    ) -> io::Result<Vec<(&'static str, Vec<String>)>> {
        let _lock = self.syncing.lock();
        let mut offered = BTreeMap::new();
        for environment in &choice.environments {
            offered.extend(
                source
                    .list(environment, "_")?
                    .into_iter()
                    .map(|path| (path, environment.as_str())),
            );
        }
        let mut changes = Vec::new();
        let mut python = Vec::new();
        for kind in choice.kinds {
            let folder = format!(
                "_{}/",
                kind.strip_suffix("modules")
                    .filter(|stem| !stem.is_empty())
                    .unwrap_or(kind)
            );
            let mut wanted = Vec::new();
            for (path, environment) in &offered {
                let Some(file) = path.strip_prefix(&folder) else {
                    continue;
                };
                if PYTHON_FILES
                    .iter()
                    .any(|extension| file.ends_with(extension))
                {
                    python.push(path.as_str());
                // Only a plain name is ever joined to a path here, whatever the master lists.
                } else if !file.contains(['/', '\\', ':', '\0'])
                    && !NOTES.iter().any(|ending| file.ends_with(ending))
                    && stem(file).is_some_and(|name| (choice.is_wanted)(kind, name))
                {
                    wanted.push((*environment, path.as_str(), file));
                }
            }
            let mut changed = Vec::new();
            if matches!(*kind, GRAINS | MODULES) {
                changed = self.sync_kind(source, kind, &wanted)?;
            }
            changes.push((*kind, changed));
        }
        if !python.is_empty() && !choice.has_python {
            warn!(
                "skipped Python modules, which need Python Salt (python_salt): {}",
                python.join(", ")
            );
        }
        Ok(changes)
    }

    /// Syncs the programs of one kind, and gives those that changed. `wanted` has each file's
    /// environment, its path there, and its own name.
    fn sync_kind(
        &self,
        source: &Source<'_>,
        kind: &str,
        wanted: &[(&str, &str, &str)],
    ) -> io::Result<Vec<String>> {
        let dir = self.dir.join(kind);
        let mut changed = Vec::new();
        let mut kept = Vec::new();
        for (environment, path, file) in wanted {
            let target = dir.join(file);
            let has_same_name = |other: &PathBuf| {
                other.file_name().and_then(|other| stem(other.to_str()?)) == stem(file)
            };
            if kept.iter().any(has_same_name) {
                warn!("skipped salt://{path}: another program has the same name");
                continue;
            }
            let Some(is_changed) = install(source, environment, path, &target)? else {
                continue;
            };
            if is_changed && let Some(name) = stem(file) {
                changed.push(format!("{kind}.{name}"));
            }
            kept.push(target);
        }
        for (_, path) in self
            .installed(kind)?
            .into_iter()
            .filter(|(_, path)| self.removes_others && !kept.contains(path))
        {
            fs_err::remove_file(path)?;
        }
        Ok(changed)
    }
}

/// Copies one program to `target`, and says whether that changed. `None` if the file cannot run
/// here.
fn install(
    source: &Source<'_>,
    environment: &str,
    path: &str,
    target: &Path,
) -> io::Result<Option<bool>> {
    let checksum = source.checksum(environment, path)?;
    let checksum = checksum.ok_or_else(|| {
        io::Error::other(format!("salt://{path} is listed, and cannot be fetched"))
    })?;
    if File::open(target).is_ok_and(|file| checksum.is_of(&file)) {
        return Ok(Some(false));
    }
    let dir = target.parent().unwrap_or(target);
    files::create_dirs(dir)?;
    let mut staged = tempfile::tempfile_in(dir).map_err(|error| files::error_at(dir, error))?;
    let mut contents = Vec::new();
    source
        .download(environment, path, &checksum, &staged)
        .and_then(|()| staged.read_to_end(&mut contents))
        .map_err(|error| files::error_at(target, error))?;
    let contents = as_runnable(path, contents);
    if !process::is_script_or_program(path, &contents) {
        let needs = if cfg!(windows) {
            "end in .exe, .bat, .cmd or .ps1"
        } else {
            "be a binary, or start with #!"
        };
        match text::decode(&contents) {
            Ok(_) => warn!("skipped salt://{path}: to run here it must {needs}"),
            Err(error) => warn!("skipped salt://{path}: to run here it must {needs}, and {error}"),
        }
        return Ok(None);
    }
    let is_changed = fs::read(target).ok().as_ref() != Some(&contents);
    if is_changed {
        files::replace_durably(target, &contents, 0o700)?;
    }
    Ok(Some(is_changed))
}

/// Neither a kernel nor `cmd.exe` reads a byte order mark, and a kernel finds no interpreter before a
/// carriage return. What is no such script stays as it is.
fn as_runnable(name: &str, contents: Vec<u8>) -> Vec<u8> {
    let Ok(script) = text::decode(&contents) else {
        return contents;
    };
    let name = name.to_ascii_lowercase();
    let first_line = script.split('\n').next().unwrap_or_default();
    if first_line.starts_with("#!") && first_line.ends_with('\r') {
        script.replace("\r\n", "\n").into()
    } else if first_line.starts_with("#!") || name.ends_with(".bat") || name.ends_with(".cmd") {
        script.into_owned().into()
    } else {
        contents
    }
}
