//! The Python that is built into the binary, and putting it on the disk.

use std::io;
use std::path::{Path, PathBuf};

use salt_rs_model::{HashType, files};

macro_rules! embedded {
    ($($name:literal)*) => {&[$(($name, include_str!(concat!("../host/", $name))),)*]};
}

const PACKAGE: &[(&str, &str)] = embedded!(
    "main.py" "salt_rs/__init__.py" "salt_rs/auth.py" "salt_rs/bridge.py" "salt_rs/drivers.py"
    "salt_rs/engines.py"
    "salt_rs/frames.py" "salt_rs/grains.py" "salt_rs/host.py" "salt_rs/job.py" "salt_rs/logs.py"
    "salt_rs/minion.py" "salt_rs/pillar.py" "salt_rs/reactor.py" "salt_rs/returners.py"
    "salt_rs/runners.py" "salt_rs/schedule.py" "salt_rs/survey.py" "salt_rs/templates.py"
    "salt_rs/timers.py"
);
const PREFIX: &str = "code-";
const SOCKET_FILE: &str = "socket";

/// A module for Salt's loader, which takes the place of Salt's own and asks a salt-rs master.
#[derive(Clone, Debug, PartialEq)]
pub enum Module {
    /// The cache driver of this name.
    Cache(String),
    /// The file server's backend `gitfs`.
    Gitfs,
    /// The external pillar `git`.
    GitPillar,
    /// The runner `git_pillar`.
    GitPillarRunner,
    /// The returner `local_cache`.
    JobCache,
}

impl Module {
    /// Where the loader looks for it, in a folder of modules.
    pub fn name(&self) -> String {
        match self {
            Self::Cache(driver) => format!("cache/{driver}.py"),
            Self::Gitfs => "fileserver/gitfs.py".into(),
            Self::GitPillar => "pillar/git.py".into(),
            Self::GitPillarRunner => "runners/git_pillar.py".into(),
            Self::JobCache => "returners/local_cache.py".into(),
        }
    }

    fn source(&self) -> &'static str {
        match self {
            Self::Cache(_) => include_str!("../host/modules/cache/driver.py"),
            Self::Gitfs => include_str!("../host/modules/fileserver/gitfs.py"),
            Self::GitPillar => include_str!("../host/modules/pillar/git.py"),
            Self::GitPillarRunner => include_str!("../host/modules/runners/git_pillar.py"),
            Self::JobCache => include_str!("../host/modules/returners/local_cache.py"),
        }
    }
}

/// The files for one host. Their folder is named by their digest, so that processes of two releases
/// can share its parent.
pub(crate) struct Code {
    pub(crate) folder: PathBuf,
    files: Vec<(String, &'static str)>,
    socket: String,
}

impl Code {
    /// The `modules` reach their master at `socket`.
    pub(crate) fn new(parent: &Path, modules: &[Module], socket: &Path) -> Self {
        let mut files = Vec::from_iter(
            PACKAGE
                .iter()
                .map(|(name, text)| (String::from(*name), *text)),
        );
        files.extend(
            modules
                .iter()
                .map(|module| (format!("modules/{}", module.name()), module.source())),
        );
        let socket = socket.to_string_lossy().into_owned();
        let mut all = socket.clone();
        all.extend(files.iter().flat_map(|(name, text)| [name.as_str(), *text]));
        let folder = parent.join(format!("{PREFIX}{:.16}", HashType::SHA256.hex(all)));
        Self {
            folder,
            files,
            socket,
        }
    }

    /// Writes the files that are missing or damaged.
    pub(crate) fn install(&self) -> io::Result<()> {
        let all = self.files.iter().map(|(name, text)| (name.as_str(), *text));
        for (name, text) in all.chain([(SOCKET_FILE, self.socket.as_str())]) {
            let path = self.folder.join(name);
            if !std::fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
                files::replace(&path, text.as_bytes(), 0o644)?;
            }
        }
        Ok(())
    }

    /// Removes what other releases and other settings have installed.
    pub(crate) fn remove_others(&self) -> io::Result<()> {
        let parent = self.folder.parent().unwrap_or(&self.folder);
        for entry in files::if_present(fs_err::read_dir(parent))?
            .into_iter()
            .flatten()
        {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.path() != self.folder
            {
                fs_err::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }
}
