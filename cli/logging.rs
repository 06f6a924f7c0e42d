//! A daemon's log, on stderr and in a file, under Salt's options and in Salt's format.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError};
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::console::without_controls;
use crate::exit::{Exit, Failure};
use crate::flags::LogFlags;

const LEVELS: [(&str, LevelFilter); 11] = [
    ("quiet", LevelFilter::OFF),
    ("critical", LevelFilter::ERROR),
    ("error", LevelFilter::ERROR),
    ("warning", LevelFilter::WARN),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("profile", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
    ("garbage", LevelFilter::TRACE),
    ("all", LevelFilter::TRACE),
];

/// Strangers can cause warnings, and must not be able to fill the disk or bury the others. So each
/// kind of warning gets this many lines in each period.
const ALLOWANCE: u64 = 50;
const PERIOD: Duration = Duration::from_secs(10);

const LAST_WORDS: &str = "salt_rs::exit";

pub(crate) struct Log {
    console_level: LevelFilter,
    file_level: LevelFilter,
    file: PathBuf,
    counts: Mutex<HashMap<Identifier, (Instant, u64)>>,
    /// Nothing may follow the last words, from any thread.
    has_ended: Mutex<bool>,
}

impl Log {
    pub(crate) fn new(
        flags: &LogFlags,
        config: &Config,
        default_file: &str,
    ) -> Result<Self, Failure> {
        let level = |flag: &Option<String>, setting| match flag {
            Some(word) => level_named(word)
                .map(Some)
                .map_err(|problem| Exit::Usage.because(format!("bad log level: {problem}"))),
            None => Ok(config
                .text(setting)?
                .map(|word| level_named(&word))
                .transpose()
                .map_err(|p| config.error(setting, p))?),
        };
        let console_level = level(&flags.log_level, "log_level")?.unwrap_or(LevelFilter::WARN);
        Ok(Self {
            console_level,
            file_level: level(&flags.log_file_level, "log_level_logfile")?.unwrap_or(console_level),
            file: flags
                .log_file
                .clone()
                .map_or_else(|| configured_file(config, default_file), Ok)?,
            counts: Mutex::default(),
            has_ended: Mutex::default(),
        })
    }

    /// Why a daemon could not log as `config` asks, if it could not.
    #[cfg(feature = "master-core")]
    pub(crate) fn problem_in(config: &Config) -> Option<String> {
        let log = Self::new(&LogFlags::default(), config, "");
        log.err().map(|failure| failure.message)
    }

    /// For a command, which writes to a file only if a flag names one.
    pub(crate) fn for_command(flags: &LogFlags, config: &Config) -> Result<Self, Failure> {
        let mut config = config.clone();
        config.set("log_file", "");
        if flags.log_file.is_none() {
            config.set("log_level_logfile", "quiet");
        }
        Self::new(flags, &config, "")
    }

    /// The file, unless nothing is to go there.
    pub(crate) fn file(&self) -> Option<&Path> {
        (self.file_level != LevelFilter::OFF).then_some(&self.file)
    }

    /// A program that embeds salt-rs may have set a subscriber of its own, which then stays.
    pub(crate) fn install(self) {
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(self));
    }

    /// What to add to this line, or `None` to drop it.
    fn ration(&self, metadata: &Metadata<'_>) -> Option<String> {
        if *metadata.level() > Level::WARN {
            return Some(String::new());
        }
        let mut counts = self.counts.lock();
        let (since, count) = counts
            .entry(metadata.callsite())
            .or_insert((Instant::now(), 0));
        let mut dropped = 0;
        if since.elapsed() > PERIOD {
            *since = Instant::now();
            dropped = std::mem::take(count).saturating_sub(ALLOWANCE);
        }
        *count += 1;
        match (*count, dropped) {
            (..ALLOWANCE, 0) => Some(String::new()),
            (..ALLOWANCE, _) => Some(format!(" ({dropped} lines like this were left out)")),
            (ALLOWANCE, _) => Some(format!(
                " (more like this are left out for up to {PERIOD:?})"
            )),
            _ => None,
        }
    }
}

fn level_named(word: &str) -> Result<LevelFilter, String> {
    let found = LEVELS
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|(_, level)| level).ok_or_else(|| {
        format!(
            "expected one of {}",
            LEVELS.map(|(name, _)| name).join(", ")
        )
    })
}

fn configured_file(config: &Config, default: &str) -> Result<PathBuf, ConfigError> {
    match config.text("log_file")? {
        Some(text) if text.contains("://") => {
            Err(config.error("log_file", "syslog addresses are not supported; give a path. Under systemd, the journal has the log too"))
        }
        _ => config.under_root_dir("log_file", default),
    }
}

/// It is opened for each line, so that logrotate needs no signal.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let options = &mut OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(options, 0o640);
    options.append(true).create(true).open(path)
}

/// Says why a daemon ends, on stderr and in its file, whatever their levels.
pub(crate) fn last_words(why: &str, is_failure: bool) {
    if is_failure {
        tracing::error!(target: LAST_WORDS, "stopping: {why}")
    } else {
        tracing::warn!(target: LAST_WORDS, "stopping: {why}")
    }
}

impl<S: Subscriber> Layer<S> for Log {
    /// Libraries log too, and could show a URL or a credential.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target() == LAST_WORDS
            || metadata.target().starts_with("salt_rs")
                && *metadata.level() <= self.console_level.max(self.file_level)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        let mut message = String::new();
        let Some(remark) = self.ration(metadata) else {
            return;
        };
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(message, "{value:?}"));
        let level = *metadata.level();
        let message = message.replace('\n', " ");
        let label = if level == Level::WARN {
            "WARNING"
        } else {
            level.as_str()
        };
        let message = without_controls(&message) + &*remark;
        // With nowhere to complain, there is nothing to do about a failure.
        let is_last = metadata.target() == LAST_WORDS;
        let mut has_ended = self.has_ended.lock();
        if std::mem::replace(&mut *has_ended, is_last) {
            *has_ended = true;
            return;
        }
        if level <= self.console_level || is_last {
            let _ = io::stderr().write_all(format!("[{label:8}] {message}\n").as_bytes());
        }
        if level <= self.file_level || is_last && self.file().is_some() {
            let time = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S,%3f");
            let line = format!(
                "{time} [{:17}][{label:8}][{}] {message}\n",
                metadata.target(),
                std::process::id()
            );
            let _ = open(&self.file).and_then(|mut file| file.write_all(line.as_bytes()));
        }
    }
}
