//! The text of one pillar file, and places in it for messages.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use salt_rs_model::text;

use crate::session::Session;

/// The limit for a file, and for what a template makes of it.
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 20;

/// Why a file has no text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("{file}: larger than the limit of {} MiB", MAX_TEXT_BYTES >> 20)]
    TooLarge { file: String },
    #[error("{file}: {source}")]
    NotText { file: String, source: io::Error },
}

pub(crate) struct File {
    pub(crate) environment: String,
    /// The name in its environment.
    pub(crate) name: String,
    /// Where an operator would find the file.
    pub(crate) description: Arc<str>,
    /// The contents, with no BOM, and no carriage returns at the ends of lines.
    pub(crate) text: String,
}

/// The bytes of a file that is `size` long, and is at the place `description`.
fn read_within_limit(
    contents: impl Read,
    size: u64,
    description: &str,
) -> Result<Vec<u8>, OpenError> {
    let mut bytes = Vec::with_capacity(size.min(MAX_TEXT_BYTES as u64) as usize);
    if size <= MAX_TEXT_BYTES as u64 {
        (contents.take(MAX_TEXT_BYTES as u64 + 1)).read_to_end(&mut bytes)?;
        if bytes.len() <= MAX_TEXT_BYTES {
            return Ok(bytes);
        }
    }
    let file = description.into();
    Err(OpenError::TooLarge { file })
}

/// A file as it is stored.
pub(crate) struct RawFile {
    /// The name in its environment.
    pub(crate) name: String,
    /// Where an operator would find the file.
    pub(crate) description: String,
    pub(crate) bytes: Vec<u8>,
}

impl RawFile {
    pub(crate) fn open(
        session: &Session,
        environment: &str,
        name: &str,
    ) -> Result<Option<Self>, OpenError> {
        let Some(snapshot) = session.snapshot(environment)? else {
            return Ok(None);
        };
        let Some(found) = snapshot.stat(name)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            bytes: read_within_limit(found.open()?, found.size, &found.description)?,
            name: found.name,
            description: found.description,
        }))
    }

    /// The regular file at `path` on this machine, if there is one.
    pub(crate) fn at(path: &Path) -> Result<Option<Self>, OpenError> {
        let size = match fs_err::metadata(path) {
            Ok(found) if found.is_file() => found.len(),
            Err(error) if !salt_rs_roots::is_absence(&error) => return Err(error.into()),
            _ => return Ok(None),
        };
        let description = path.display().to_string();
        Ok(Some(Self {
            bytes: read_within_limit(fs_err::File::open(path)?, size, &description)?,
            name: (path.file_name().unwrap_or_default().to_string_lossy()).into(),
            description,
        }))
    }

    pub(crate) fn decoded(self, environment: &str) -> Result<File, OpenError> {
        match io::read_to_string(text::Reader::new(self.bytes.as_slice())) {
            Ok(text) => Ok(File {
                environment: environment.into(),
                name: self.name,
                description: self.description.into(),
                text: text.replace("\r\n", "\n"),
            }),
            Err(source) => {
                let file = self.description;
                Err(OpenError::NotText { file, source })
            }
        }
    }
}

impl File {
    pub(crate) fn open(
        session: &Session,
        environment: &str,
        name: &str,
    ) -> Result<Option<Self>, OpenError> {
        let file = RawFile::open(session, environment, name)?;
        file.map(|file| file.decoded(environment)).transpose()
    }

    /// The file, with the first line that has `words` if any does. Rendered data has no lines of its own.
    pub(crate) fn place_of(&self, words: &str) -> String {
        let line = self
            .text
            .lines()
            .position(|line| line.contains(words) && !line.trim_start().starts_with('#'));
        self.place(line)
    }

    /// The file, with the line of its `include`, or that of `member` if it is written out there.
    pub(crate) fn place_of_include(&self, member: Option<&str>) -> String {
        let lines = || {
            let uncommented = |line| str::split(line, '#').next().unwrap_or_default();
            self.text.lines().map(uncommented).enumerate()
        };
        let is_key = |line: &str| {
            let key = line.split_once(':').map(|(key, _)| key);
            key.is_some_and(|key| key.trim_end().trim_matches(['"', '\'']) == "include")
        };
        let key = lines()
            .find(|(_, line)| is_key(line))
            .or_else(|| lines().find(|(_, line)| is_key(line.trim_start())))
            .map(|(number, _)| number);
        let has_member = |line: &str| {
            line.split([' ', ',', ':', '[', ']', '{', '}', '"', '\''])
                .any(|word| Some(word) == member)
        };
        let own = key.and_then(|key| lines().skip(key).find(|(_, line)| has_member(line)));
        self.place(own.map(|(number, _)| number).or(key))
    }

    /// `line` counts from 0.
    fn place(&self, line: Option<usize>) -> String {
        match line {
            Some(line) => format!("{}, line {}", self.description, line + 1),
            None => self.description.to_string(),
        }
    }
}
