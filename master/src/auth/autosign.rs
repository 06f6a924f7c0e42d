//! The rules that accept or reject a new key with no operator. Their files are read for each new key.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, MinionId, Packed, files, text};
use salt_rs_targeting::{NamePattern, Search};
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

/// What the rules say of a new key.
pub(super) enum Ruling {
    Accept,
    Reject,
    LeaveToOperator,
}

struct PatternFile {
    path: PathBuf,
    compiled: Mutex<Compiled>,
}

#[derive(Default)]
struct Compiled {
    text: String,
    patterns: Vec<IdPattern>,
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

    /// Unless `may_accept` is set, only the rules that reject are read, and no ticket is used up.
    /// This blocks.
    pub(super) fn rule_on(
        &self,
        id: &MinionId,
        grains: Option<&Packed>,
        may_accept: bool,
    ) -> io::Result<Ruling> {
        Ok(if self.rejects(id)? {
            Ruling::Reject
        } else if may_accept && self.accepts(id, grains)? {
            Ruling::Accept
        } else {
            Ruling::LeaveToOperator
        })
    }

    /// A list that is missing, or a line that cannot be judged, is an error: it may be meant for `id`.
    fn rejects(&self, id: &MinionId) -> io::Result<bool> {
        let Some(file) = &self.reject_file else {
            return Ok(false);
        };
        file.lists(self.read(&file.path)?, id)
    }

    fn accepts(&self, id: &MinionId, grains: Option<&Packed>) -> io::Result<bool> {
        Ok(self.accepts_all
            || self.lists_id(id)?
            || self.take_ticket(id)?
            || self.lists_a_grain(grains)?)
    }

    /// A list that is missing, or a line that cannot be judged, lets nobody in.
    fn lists_id(&self, id: &MinionId) -> io::Result<bool> {
        let Some(file) = &self.accept_file else {
            return Ok(false);
        };
        let Some(text) = files::if_present(self.read(&file.path))? else {
            warn!(
                "{} does not exist, so it lists no minion",
                file.path.display()
            );
            return Ok(false);
        };
        Ok(file.lists(text, id).unwrap_or_else(|error| {
            warn!("{error}");
            false
        }))
    }

    /// A file named after the id lets it in once.
    fn take_ticket(&self, id: &MinionId) -> io::Result<bool> {
        let path = self.tickets_dir.join(id.as_str());
        let take = || {
            let age = fs_err::metadata(&path)?
                .modified()?
                .elapsed()
                .unwrap_or_default();
            fs_err::remove_file(&path).map(|()| self.ticket_lifetime.is_none_or(|most| age < most))
        };
        Ok(files::if_present(take())?.unwrap_or(false))
    }

    /// The names come from our folder and never from the minion, so it cannot choose a path.
    fn lists_a_grain(&self, grains: Option<&Packed>) -> io::Result<bool> {
        let Some((dir, grains)) = self.grains_dir.as_ref().zip(grains) else {
            return Ok(false);
        };
        for file in files::if_present(fs_err::read_dir(dir))?
            .into_iter()
            .flatten()
        {
            let file = file?;
            if let Some(value) = file
                .file_name()
                .to_str()
                .and_then(|name| grains.view().text(name))
                && entries(&self.read(&file.path())?).any(|(_, known)| known == value)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A file that others can write is an error, so that nothing is accepted past a list of
    /// rejections that is being ignored.
    fn read(&self, path: &Path) -> io::Result<String> {
        let metadata = path
            .metadata()
            .map_err(|error| files::error_at(path, error))?;
        if metadata.permissions().mode() & self.unsafe_bits != 0 {
            let path = path.display();
            return Err(io::Error::other(format!(
                "{path}: other users can write it; run chmod go-w on it"
            )));
        }
        text::read(path)
    }
}

/// Why `autoreject_file` would keep every new key pending, if it would.
pub(crate) fn problem_in_reject_list(config: &Config) -> Option<ConfigError> {
    let rules = Autosign::from_config(config).ok()?;
    let file = rules.reject_file.as_ref()?;
    let problem = match rules.read(&file.path) {
        Err(error) => error,
        Ok(text) => entries(&text).map(IdPattern::new).find_map(|pattern| {
            let why = pattern.regex?.err()?;
            Some(file.error(pattern.line, &why))
        })?,
    };
    Some(config.error("autoreject_file", problem))
}

impl PatternFile {
    fn error(&self, line: usize, why: &str) -> io::Error {
        io::Error::other(format!("{}, line {line}: {why}", self.path.display()))
    }

    /// Whether a line of `text`, which the file now holds, matches `id`. If none does and one cannot
    /// be judged, that is an error.
    fn lists(&self, text: String, id: &MinionId) -> io::Result<bool> {
        let mut compiled = self.compiled.lock();
        if compiled.text != text {
            compiled.patterns = entries(&text).map(IdPattern::new).collect();
            compiled.text = text;
        }
        let mut outcome = Ok(false);
        for pattern in &compiled.patterns {
            match pattern.matches(id.as_str()) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(why) => outcome = Err(self.error(pattern.line, &why)),
            }
        }
        outcome
    }
}

/// A line that matches an id as a glob, or as a regex for the whole of it.
struct IdPattern {
    line: usize,
    glob: NamePattern,
    /// `None` if the line can only be a glob.
    regex: Option<Result<Search, String>>,
}

impl IdPattern {
    fn new((line, text): (usize, &str)) -> Self {
        let compile = || Search::new(&format!(r"{text}\Z"));
        let has_open_bracket = text.rfind('[') > text.rfind(']');
        let regex = if has_open_bracket || text.contains(['(', ')', '{', '|', '\\', '^', '$', '+'])
        {
            Some(compile())
        } else if text.contains(['.', '*', '?', '[']) {
            // `*.example.com` is a sound glob, though no regex.
            compile().ok().map(Ok)
        } else {
            // Compiling is slow, and lists of thousands of plain names are common.
            None
        };
        let glob = NamePattern::glob(text);
        Self { line, glob, regex }
    }

    fn matches(&self, id: &str) -> Result<bool, String> {
        if self.glob.matches(id) {
            return Ok(true);
        }
        let Some(regex) = &self.regex else {
            return Ok(false);
        };
        let first = regex.as_ref()?.matches(id).next().transpose()?;
        let whole = first.and_then(|groups| groups.into_iter().next()?);
        Ok(whole.is_some_and(|whole| whole.start == 0))
    }
}

/// Each line that is not blank or a comment, with its number.
fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Python also ends a line at a lone carriage return.
    let lines = (1..).zip(text.lines());
    lines
        .flat_map(|(number, line)| line.split('\r').map(move |part| (number, part.trim())))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
