//! A remote, and fetching from it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use salt_rs_model::{Config, ConfigError, HashType, files};
use salt_rs_process::{self as process, Control};

use super::options::{Options, Role};
use super::program::{self, Transport};
use super::refs::{self, Refs};
use super::repository::{GIT_DIR, REFS_FILE, Repository};

const REFSPECS: [&str; 2] = [
    "+refs/heads/*:refs/remotes/origin/*",
    "+refs/tags/*:refs/tags/*",
];
/// Where the local copies are, with the version of their layout. Python Salt empties `cachedir/gitfs`
/// and `cachedir/git_pillar` of all that it does not know.
const FOLDER: &str = ".salt-rs/git-1";
const LOCK_POLL: Duration = Duration::from_millis(20);
const MAX_MESSAGE_BYTES: usize = 1000;

/// What a fetch starts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fetch {
    /// The local copy, so that only what is new is fetched.
    Changes,
    /// Nothing. The local copy is replaced once all has been fetched again.
    Everything,
}

/// Why a fetch failed. What was fetched before is still served. No message holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// Git could not be started, or a file could not be written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Git failed, and said this.
    #[error("{0}")]
    Git(String),
    /// Git was killed.
    #[error("it did not end within {0:?} (git_fetch_timeout)")]
    TimedOut(Duration),
}

/// A git remote of gitfs or of git_pillar. Cloning is cheap.
#[derive(Clone)]
pub struct Remote {
    role: Role,
    transport: Arc<Transport>,
    refspecs: Arc<[String]>,
    name: Option<String>,
    /// For git_pillar, the ref that is written before the URL.
    pub(super) branch: Option<String>,
    interval: Duration,
    timeout: Duration,
    pub(super) repository: Arc<Repository>,
}

impl Remote {
    /// It shares the local copy of any of the `earlier` ones that fetches the same.
    pub(super) fn new<'a>(
        url: &str,
        options: &Options<'_>,
        mut earlier: impl Iterator<Item = &'a Self>,
    ) -> Result<Self, ConfigError> {
        let config = options.config;
        let transport = Transport::new(url, options)?;
        let mut refspecs = options.texts("refspecs")?;
        if refspecs.is_empty() {
            refspecs = REFSPECS.map(String::from).into();
        }
        let digest = HashType::SHA256.hex([transport.url.as_str(), &refspecs.join(" ")].join(" "));
        let folder =
            (config.cachedir()?.join(FOLDER).join(options.role.name())).join(&digest[..32]);
        let repository = match earlier.find(|other| other.repository.folder == folder) {
            Some(other) => other.repository.clone(),
            None => Repository::at(folder).into(),
        };
        let interval = options.get("update_interval", Config::seconds)?;
        let timeout = config.number("git_fetch_timeout", 0.1..=86_400.0)?;
        Ok(Self {
            role: options.role,
            transport: transport.into(),
            refspecs: refspecs.into(),
            name: options.text("name")?,
            branch: None,
            interval: (interval.unwrap_or(Duration::from_mins(1))).max(Duration::from_secs(1)),
            timeout: Duration::from_secs_f64(timeout.unwrap_or(300.0)),
            repository,
        })
    }

    /// `gitfs` or `git_pillar`.
    pub fn role(&self) -> &'static str {
        self.role.name()
    }

    /// The URL, less any credentials.
    pub fn url(&self) -> &str {
        self.transport.url.as_str()
    }

    /// Whether `text` is the remote's URL or its `name`.
    pub fn is_called(&self, text: &str) -> bool {
        super::url::Url::parse(text).0 == self.transport.url || self.name.as_deref() == Some(text)
    }

    /// For git_pillar, the ref that is written before the URL.
    pub fn branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// How long after one fetch the next is due.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// Where the local copy is. Fetching one of the remotes that have the same does for all.
    pub fn folder(&self) -> &Path {
        &self.repository.folder
    }

    /// Whether any fetch has succeeded, in any process.
    pub fn has_been_fetched(&self) -> bool {
        matches!(self.repository.refs(), Ok(Some(_)))
    }

    /// The error for the files of a remote that has not been fetched.
    pub(super) fn never_fetched(&self) -> io::Error {
        io::Error::other(format!(
            "the {} remote {} has never been fetched; the log has the cause",
            self.role(),
            self.url()
        ))
    }

    /// Fetches, and returns whether any ref changed. This blocks, until `control` kills it or the
    /// time is up.
    pub fn fetch(&self, what: Fetch, control: &Control) -> Result<bool, FetchError> {
        let fetching = Fetching {
            remote: self,
            control,
            deadline: Instant::now() + self.timeout,
        };
        let changed = fetching.run(what);
        self.repository.objects.rest();
        changed
    }
}

struct Fetching<'a> {
    remote: &'a Remote,
    control: &'a Control,
    deadline: Instant,
}

impl Fetching<'_> {
    fn run(&self, what: Fetch) -> Result<bool, FetchError> {
        let folder = self.remote.folder();
        let _lock = self.lock(&folder.join("lock"))?;
        let git_dir = folder.join(GIT_DIR);
        let refs = if what == Fetch::Changes && git_dir.join("HEAD").exists() {
            remove_leftovers(&git_dir)?;
            self.fetch_into(&git_dir)?
        } else {
            self.replace(&git_dir)?
        };
        let path = folder.join(REFS_FILE);
        let before = files::if_present(fs_err::read(&path))?;
        let has_changed = before.as_deref() != Some(refs.as_bytes());
        if has_changed || what == Fetch::Everything {
            write_refs(&path, &refs)?;
        }
        Ok(has_changed)
    }

    /// Commands fetch too, when no daemon runs.
    fn lock(&self, path: &Path) -> Result<File, FetchError> {
        match files::create(path, b"", 0o600) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let (file, _) = fs_err::OpenOptions::new()
            .write(true)
            .open(path)?
            .into_parts();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(std::fs::TryLockError::Error(error)) => return Err(error.into()),
                Err(_)
                    if Instant::now() > self.deadline || self.control.fatal_signal().is_some() =>
                {
                    return Err(FetchError::TimedOut(self.remote.timeout));
                }
                Err(_) => self.control.sleep(LOCK_POLL),
            }
        }
    }

    /// Fetches into a new repository, which then takes the place of any at `git_dir`.
    fn replace(&self, git_dir: &Path) -> Result<String, FetchError> {
        let new = git_dir.with_extension("new");
        let old = git_dir.with_extension("old");
        for leftover in [&new, &old] {
            files::if_present(fs_err::remove_dir_all(leftover))?;
        }
        let mut init = program::git(&new)?;
        init.args(["init", "--quiet", "--bare", "--template="]);
        self.output_of(init)?;
        let refs = self.fetch_into(&new)?;
        files::if_present(fs_err::rename(git_dir, &old))?;
        fs_err::rename(&new, git_dir)?;
        files::if_present(fs_err::remove_dir_all(old))?;
        Ok(refs)
    }

    /// Returns the text for [`Refs::parse`].
    fn fetch_into(&self, git_dir: &Path) -> Result<String, FetchError> {
        let remote = self.remote;
        let mut fetch = program::git(git_dir)?;
        remote.transport.prepare(&mut fetch, remote.folder())?;
        fetch
            .args([
                "fetch",
                "--quiet",
                "--prune",
                "--update-shallow",
                "--no-recurse-submodules",
            ])
            .args(["--", remote.url()])
            .args(&*remote.refspecs);
        self.output_of(fetch)?;
        let mut list = program::git(git_dir)?;
        list.args(["for-each-ref", refs::FORMAT]);
        let refs = self.output_of(list)?;
        match Refs::parse(&refs) {
            Some(_) => Ok(refs),
            None => Err(FetchError::Git("its refs cannot be read".into())),
        }
    }

    fn output_of(&self, command: Command) -> Result<String, FetchError> {
        let options = process::Options {
            timeout: Some(self.deadline.saturating_duration_since(Instant::now())),
            ..process::Options::default()
        };
        let finished = process::run(command, options, self.control)?;
        match finished.code {
            Some(0) if finished.stdout.is_cut => Err(FetchError::Git(format!(
                "its refs are past the limit of {} MiB",
                process::MAX_OUTPUT_BYTES >> 20
            ))),
            Some(0) => Ok(finished.stdout.text),
            Some(code) => {
                let said = self.remote.transport.without_secrets(&finished.stderr.text);
                let said = Vec::from_iter(said.split_whitespace()).join(" ");
                Err(FetchError::Git(format!(
                    "git exited with {code}: {said:.MAX_MESSAGE_BYTES$}"
                )))
            }
            None => Err(FetchError::TimedOut(self.remote.timeout)),
        }
    }
}

/// Readers tell a new file by its time, so that must differ even where the clock is coarse.
fn write_refs(path: &Path, refs: &str) -> io::Result<()> {
    let modified = || files::if_present(path.metadata().and_then(|file| file.modified()));
    let before = modified()?;
    files::replace_durably(path, refs.as_bytes(), 0o600)?;
    if let Some(before) = before
        && modified()? <= Some(before)
    {
        let later = SystemTime::now().max(before) + Duration::from_secs(2);
        File::options()
            .write(true)
            .open(path)?
            .set_modified(later)?;
    }
    Ok(())
}

/// Removes what a killed fetch leaves: locks that would fail every later one, and parts of packs.
fn remove_leftovers(git_dir: &Path) -> io::Result<()> {
    let start = glob::Pattern::escape(&git_dir.to_string_lossy());
    for pattern in ["*.lock", "refs/**/*.lock", "objects/pack/tmp_*"] {
        let paths = glob::glob(&format!("{start}/{pattern}")).map_err(io::Error::other)?;
        for path in paths.flatten() {
            files::if_present(fs_err::remove_file(path))?;
        }
    }
    Ok(())
}
