//! The list of accepted ids, which is read again only when a key folder has changed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use salt_rs_cache::Timestamp;
use salt_rs_model::{MinionId, files};

use crate::keys::{Folder, read_folder};
use crate::report::first_few;
use crate::{FleetError, KeyState, KeyStore, Reporter};

const STATES: [KeyState; 3] = [KeyState::Accepted, KeyState::Pending, KeyState::Rejected];
/// A second change within one tick of the file system's clock leaves a folder's time as it was.
const COARSEST_CLOCK_SECONDS: i64 = 2;

/// For each folder that exists: its device, its inode, and the time of its last change.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

#[derive(Clone, Debug)]
pub(crate) struct Accepted {
    stamps: Stamps,
    ids: Option<Arc<[MinionId]>>,
    notes: Vec<String>,
}

impl KeyStore {
    /// The accepted ids, sorted, without blocking. `None` if there is no key directory at all.
    pub async fn accepted(
        &self,
        reporter: &dyn Reporter,
    ) -> Result<Option<Vec<MinionId>>, FleetError> {
        Ok(self
            .accepted_shared(reporter)
            .await?
            .map(|ids| ids.to_vec()))
    }

    /// The same. If two calls give one allocation, no key has changed its state between them.
    pub async fn accepted_shared(
        &self,
        reporter: &dyn Reporter,
    ) -> Result<Option<Arc<[MinionId]>>, FleetError> {
        let store = self.clone();
        let reading = tokio::task::spawn_blocking(move || store.recall_or_read()).await;
        let Accepted { ids, notes, .. } =
            reading.map_err(|error| FleetError::Keys(error.to_string()))??;
        notes.iter().for_each(|note| reporter.note(note));
        Ok(ids)
    }

    fn recall_or_read(&self) -> Result<Accepted, FleetError> {
        let stamp = |state| {
            let folder =
                files::if_present(self.folder(state).metadata()).map_err(self.unreadable(state))?;
            Ok(folder.map(|folder| {
                (
                    folder.dev(),
                    folder.ino(),
                    folder.ctime(),
                    folder.ctime_nsec(),
                )
            }))
        };
        let settled_before = Timestamp::now().unix_seconds() - COARSEST_CLOCK_SECONDS;
        let stamps: Stamps = STATES
            .into_iter()
            .map(stamp)
            .collect::<Result<_, FleetError>>()?;
        if let Some(known) = self
            .remembered
            .lock()
            .as_ref()
            .filter(|known| known.stamps == stamps)
        {
            return Ok(known.clone());
        }
        let is_settled = stamps
            .iter()
            .flatten()
            .all(|(_, _, changed, _)| *changed < settled_before);
        let accepted = self.read_accepted_ids(stamps)?;
        *self.remembered.lock() = is_settled.then(|| accepted.clone());
        Ok(accepted)
    }

    fn read_accepted_ids(&self, stamps: Stamps) -> Result<Accepted, FleetError> {
        let read = |state| read_folder(&self.folder(state)).map_err(self.unreadable(state));
        let mut notes = Vec::new();
        let Some(Folder { mut ids, ignored }) = read(KeyState::Accepted)? else {
            return Ok(Accepted {
                stamps,
                ids: None,
                notes,
            });
        };
        if !ignored.is_empty() {
            let dir = self.folder(KeyState::Accepted);
            let names = first_few(&ignored);
            notes.push(format!(
                "links and invalid ids in {} are not keys: {names}",
                dir.display()
            ));
        }
        for state in [KeyState::Pending, KeyState::Rejected] {
            let others = read(state)?.unwrap_or_default().ids;
            let both = Vec::from_iter(ids.extract_if(.., |id| others.binary_search(id).is_ok()));
            if !both.is_empty() {
                notes.push(format!(
                    "left out, as both accepted and {}: {}",
                    state.name(),
                    first_few(&both)
                ));
            }
        }
        Ok(Accepted {
            stamps,
            ids: Some(ids.into()),
            notes,
        })
    }

    fn unreadable(&self, state: KeyState) -> impl FnOnce(io::Error) -> FleetError {
        move |error| {
            FleetError::Keys(format!(
                "cannot read the keys in {}: {error}",
                self.folder(state).display()
            ))
        }
    }
}
