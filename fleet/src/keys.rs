//! The key store: which minions the master has accepted.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use salt_rs_model::{Config, ConfigError, MinionId};

use crate::report::first_few;
use crate::{FleetError, Reporter};

pub(crate) struct KeyStore {
    pki_dir: PathBuf,
}

#[derive(Default)]
struct Folder {
    ids: Vec<MinionId>,
    /// Links, and files whose names cannot be ids.
    ignored: Vec<String>,
}

impl KeyStore {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        // Any other driver keeps the keys elsewhere, and what is left in the folder is stale.
        config.choice("keys.cache_driver", &[("localfs_key", ())])?;
        let pki_dir = config.pki_dir()?;
        Ok(Self { pki_dir })
    }

    pub(crate) fn accepted_dir(&self) -> PathBuf {
        self.pki_dir.join("minions")
    }

    pub(crate) fn is_accepted(&self, id: &str) -> bool {
        MinionId::new(id).is_ok() && self.accepted_dir().join(id).is_file()
    }

    /// The accepted ids, sorted. `None` if there is no key directory at all.
    pub(crate) async fn accepted(
        &self,
        reporter: &dyn Reporter,
    ) -> Result<Option<Vec<MinionId>>, FleetError> {
        let Some(Folder { mut ids, ignored }) = self.folder("minions").await? else {
            return Ok(None);
        };
        if !ignored.is_empty() {
            let (dir, names) = (self.accepted_dir(), first_few(&ignored));
            reporter.note(&format!(
                "links and invalid ids in {} are not keys: {names}",
                dir.display()
            ));
        }
        // As in Salt 3008, a key that is also pending or rejected is not accepted.
        for (state, folder) in [("pending", "minions_pre"), ("rejected", "minions_rejected")] {
            let others = self.folder(folder).await?.unwrap_or_default().ids;
            let both: Vec<_> = ids
                .extract_if(.., |id| others.binary_search(id).is_ok())
                .collect();
            if !both.is_empty() {
                reporter.note(&format!(
                    "left out, as both accepted and {state}: {}",
                    first_few(&both)
                ));
            }
        }
        Ok(Some(ids))
    }

    async fn folder(&self, name: &str) -> Result<Option<Folder>, FleetError> {
        let path = self.pki_dir.join(name);
        let reading = tokio::task::spawn_blocking({
            let path = path.clone();
            move || read_folder(&path)
        });
        (reading.await.unwrap_or_else(|error| Err(error.into()))).map_err(|error| {
            FleetError::Keys(format!(
                "cannot read the keys in {}: {error}",
                path.display()
            ))
        })
    }
}

fn read_folder(path: &Path) -> io::Result<Option<Folder>> {
    let entries = match std::fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    let mut folder = Folder::default();
    for entry in entries {
        let entry = entry?;
        let (name, file_type) = (entry.file_name(), entry.file_type()?);
        // Salt passes over hidden files, such as its own `.key_cache`.
        if name.as_encoded_bytes().starts_with(b".") || file_type.is_dir() {
            continue;
        }
        match name.to_str().map(MinionId::new) {
            Some(Ok(id)) if file_type.is_file() => folder.ids.push(id),
            _ => folder.ignored.push(name.to_string_lossy().into()),
        }
    }
    folder.ids.sort_unstable();
    Ok(Some(folder))
}
