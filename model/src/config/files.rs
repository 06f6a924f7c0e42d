//! Finding, reading and layering config files.

use std::collections::hash_map::{Entry, HashMap};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Config, ConfigError, Origin, Setting};
use crate::{Value, text, yaml};

const MAX_FILES: usize = 10_000;
const MAX_INCLUDE_DEPTH: usize = 32;

pub(super) fn load(file: &Path, default_include: &str) -> Result<Config, ConfigError> {
    let mut config = read_if_present(file)?;
    config.main_file = file.into();
    let drop_ins = match config.value("default_include") {
        None => vec![default_include.into()],
        Some(_) => patterns(&config, "default_include")?,
    };
    let included = patterns(&config, "include")?;

    let mut includes = Includes::default();
    // Each group replaces whole settings of what came before it.
    let drop_ins = includes.load(&drop_ins, file, false)?;
    config.settings.extend(drop_ins);
    let included = includes.load(&included, file, true)?;
    config.settings.extend(included);
    config.warnings = includes.warnings;
    Ok(config)
}

#[derive(Default)]
struct Includes {
    /// The files whose includes are being loaded, outermost first.
    open: Vec<PathBuf>,
    files_read: usize,
    warnings: Vec<String>,
}

impl Includes {
    /// Loads the files of one `include`. Among themselves they merge, maps and lists included.
    fn load(
        &mut self,
        patterns: &[String],
        parent: &Path,
        warn_if_none: bool,
    ) -> Result<HashMap<String, Setting>, ConfigError> {
        let mut merged = HashMap::new();
        for pattern in patterns {
            let files = expand(pattern, parent)?;
            if files.is_empty() && warn_if_none {
                let parent = parent.display();
                self.warnings
                    .push(format!("{parent}: include '{pattern}' matches no files"));
            }
            for file in files {
                for (name, setting) in self.load_file(&file, warn_if_none)? {
                    match merged.entry(name) {
                        Entry::Vacant(slot) => {
                            slot.insert(setting);
                        }
                        Entry::Occupied(slot) => {
                            let earlier = slot.into_mut();
                            earlier.origin = setting.origin;
                            earlier.value.merge(setting.value, true);
                        }
                    }
                }
            }
        }
        Ok(merged)
    }

    fn load_file(
        &mut self,
        file: &Path,
        warn_if_none: bool,
    ) -> Result<HashMap<String, Setting>, ConfigError> {
        let identity = file.canonicalize().map_err(|error| bad(file, error))?;
        if self.open.contains(&identity) {
            return Err(bad(file, "include: this file ends up including itself"));
        }
        self.files_read += 1;
        if self.files_read > MAX_FILES || self.open.len() == MAX_INCLUDE_DEPTH {
            let limits = format!("{MAX_FILES} files, {MAX_INCLUDE_DEPTH} levels deep");
            return Err(bad(file, format!("include: past the limit of {limits}")));
        }
        let mut config = read(file)?;
        self.open.push(identity);
        let nested = self.load(&patterns(&config, "include")?, file, warn_if_none)?;
        self.open.pop();
        config.settings.extend(nested);
        Ok(config.settings)
    }
}

fn bad(file: &Path, problem: impl Display) -> ConfigError {
    ConfigError::in_file(format!("{}: {problem}", file.display()))
}

/// A link that leads nowhere is not an absent file: the settings behind it would be lost.
pub(super) fn read_if_present(file: &Path) -> Result<Config, ConfigError> {
    match file.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Config::default()),
        _ => read(file),
    }
}

fn read_text(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?
        .take(yaml::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > yaml::MAX_BYTES {
        let limit = yaml::MAX_BYTES >> 20;
        return Err(io::Error::other(format!(
            "it is past the limit of {limit} MiB"
        )));
    }
    Ok(text::decode(&bytes)?.into_owned())
}

fn read(file: &Path) -> Result<Config, ConfigError> {
    let text = read_text(file).map_err(|error| bad(file, format!("cannot read it: {error}")))?;
    let (document, lines) = yaml::load_with_lines(&text)
        .map_err(|error| ConfigError::in_file(format!("{}, {error}", file.display())))?;
    let mut config = Config::default();
    let map = match document {
        Value::Null => return Ok(config),
        Value::Map(map) => map,
        _ => return Err(bad(file, "expected lines of the form 'name: value'")),
    };
    let path: Arc<Path> = file.into();
    for (name, value) in map {
        let path = path.clone();
        let line = lines.get(&name).copied().unwrap_or(1);
        if let Value::Str(name) = name {
            let origin = Origin::File { path, line };
            config.settings.insert(name, Setting { value, origin });
        }
    }
    Ok(config)
}

fn patterns(config: &Config, name: &str) -> Result<Vec<String>, ConfigError> {
    let items = match config.value(name) {
        None | Some(Value::Null | Value::Bool(false)) => return Ok(Vec::new()),
        Some(Value::List(items)) => items.as_slice(),
        Some(single) => std::slice::from_ref(single),
    };
    let texts = items.iter().map(|item| item.as_str().map(String::from));
    let mut texts = texts
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| config.error(name, "expected a path or a list of paths"))?;
    texts.retain(|text| !text.is_empty());
    Ok(texts)
}

/// The files that `pattern` names, sorted. It is relative to the file that holds it.
fn expand(pattern: &str, parent: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let (base, pattern) = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => (home, rest),
        _ => (parent.parent().unwrap_or(parent).into(), pattern),
    };
    if let Some(folder) = base.join(pattern).parent() {
        check_folder(folder)?;
    }
    let base = glob::Pattern::escape(&base.to_string_lossy());
    // Python reads `**` as `*` here.
    let full = Path::new(&base).join(pattern.replace("**", "*"));
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let mut files = glob::glob_with(&full.to_string_lossy(), options)
        .map_err(|error| bad(parent, format!("include '{pattern}': {}", error.msg)))?
        .map(|found| found.map_err(|error| bad(error.path(), error.error())))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// A glob finds nothing in a folder that cannot be entered, just as in an empty one.
fn check_folder(folder: &Path) -> Result<(), ConfigError> {
    match folder.join(".").metadata() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied || folder.is_symlink() => {
            Err(bad(folder, format!("cannot read it: {error}")))
        }
        _ => Ok(()),
    }
}
