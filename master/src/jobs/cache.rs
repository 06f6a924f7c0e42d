//! The job cache, in the files of Salt's `local_cache`, so that each master reads the other's jobs.
//!
//! A job's folder is `jobs/<first two of the jid's digest>/<the rest>`. It holds `jid`, `.load.p`,
//! `.minions.p`, and for each return `<id>/return.p` and perhaps `<id>/out.p`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use salt_rs_model::{Config, ConfigError, HashType, Jid, MinionId, Pack, Packed, files};
use tracing::warn;

use crate::state::{Master, every};

/// Salt cannot store the returns of a minion that has this file's name. Ours get a hidden folder.
const JID_FILE: &str = "jid";
const FOLDER_OF_MINION_JID: &str = ".jid";

pub(crate) struct SavedReturn {
    /// False if this minion's return was there already. The first one stands.
    pub(crate) is_first: bool,
    pub(crate) unsynced: Vec<PathBuf>,
}

/// Its methods block. A write survives the death of the process, and gives the paths that must be
/// synced for it to survive a power cut.
#[derive(Clone)]
pub(crate) struct JobCache {
    dir: PathBuf,
    hash: HashType,
    keeps_returns: bool,
    lifetime: Option<Duration>,
}

impl JobCache {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let hours = config.number("keep_jobs", 0.0..=87_600.0)?.unwrap_or(24.0);
        let lifetime = (config.seconds("keep_jobs_seconds")?)
            .unwrap_or(Duration::from_secs_f64(hours * 3600.0));
        Ok(Self {
            dir: config.cachedir()?.join("jobs"),
            hash: HashType::from_config(config)?,
            keeps_returns: config.flag("job_cache")?.unwrap_or(true),
            lifetime: Some(lifetime).filter(|time| !time.is_zero()),
        })
    }

    fn folder(&self, jid: &Jid) -> PathBuf {
        let digest = self.hash.hex(jid.as_str());
        self.dir.join(&digest[..2]).join(&digest[2..])
    }

    pub(crate) fn save_job(
        &self,
        jid: &Jid,
        load: &impl Pack,
        minions: &[MinionId],
    ) -> io::Result<Vec<PathBuf>> {
        let folder = self.folder(jid);
        let mut unsynced = touch(&folder, jid)?;
        let minions_file = folder.join(".minions.p");
        let load_file = folder.join(".load.p");
        write(&minions_file, &minions)?;
        write(&load_file, load)?;
        unsynced.extend([minions_file, load_file, folder]);
        Ok(unsynced)
    }

    pub(crate) fn save_return(
        &self,
        jid: &Jid,
        id: &MinionId,
        result: &impl Pack,
        out: Option<&str>,
    ) -> io::Result<SavedReturn> {
        let mut saved = SavedReturn {
            is_first: true,
            unsynced: Vec::new(),
        };
        if !self.keeps_returns {
            return Ok(saved);
        }
        let job = self.folder(jid);
        let folder = job.join(if id.as_str() == JID_FILE {
            FOLDER_OF_MINION_JID
        } else {
            id.as_str()
        });
        saved.unsynced = touch(&job, jid)?;
        let file = folder.join("return.p");
        saved.is_first = write_first(&file, result)?;
        if let Some(out) = out.filter(|_| saved.is_first) {
            let file = folder.join("out.p");
            write_first(&file, &out)?;
            saved.unsynced.push(file);
        }
        // An earlier copy may not have been synced yet.
        saved.unsynced.extend([file, folder, job]);
        Ok(saved)
    }

    pub(crate) fn load(&self, jid: &Jid) -> io::Result<Option<Packed>> {
        read(&self.folder(jid).join(".load.p"))
    }

    /// Whether a job of that time could have been here, and been removed for its age.
    pub(crate) fn may_have_expired(&self, jid: &Jid) -> bool {
        let micros = (jid.time()).and_then(|time| u64::try_from(time.as_microsecond()).ok());
        let Some((micros, lifetime)) = micros.zip(self.lifetime) else {
            return false;
        };
        let sent = SystemTime::UNIX_EPOCH + Duration::from_micros(micros);
        // Some file systems do not know when a folder was made.
        let made =
            (self.dir.parent()).and_then(|cachedir| cachedir.metadata().ok()?.created().ok());
        sent.elapsed().is_ok_and(|age| age > lifetime) && made.is_none_or(|made| made <= sent)
    }

    /// Whom the job was sent to, sorted.
    pub(crate) fn minions(&self, jid: &Jid) -> io::Result<Vec<MinionId>> {
        let list = read(&self.folder(jid).join(".minions.p"))?;
        let items = list
            .iter()
            .filter_map(|list| list.view().as_list())
            .flatten();
        let mut ids = Vec::from_iter(items.filter_map(|id| MinionId::new(id.as_str()?).ok()));
        ids.sort_unstable();
        Ok(ids)
    }

    /// Who has returned, sorted, each with the file for [`read`].
    pub(crate) fn returns(&self, jid: &Jid) -> io::Result<Vec<(MinionId, PathBuf)>> {
        let with_id = |folder: PathBuf| {
            let name = folder.file_name()?.to_str()?;
            let id = MinionId::new(if name == FOLDER_OF_MINION_JID {
                JID_FILE
            } else {
                name
            })
            .ok()?;
            // A file that cannot be looked at is listed, so that reading it gives the error.
            Some((id, folder.join("return.p")))
                .filter(|(_, file)| file.try_exists().unwrap_or(true))
        };
        let mut returns =
            Vec::from_iter(children(&self.folder(jid))?.into_iter().filter_map(with_id));
        returns.sort_unstable();
        Ok(returns)
    }

    /// Every job, oldest first.
    pub(crate) fn jids(&self) -> io::Result<Vec<Jid>> {
        let mut jids = Vec::new();
        for file in self
            .folders()?
            .into_iter()
            .map(|folder| folder.join(JID_FILE))
        {
            let text = files::if_present(fs::read(&file)).map_err(files::naming(&file))?;
            jids.extend(text.and_then(|text| Jid::new(str::from_utf8(&text).ok()?).ok()));
        }
        jids.sort_unstable();
        Ok(jids)
    }

    fn folders(&self) -> io::Result<Vec<PathBuf>> {
        let groups = children(&self.dir)?
            .into_iter()
            .map(|group| children(&group));
        Ok(groups.collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn remove_older_than(&self, lifetime: Duration) -> io::Result<()> {
        for folder in self.folders()? {
            let touched = (folder.join(JID_FILE).metadata()).or_else(|_| folder.metadata());
            let age = touched
                .and_then(|touched| touched.modified())
                .ok()
                .and_then(|at| at.elapsed().ok());
            if age.is_some_and(|age| age > lifetime)
                && let Err(error) = files::if_present(fs::remove_dir_all(&folder))
            {
                warn!("cannot remove the old job in {}: {error}", folder.display());
            }
        }
        Ok(())
    }
}

/// As in Salt, a job's age counts from its last return. Returns the paths to sync, if the job is new.
fn touch(folder: &Path, jid: &Jid) -> io::Result<Vec<PathBuf>> {
    let path = folder.join(JID_FILE);
    if (File::open(&path).and_then(|file| file.set_modified(SystemTime::now()))).is_ok() {
        return Ok(Vec::new());
    }
    files::replace(&path, jid.as_str().as_bytes(), 0o600).map_err(files::naming(&path))?;
    // The file, and each folder up to `cachedir`.
    Ok(path.ancestors().take(5).map(PathBuf::from).collect())
}

/// Returns false if there is such a file already. One that a power cut has damaged does not count.
fn write_first(path: &Path, value: &impl Pack) -> io::Result<bool> {
    match write(path, value) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        outcome => return outcome.map(|()| true),
    }
    match read(path) {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            fs::remove_file(path).map_err(files::naming(path))?;
            write(path, value).map(|()| true)
        }
        outcome => outcome.map(|_| false),
    }
}

fn write(path: &Path, value: &impl Pack) -> io::Result<()> {
    let packed = value
        .packed()
        .and_then(|packed| packed.portable())
        .map_err(io::Error::other);
    packed
        .and_then(|packed| files::create(path, packed.as_bytes(), 0o600))
        .map_err(files::naming(path))
}

pub(crate) fn read(path: &Path) -> io::Result<Option<Packed>> {
    let unpack =
        |bytes| Packed::new(bytes).map_err(|error| io::Error::new(ErrorKind::InvalidData, error));
    files::if_present(fs::read(path).and_then(unpack)).map_err(files::naming(path))
}

fn children(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let list = || {
        let entries = fs::read_dir(dir)?
            .collect::<io::Result<Vec<_>>>()?
            .into_iter();
        Ok(entries
            .filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()))
            .map(|e| e.path())
            .collect())
    };
    Ok(files::if_present(list())
        .map_err(files::naming(dir))?
        .unwrap_or_default())
}

pub(crate) async fn expire(master: Arc<Master>) {
    let least = Duration::from_secs(1);
    let most = Duration::from_mins(1);
    let lifetime = master.job_cache.lifetime;
    let mut timer = every(lifetime.map_or(most, |lifetime| (lifetime / 4).clamp(least, most)));
    loop {
        timer.tick().await;
        master.active_jobs.forget_idle();
        master.offers.forget_expired();
        if let Some(lifetime) = lifetime
            && let Err(error) = master
                .blocking(move |master| master.job_cache.remove_older_than(lifetime))
                .await
        {
            warn!("cannot remove old jobs: {error}");
        }
    }
}
