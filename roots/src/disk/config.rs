//! Reading `file_roots` and `pillar_roots`.

use std::io;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use salt_rs_model::{Config, ConfigError, Value, platform};

use super::{error_at, resolve};

/// The folders of each environment in `setting`. Unset, it is `base` in `/srv/DEFAULT_FOLDER`.
pub(super) fn environments(
    config: &Config,
    setting: &str,
    default_folder: &str,
) -> Result<IndexMap<String, Vec<PathBuf>>, ConfigError> {
    let bad = || {
        config.error(
            setting,
            "expected a map from environments to lists of folders",
        )
    };
    let map = match config.value(setting) {
        Some(Value::Map(map)) => map,
        None | Some(Value::Null) => {
            let defaults =
                ["srv", "srv/spm"].map(|base| platform::root_dir().join(base).join(default_folder));
            return Ok([("base".into(), defaults.into())].into());
        }
        Some(_) => return Err(bad()),
    };
    let mut environments = IndexMap::new();
    for (name, folders) in map.iter() {
        let folders: Option<Vec<_>> = folders.members().iter().map(Value::as_str).collect();
        let mut expanded = Vec::new();
        for folder in folders.ok_or_else(bad)? {
            expanded.extend(expand(folder).map_err(|error| config.error(setting, error))?);
        }
        environments.insert(name.scalar_text().ok_or_else(bad)?, expanded);
    }
    Ok(environments)
}

/// As in Salt, a folder with a wildcard stands for those that match when the config is loaded.
fn expand(folder: &str) -> io::Result<Vec<PathBuf>> {
    let has_wildcard = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']);
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = match glob::glob_with(folder, options) {
        Ok(matches) if has_wildcard(folder.as_ref()) => matches,
        _ => return Ok(vec![folder.into()]),
    };
    // The glob crate takes a folder that it cannot reach for one that is not there.
    if let Some(start) = Path::new(folder)
        .ancestors()
        .find(|part| !has_wildcard(part))
    {
        resolve(start)?;
    }
    let with_path = |error: glob::GlobError| error_at(error.path(), &error.error().to_string());
    matches.map(|found| found.map_err(with_path)).collect()
}
