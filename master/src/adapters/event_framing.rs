//! Whether a listener on the event bus expects a length before each event.
//!
//! Late releases of 3006 do, and no others. A listener says nothing, so the answer is read from the
//! Salt that its process runs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];
/// The interpreter of Salt's own packages.
const PACKAGED_PYTHON: &str = "/opt/saltstack/salt/bin/python3";
const MAX_SOURCE_BYTES: u64 = 1 << 20;

/// Without a process that can be looked into, this goes by Salt's own package. It blocks.
pub(super) fn expects_length(pid: Option<i32>) -> bool {
    let process = pid.map(|pid| PathBuf::from(format!("/proc/{pid}")));
    let loaded = process.iter().flat_map(|process| loaded_from(process));
    let beside_program = process.iter().flat_map(|process| {
        let words = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        package_folders_of(words.split(['\0', ' ']).next().unwrap_or_default().as_ref())
    });
    let packaged = package_folders_of(PACKAGED_PYTHON.as_ref());
    let mut folders = loaded.chain(beside_program).chain(packaged);
    folders
        .find_map(|folder| reads_length(&folder.join("salt")))
        .unwrap_or(false)
}

/// The folders of packages that a process has loaded compiled modules from. Only its own user and
/// root can see that.
fn loaded_from(process: &Path) -> Vec<PathBuf> {
    let maps = fs::read_to_string(process.join("maps")).unwrap_or_default();
    let folder_in = |line: &str| {
        let mut folders = Path::new(&line[line.find('/')?..]).ancestors();
        let is_of_packages =
            |folder: &&Path| PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name));
        folders.find(is_of_packages).map(PathBuf::from)
    };
    let mut folders = Vec::from_iter(maps.lines().filter_map(folder_in));
    folders.dedup();
    folders
}

/// The folders of packages of the interpreter `python`, which is in the `bin` of its installation.
fn package_folders_of(python: &Path) -> Vec<PathBuf> {
    let installation = python
        .ancestors()
        .nth(2)
        .filter(|folder| folder.is_absolute());
    let versions = installation.and_then(|folder| folder.join("lib").read_dir().ok());
    let versions = versions.into_iter().flatten().flatten();
    versions
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python"))
        .flat_map(|entry| PACKAGE_FOLDERS.map(|name| entry.path().join(name)))
        .collect()
}

/// `None` if there is no Salt in the folder `salt`.
fn reads_length(salt: &Path) -> Option<bool> {
    let source = |name: &str| {
        // A user can put anything there, and opening a pipe would never end.
        let path = Some(salt.join(name)).filter(|path| path.is_file())?;
        io::read_to_string(File::open(path).ok()?.take(MAX_SOURCE_BYTES)).ok()
    };
    let uses_old_subscriber = source("utils/event.py")?.contains("ipc.IPCMessageSubscriber");
    Some(uses_old_subscriber && source("transport/ipc.py")?.contains("read_bytes(4)"))
}
