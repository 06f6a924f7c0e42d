//! Jobs in the files of Salt's `local_cache`, so that each master reads the other's.
//!
//! A job's folder is `jobs/<first two of the jid's digest>/<the rest>`. It holds `jid`, `.load.p`,
//! `.minions.p`, and for each return `<id>/return.p` and perhaps `<id>/out.p`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::TryFutureExt;
use salt_rs_cache::async_trait;
use salt_rs_fleet::blocking;
use salt_rs_model::{Config, ConfigError, Fields, HashType, Jid, MinionId, Pack, Packed, files};
use tracing::warn;

use super::syncer::Syncer;
use super::{AddedReturn, Durable, JobStore, JobStoreError, StoredReturn};

const JID_FILE: &str = "jid";
/// Salt cannot store the returns of a minion whose id is `jid`. Ours get this hidden folder.
const FOLDER_OF_MINION_JID: &str = ".jid";
const LOAD_FILE: &str = ".load.p";
const MINIONS_FILE: &str = ".minions.p";
const RETURN_FILE: &str = "return.p";
const OUTPUTTER_FILE: &str = "out.p";

pub(super) struct FileJobs {
    dir: Arc<Path>,
    hash: HashType,
    syncer: Syncer,
}

impl FileJobs {
    pub(super) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            dir: config.cachedir()?.join("jobs").into(),
            hash: HashType::from_config(config)?,
            syncer: Syncer::default(),
        })
    }

    fn folder(&self, jid: &Jid) -> PathBuf {
        let digest = self.hash.hex(jid.as_str());
        self.dir.join(&digest[..2]).join(&digest[2..])
    }

    fn sync(&self, paths: Vec<PathBuf>) -> Durable {
        Box::pin(self.syncer.sync(paths).map_err(JobStoreError::unavailable))
    }
}

impl From<io::Error> for JobStoreError {
    fn from(error: io::Error) -> Self {
        Self::unavailable(error)
    }
}

#[async_trait]
impl JobStore for FileJobs {
    async fn create(
        &self,
        jid: &Jid,
        load: Fields,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError> {
        let folder = self.folder(jid);
        let jid = jid.clone();
        let recipients = recipients.to_vec();
        let unsynced = blocking(move || write_job(folder, &jid, &load, &recipients)).await?;
        Ok(self.sync(unsynced))
    }

    async fn set_recipients(
        &self,
        jid: &Jid,
        recipients: &[MinionId],
    ) -> Result<Durable, JobStoreError> {
        let folder = self.folder(jid);
        let file = folder.join(MINIONS_FILE);
        let unsynced = vec![file.clone(), folder];
        let list = recipients.to_msgpack();
        blocking(move || files::replace(&file, &list, 0o600)).await?;
        Ok(self.sync(unsynced))
    }

    async fn show_to(&self, jid: &Jid, uid: u32) -> Result<(), JobStoreError> {
        let folder = self.folder(jid);
        let show = move || {
            // The job's folder, and each one up to `jobs`. Those of the returns stay closed.
            folder.ancestors().take(3).try_for_each(files::let_pass)?;
            files::let_read(&folder.join(LOAD_FILE), uid)?;
            files::let_read(&folder.join(MINIONS_FILE), uid)
        };
        Ok(blocking(show).await?)
    }

    async fn add_return(
        &self,
        jid: &Jid,
        id: &MinionId,
        stored: StoredReturn,
    ) -> Result<AddedReturn, JobStoreError> {
        let job = self.folder(jid);
        let jid = jid.clone();
        let folder = folder_of(&job, id);
        let (is_first, unsynced) =
            blocking(move || write_return(job, &jid, folder, &stored)).await?;
        let durable = self.sync(unsynced);
        Ok(AddedReturn { is_first, durable })
    }

    async fn load(&self, jid: &Jid) -> Result<Option<Packed>, JobStoreError> {
        let file = self.folder(jid).join(LOAD_FILE);
        blocking(move || read(&file)).await
    }

    async fn recipients(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError> {
        let file = self.folder(jid).join(MINIONS_FILE);
        let list = blocking(move || read(&file)).await?;
        let items = list
            .iter()
            .filter_map(|list| list.view().as_list())
            .flatten();
        let mut ids = Vec::from_iter(items.filter_map(|id| MinionId::new(id.as_str()?).ok()));
        ids.sort_unstable();
        Ok(ids)
    }

    async fn returned(&self, jid: &Jid) -> Result<Vec<MinionId>, JobStoreError> {
        let job = self.folder(jid);
        let files = blocking(move || return_files(&job)).await?;
        Ok(files.into_iter().map(|(id, _)| id).collect())
    }

    async fn returns(
        &self,
        jid: &Jid,
    ) -> Result<Vec<(MinionId, Result<Packed, JobStoreError>)>, JobStoreError> {
        let job = self.folder(jid);
        blocking(move || {
            let files = return_files(&job)?.into_iter();
            let records = files.filter_map(|(id, file)| Some((id, read(&file).transpose()?)));
            Ok(records.collect())
        })
        .await
    }

    async fn read_return(
        &self,
        jid: &Jid,
        id: &MinionId,
    ) -> Result<Option<StoredReturn>, JobStoreError> {
        let folder = folder_of(&self.folder(jid), id);
        blocking(move || {
            // Without its outputter a return is still whole.
            let outputter = read(&folder.join(OUTPUTTER_FILE)).ok().flatten();
            let outputter = outputter.and_then(|name| name.view().as_str().map(String::from));
            let record = read(&folder.join(RETURN_FILE))?;
            Ok(record.map(|record| StoredReturn::from_record(&record, outputter)))
        })
        .await
    }

    async fn jids(&self) -> Result<Vec<Jid>, JobStoreError> {
        let dir = self.dir.clone();
        Ok(blocking(move || read_jids(&dir)).await?)
    }

    async fn expire(&self, lifetime: Duration) -> Result<(), JobStoreError> {
        let dir = self.dir.clone();
        Ok(blocking(move || remove_older_than(&dir, lifetime)).await?)
    }

    async fn began(&self) -> Option<SystemTime> {
        let dir = self.dir.clone();
        // Some file systems do not know when a folder was made.
        blocking(move || dir.parent()?.metadata().ok()?.created().ok()).await
    }
}

fn folder_of(job: &Path, id: &MinionId) -> PathBuf {
    job.join(match id.as_str() {
        JID_FILE => FOLDER_OF_MINION_JID,
        name => name,
    })
}

/// Returns the paths to sync.
fn write_job(
    folder: PathBuf,
    jid: &Jid,
    load: &Fields,
    recipients: &[MinionId],
) -> io::Result<Vec<PathBuf>> {
    let mut unsynced = touch(&folder, jid)?;
    let minions_file = folder.join(MINIONS_FILE);
    let load_file = folder.join(LOAD_FILE);
    write(&minions_file, &recipients)?;
    write(&load_file, load)?;
    unsynced.extend([minions_file, load_file, folder]);
    Ok(unsynced)
}

/// Returns whether this is the minion's first return, and the paths to sync.
fn write_return(
    job: PathBuf,
    jid: &Jid,
    folder: PathBuf,
    stored: &StoredReturn,
) -> Result<(bool, Vec<PathBuf>), JobStoreError> {
    let mut unsynced = touch(&job, jid)?;
    let file = folder.join(RETURN_FILE);
    let is_first = write_first(&file, &stored.record()?)?;
    if is_first && let Some(outputter) = &stored.outputter {
        let file = folder.join(OUTPUTTER_FILE);
        write_first(&file, outputter)?;
        unsynced.push(file);
    }
    // An earlier copy may not have been synced yet.
    unsynced.extend([file, folder, job]);
    Ok((is_first, unsynced))
}

/// As in Salt, a job's age counts from its last return. Returns the paths to sync, if the job is new.
fn touch(folder: &Path, jid: &Jid) -> io::Result<Vec<PathBuf>> {
    let path = folder.join(JID_FILE);
    let touching = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
    if touching.is_ok() {
        return Ok(Vec::new());
    }
    files::replace(&path, jid.as_str().as_bytes(), 0o600)?;
    // The file, and each folder up to `cachedir`.
    Ok(path.ancestors().take(5).map(PathBuf::from).collect())
}

/// Returns false if there is such a file already. One that a power cut has damaged does not count.
fn write_first(path: &Path, value: &impl Pack) -> Result<bool, JobStoreError> {
    match write(path, value) {
        Ok(()) => return Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    match read(path) {
        Ok(_) => Ok(false),
        Err(JobStoreError::Damaged { .. }) => {
            fs_err::remove_file(path)?;
            write(path, value)?;
            Ok(true)
        }
        Err(error) => Err(error),
    }
}

fn write(path: &Path, value: &impl Pack) -> io::Result<()> {
    let packed = value.packed().and_then(|packed| packed.portable());
    files::create(path, packed.map_err(io::Error::other)?.as_bytes(), 0o600)
}

fn read(path: &Path) -> Result<Option<Packed>, JobStoreError> {
    let Some(bytes) = files::if_present(fs_err::read(path))? else {
        return Ok(None);
    };
    let packed = Packed::new(bytes).map_err(|error| JobStoreError::Damaged {
        place: path.display().to_string(),
        source: error.into(),
    })?;
    Ok(Some(packed))
}

/// Who has returned, sorted, each with the file of its return.
fn return_files(job: &Path) -> io::Result<Vec<(MinionId, PathBuf)>> {
    let with_id = |folder: PathBuf| {
        let id = MinionId::new(match folder.file_name()?.to_str()? {
            FOLDER_OF_MINION_JID => JID_FILE,
            name => name,
        });
        let file = folder.join(RETURN_FILE);
        // A file that cannot be looked at is listed, so that reading it gives the error.
        file.try_exists()
            .unwrap_or(true)
            .then_some((id.ok()?, file))
    };
    let mut returns = Vec::from_iter(folders_in(job)?.into_iter().filter_map(with_id));
    returns.sort_unstable();
    Ok(returns)
}

fn read_jids(dir: &Path) -> io::Result<Vec<Jid>> {
    let mut jids = Vec::new();
    for folder in job_folders(dir)? {
        let text = files::if_present(fs_err::read(folder.join(JID_FILE)))?;
        jids.extend(text.and_then(|text| Jid::new(str::from_utf8(&text).ok()?).ok()));
    }
    jids.sort_unstable();
    Ok(jids)
}

fn remove_older_than(dir: &Path, lifetime: Duration) -> io::Result<()> {
    for folder in job_folders(dir)? {
        let metadata = folder
            .join(JID_FILE)
            .metadata()
            .or_else(|_| folder.metadata());
        let touched = metadata.and_then(|metadata| metadata.modified()).ok();
        let age = touched.and_then(|at| at.elapsed().ok());
        if age.is_some_and(|age| age > lifetime)
            && let Err(error) = files::if_present(std::fs::remove_dir_all(&folder))
        {
            warn!("cannot remove the old job in {}: {error}", folder.display());
        }
    }
    Ok(())
}

fn job_folders(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for group in folders_in(dir)? {
        folders.extend(folders_in(&group)?);
    }
    Ok(folders)
}

fn folders_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in files::if_present(fs_err::read_dir(dir))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            folders.push(entry.path());
        }
    }
    Ok(folders)
}
