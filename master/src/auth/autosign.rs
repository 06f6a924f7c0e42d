//! The rules that accept or reject a new key with no operator. Their files are read for each new key.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, MinionId, Packed, files};
use salt_rs_targeting::NamePattern;
use tracing::warn;

pub(super) struct Autosign {
    accepts_all: bool,
    accept_file: Option<PatternFile>,
    reject_file: Option<PatternFile>,
    grains_dir: Option<PathBuf>,
    tickets_dir: PathBuf,
    ticket_lifetime: Option<Duration>,
    /// The permission bits that make a file untrustworthy.
    unsafe_bits: u32,
}

struct PatternFile {
    path: PathBuf,
    compiled: Mutex<(String, Arc<[NamePattern]>)>,
}

impl Autosign {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let path = |name| match config.text(name)? {
            Some(text) if !text.is_empty() => config.under_root_dir(name, "").map(Some),
            _ => Ok(None),
        };
        let file = |name| {
            Ok(path(name)?.map(|path| PatternFile {
                path,
                compiled: Mutex::default(),
            }))
        };
        let minutes = config
            .number("autosign_timeout", 0..=u32::MAX)?
            .unwrap_or(120);
        let trusts_group = config.flag("permissive_pki_access")?.unwrap_or(false);
        Ok(Self {
            accepts_all: config.flag("auto_accept")?.unwrap_or(false),
            accept_file: file("autosign_file")?,
            reject_file: file("autoreject_file")?,
            grains_dir: path("autosign_grains_dir")?,
            tickets_dir: config.pki_dir()?.join("minions_autosign"),
            ticket_lifetime: (minutes > 0).then(|| Duration::from_mins(minutes.into())),
            unsafe_bits: if trusts_group { 0o002 } else { 0o022 },
        })
    }

    pub(super) fn rejects(&self, id: &MinionId) -> io::Result<bool> {
        self.lists(&self.reject_file, id)
    }

    pub(super) fn accepts(&self, id: &MinionId, grains: Option<&Packed>) -> io::Result<bool> {
        Ok(self.accepts_all
            || self.lists(&self.accept_file, id)?
            || self.take_ticket(id)?
            || self.knows(grains)?)
    }

    fn lists(&self, file: &Option<PatternFile>, id: &MinionId) -> io::Result<bool> {
        let Some(PatternFile { path, compiled }) = file else {
            return Ok(false);
        };
        let (text, mut compiled) = (self.read(path)?, compiled.lock());
        if compiled.0 != text {
            let patterns = entries(&text).map(NamePattern::glob_or_regex).collect();
            *compiled = (text, patterns);
        }
        Ok(compiled
            .1
            .iter()
            .any(|pattern| pattern.matches(id.as_str())))
    }

    /// A file named after the id lets it in once.
    fn take_ticket(&self, id: &MinionId) -> io::Result<bool> {
        let path = self.tickets_dir.join(id.as_str());
        let take = || {
            let age = path.metadata()?.modified()?.elapsed().unwrap_or_default();
            fs::remove_file(&path).map(|()| self.ticket_lifetime.is_none_or(|most| age < most))
        };
        Ok(files::if_present(take())
            .map_err(files::naming(&path))?
            .unwrap_or(false))
    }

    /// The names come from our folder and never from the minion, so it cannot choose a path.
    fn knows(&self, grains: Option<&Packed>) -> io::Result<bool> {
        let Some((dir, grains)) = self.grains_dir.as_ref().zip(grains) else {
            return Ok(false);
        };
        for file in files::if_present(dir.read_dir())
            .map_err(files::naming(dir))?
            .into_iter()
            .flatten()
        {
            let file = file?;
            if let Some(value) = file
                .file_name()
                .to_str()
                .and_then(|name| grains.view().text(name))
                && entries(&self.read(&file.path())?).any(|known| known == value)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A file that is missing is empty. One that others can write is an error, so that nothing is
    /// accepted past a list of rejections that is being ignored.
    fn read(&self, path: &Path) -> io::Result<String> {
        let read = || match path.metadata()?.permissions().mode() & self.unsafe_bits {
            0 => fs::read_to_string(path),
            _ => Err(io::Error::other(
                "other users can write it; run chmod go-w on it",
            )),
        };
        let text = files::if_present(read()).map_err(files::naming(path))?;
        Ok(text.unwrap_or_else(|| {
            warn!("{} does not exist, so it lists no minion", path.display());
            String::new()
        }))
    }
}

fn entries(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}
