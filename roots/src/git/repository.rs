//! The local copy of a remote, as readers see it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use salt_rs_model::files;

use super::objects::{ObjectId, Objects};
use super::refs::{RefKind, Refs};

/// The bare repository, in a remote's folder.
pub(super) const GIT_DIR: &str = "git";
/// The file beside it that each fetch ends by replacing. Without it, none has succeeded.
pub(super) const REFS_FILE: &str = "refs";

pub(super) struct Repository {
    pub(super) folder: PathBuf,
    pub(super) objects: Objects,
    known: Mutex<Option<KnownRefs>>,
}

/// The refs as they were last read.
struct KnownRefs {
    /// The time and the length that their file had then.
    stamp: (SystemTime, u64),
    refs: Arc<Refs>,
}

impl Repository {
    pub(super) fn at(folder: PathBuf) -> Self {
        Self {
            objects: Objects::new(folder.join(GIT_DIR)),
            known: Mutex::new(None),
            folder,
        }
    }

    /// The refs of the last fetch by any process, or `None` if there has been none. The result is the
    /// same object for as long as they do not change.
    pub(super) fn refs(&self) -> io::Result<Option<Arc<Refs>>> {
        let path = self.folder.join(REFS_FILE);
        let Some(file) = files::if_present(fs_err::metadata(&path))? else {
            return Ok(None);
        };
        let stamp = (file.modified()?, file.len());
        let mut known = self.known.lock();
        if let Some(known) = known.as_ref().filter(|known| known.stamp == stamp) {
            return Ok(Some(known.refs.clone()));
        }
        let refs = Arc::new(read_refs(&path)?);
        *known = Some(KnownRefs {
            stamp,
            refs: refs.clone(),
        });
        // The repository may have been replaced under the reader.
        self.objects.rest();
        Ok(Some(refs))
    }

    /// The commit or tag that `name` is, as the first of `kinds` that has it.
    pub(super) fn resolve(
        &self,
        refs: &Refs,
        kinds: &[RefKind],
        name: &str,
    ) -> io::Result<Option<ObjectId>> {
        for kind in kinds {
            let found = match (kind, ObjectId::new(name)) {
                (RefKind::CommitId, Some(start)) => self.objects.commit(&start)?,
                _ => refs.get(*kind, name).cloned(),
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

fn read_refs(path: &Path) -> io::Result<Refs> {
    let damaged = || files::error_at(path, io::Error::other("it is damaged"));
    Refs::parse(&fs_err::read_to_string(path)?).ok_or_else(damaged)
}
