//! Telling whether the site's own Python replaces a module, without starting Python.

use std::path::{Path, PathBuf};

use salt_rs_model::{Config, ConfigError};

/// Where Salt looks for execution modules that outrank its own.
pub(super) fn folders(synced: &Path, config: &Config) -> Result<Vec<PathBuf>, ConfigError> {
    let mut folders = vec![synced.join("modules")];
    for folder in config.texts("module_dirs")? {
        folders.extend(["", "modules", "_modules"].map(|inner| Path::new(&folder).join(inner)));
    }
    Ok(folders)
}

/// Whether a file or a package in `folders` may be `module`. A wrong yes only costs time.
pub(super) fn provide(folders: &[PathBuf], module: &str) -> bool {
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok());
    entries.flatten().flatten().any(|entry| {
        let path = entry.path();
        let source = match path.extension() {
            None => path.join("__init__.py"),
            Some(ending) if ending == "py" => path.clone(),
            Some(_) => return false,
        };
        std::fs::read(source).is_ok_and(|text| {
            path.file_stem().is_some_and(|stem| stem == module)
                || takes_name(&String::from_utf8_lossy(&text), module)
        })
    })
}

/// A module takes another name in `__virtualname__`, or by returning it from `__virtual__`.
fn takes_name(source: &str, name: &str) -> bool {
    source.lines().any(|line| {
        let line = line.trim_start();
        (line.starts_with("__virtualname__") || line.starts_with("return"))
            && line.split(['"', '\'']).nth(1) == Some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_known_by_its_file_its_package_or_the_name_that_it_takes() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("disk")).unwrap();
        let files = [
            ("cmd.py", ""),
            ("disk/__init__.py", ""),
            ("ours.py", "__virtualname__ = 'pkg'\n"),
            ("older.py", "def __virtual__():\n    return \"service\"\n"),
            ("grains.txt", ""),
            ("user.py", "__salt__['status.uptime']\n"),
        ];
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let is_provided = |module| provide(&[folder.path().into()], module);
        assert_eq!(
            ["cmd", "disk", "pkg", "service"].map(is_provided),
            [true; 4]
        );
        assert_eq!(["grains", "status"].map(is_provided), [false; 2]);
    }
}
