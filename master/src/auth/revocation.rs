//! Taking back what a minion was given, once its key is no longer accepted.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{FleetError, KeyState, first_few};
use salt_rs_model::MinionId;
use tracing::{info, warn};

use crate::state::{Master, every};

/// How many key files are looked at each second, for one that was overwritten.
const FILES_PER_SECOND: usize = 200;
/// A second write within one tick of the file system's clock leaves a file's time as it was.
const COARSEST_CLOCK_SECONDS: i64 = 2;

/// A file's inode, and the time of its last change.
pub(super) type FileStamp = (u64, i64, i64);

/// Revokes those of `ids` whose accepted key is gone, or is not the one that they signed in with.
/// This blocks.
pub(crate) fn review(master: &Master, ids: &[MinionId]) {
    let is_revoked = |id: &&MinionId| {
        let Some(session) = master.credentials.session(id) else {
            return false;
        };
        let is_holder = |text: String| session.holder.is_in(&text);
        // A file that cannot be read just now refuses requests, but is no reason to rotate.
        master
            .minions
            .keys()
            .read_accepted(id)
            .is_ok_and(|text| !text.is_some_and(is_holder))
            && master.credentials.end_session(id)
    };
    let revoked = Vec::from_iter(ids.iter().filter(is_revoked).cloned());
    if revoked.is_empty() {
        return;
    }
    info!("no longer accepted: {}", first_few(&revoked));
    master.writes.cancel(&revoked);
    master.presence.disconnect(&revoked);
    master.subscribers.disconnect(&revoked);
    if master.settings.rotates_on_revocation {
        master
            .credentials
            .rotate("a key was deleted, rejected or replaced");
    }
}

/// The disk is read only for a minion that has no session.
pub(crate) fn has_lost_its_key(master: &Master, id: &MinionId) -> bool {
    master.credentials.session(id).is_none()
        && matches!(master.minions.keys().read_accepted(id), Ok(None))
}

/// [Reviews](review) those of `ids` whose key file may have been overwritten, which changes no folder.
pub(crate) async fn review_files(master: &Arc<Master>, mut ids: Vec<MinionId>) {
    let compare = move |master: &Master| {
        ids.retain(|id| !has_its_own_key_file(master, id));
        review(master, &ids);
    };
    master.blocking(compare).await;
}

/// The file is read only if it has changed since it last held the session's key. This blocks.
fn has_its_own_key_file(master: &Master, id: &MinionId) -> bool {
    let Some(session) = master.credentials.session(id) else {
        return true;
    };
    let keys = master.minions.keys();
    let settled_before = jiff::Timestamp::now().as_second() - COARSEST_CLOCK_SECONDS;
    let Ok(file) = keys.path(KeyState::Accepted, id).symlink_metadata() else {
        return false;
    };
    let stamp = (file.ino(), file.ctime(), file.ctime_nsec());
    if session.checks.lock().key_stamp == Some(stamp) {
        return true;
    }
    let Ok(Some(text)) = keys.read(KeyState::Accepted, id) else {
        return false;
    };
    let mut checks = session.checks.lock();
    let is_own = checks.key_file.as_ref() == Some(&text) || session.holder.is_in(&text);
    checks.key_stamp = (is_own && file.ctime() < settled_before).then_some(stamp);
    is_own
}

/// Revokes everyone who has signed in and is no longer accepted. Returns who is, sorted.
pub(crate) async fn review_all(master: &Arc<Master>) -> Result<Arc<[MinionId]>, FleetError> {
    // Without the folder there are no keys, and a new allocation has everyone reviewed.
    let accepted =
        (master.minions.keys().accepted_shared(&()).await?).unwrap_or_else(|| Vec::new().into());
    if !Arc::ptr_eq(&master.credentials.reviewed.lock(), &accepted) {
        let accepted = accepted.clone();
        let compare = move |master: &Master| {
            let mut ids = master.credentials.signed_in();
            ids.retain(|id| accepted.binary_search(id).is_err());
            review(master, &ids);
            *master.credentials.reviewed.lock() = accepted;
        };
        master.blocking(compare).await;
    }
    Ok(accepted)
}

/// Notices key files that were moved or overwritten by hand, or by Python's `salt-key`.
pub(crate) async fn watch_keys(master: Arc<Master>) {
    let mut timer = every(Duration::from_secs(1));
    for turn in 0.. {
        timer.tick().await;
        match review_all(&master).await {
            Ok(accepted) => {
                master.presence.expect(accepted.clone());
                let turns = accepted.len().div_ceil(FILES_PER_SECOND).max(1);
                if let Some(some) = accepted.chunks(FILES_PER_SECOND).nth(turn % turns) {
                    review_files(&master, some.to_vec()).await;
                }
            }
            Err(error) => warn!("{error}"),
        }
    }
}

pub(crate) async fn rotate_on_schedule(master: Arc<Master>) {
    while let Some(lifetime) = master.settings.key_lifetime {
        tokio::time::sleep(lifetime).await;
        master
            .blocking(|master| master.credentials.rotate("publish_session has passed"))
            .await;
    }
}
