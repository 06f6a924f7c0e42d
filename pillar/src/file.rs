//! The text of one pillar file, and places in it for messages.

use std::io::{self, Read};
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

impl File {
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
        if found.size > MAX_TEXT_BYTES as u64 {
            return Err(OpenError::TooLarge {
                file: found.description,
            });
        }
        let mut bytes = Vec::with_capacity(found.size as usize);
        snapshot.open(&found)?.read_to_end(&mut bytes)?;
        let text = match io::read_to_string(text::Reader::new(bytes.as_slice())) {
            Ok(text) => text,
            Err(source) => {
                let file = found.description;
                return Err(OpenError::NotText { file, source });
            }
        };
        Ok(Some(Self {
            environment: environment.into(),
            name: found.name,
            description: found.description.into(),
            text: text.replace("\r\n", "\n"),
        }))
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
