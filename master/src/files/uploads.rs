//! `file_recv`: the files that minions push, each kept under its own minion's folder.

use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::PathBuf;

use salt_rs_model::{Config, ConfigError, MAX_DEPTH, MinionId, files};
use salt_rs_roots::pushed_files_folder;

#[derive(Clone)]
pub(crate) struct Uploads {
    cachedir: PathBuf,
    is_allowed: bool,
    max_bytes: u64,
}

/// One chunk of a file.
pub(crate) struct Upload<'a> {
    /// The parts of the file's name.
    pub(crate) path: Vec<&'a str>,
    /// The length of the whole file, by the minion's word.
    pub(crate) size: u64,
    pub(crate) offset: u64,
    pub(crate) data: &'a [u8],
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum UploadError {
    #[error("file_recv is off")]
    NotAllowed,
    #[error("the file is past the limit of {0} bytes (file_recv_max_size)")]
    TooLarge(u64),
    #[error("its path must be 1 to {MAX_DEPTH} plain names, with no '..'")]
    BadPath,
    #[error("{0} is a link")]
    ThroughLink(PathBuf),
    #[error("the chunk does not follow what has come")]
    Gap,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Uploads {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let mebibytes = config.number("file_recv_max_size", 0.0..=1e9)?;
        Ok(Self {
            cachedir: config.cachedir()?,
            is_allowed: config.flag("file_recv")?.unwrap_or(false),
            max_bytes: (mebibytes.unwrap_or(100.0) * f64::from(1 << 20)) as u64,
        })
    }

    /// Writes the chunk at its offset, so that one which comes twice does no harm. The first replaces
    /// any earlier file. This blocks.
    pub(crate) fn receive(&self, id: &MinionId, upload: &Upload<'_>) -> Result<(), UploadError> {
        if !self.is_allowed {
            return Err(UploadError::NotAllowed);
        }
        let end = upload.offset.saturating_add(upload.data.len() as u64);
        if end.max(upload.size) > self.max_bytes {
            return Err(UploadError::TooLarge(self.max_bytes));
        }
        let path = self.place(id, &upload.path)?;
        if upload.offset == 0 {
            return Ok(files::replace(&path, upload.data, 0o600)?);
        }
        let mut file = fs_err::OpenOptions::new().write(true).open(path)?;
        if upload.offset > file.metadata()?.len() {
            return Err(UploadError::Gap);
        }
        file.seek(SeekFrom::Start(upload.offset))?;
        Ok(file.write_all(upload.data)?)
    }

    fn place(&self, id: &MinionId, parts: &[&str]) -> Result<PathBuf, UploadError> {
        let is_plain =
            |part: &&str| !matches!(*part, "" | "." | "..") && !part.contains(['/', '\0']);
        if !(1..=MAX_DEPTH).contains(&parts.len()) || !parts.iter().all(is_plain) {
            return Err(UploadError::BadPath);
        }
        let mut path = pushed_files_folder(&self.cachedir, id);
        for part in parts {
            path.push(part);
            match fs_err::symlink_metadata(&path) {
                Ok(found) if found.is_symlink() => return Err(UploadError::ThroughLink(path)),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(path)
    }
}
