//! Taking back what a minion was given, once its key is no longer accepted.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use salt_rs_fleet::{KeyState, KeyStore, first_few};
use salt_rs_model::MinionId;
use salt_rs_wire::PublicKey;
use tracing::{info, warn};

use crate::state::{Master, every};

const STATES: [KeyState; 3] = [KeyState::Accepted, KeyState::Pending, KeyState::Rejected];
/// A second change within one tick of the file system's clock leaves a folder's time as it was.
const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// Revokes those of `ids` whose accepted key is gone, or is not the one that they signed in with.
/// This blocks.
pub(crate) fn review(master: &Master, ids: &[MinionId]) {
    let is_revoked = |id: &&MinionId| {
        let Some(session) = master.credentials.session(id) else {
            return false;
        };
        let is_holder = |text: String| PublicKey::from_pem(&text).as_ref() == Ok(&session.holder);
        // A file that cannot be read just now refuses requests, but is no reason to rotate.
        master
            .roster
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

/// Revokes everyone who has signed in and is not among the sorted `accepted`. This blocks.
pub(crate) fn review_all(master: &Master, accepted: &[MinionId]) {
    let mut ids = master.credentials.signed_in();
    ids.retain(|id| accepted.binary_search(id).is_err());
    review(master, &ids);
}

/// Notices key files that were moved by hand or by Python's `salt-key`.
pub(crate) async fn watch_keys(master: Arc<Master>) {
    let (mut timer, mut settled) = (every(Duration::from_secs(1)), None);
    loop {
        timer.tick().await;
        let look = move |master: &Master| {
            let keys = master.roster.keys();
            let times = STATES.map(|state| {
                keys.folder(state)
                    .metadata()
                    .and_then(|m| m.modified())
                    .ok()
            });
            if settled != Some(times) {
                let accepted = accepted(keys)
                    .inspect_err(|error| warn!("cannot list keys: {error}"))
                    .ok()?;
                review_all(master, &accepted);
                master.presence.expect(accepted);
            }
            let is_old = |time: &SystemTime| time.elapsed().is_ok_and(|age| age > COARSEST_CLOCK);
            times.iter().flatten().all(is_old).then_some(times)
        };
        settled = master.blocking(look).await;
    }
}

fn accepted(keys: &KeyStore) -> io::Result<Vec<MinionId>> {
    let [accepted, pending, rejected] = STATES.map(|state| keys.list(state));
    let others: HashSet<_> = pending?.into_iter().chain(rejected?).collect();
    Ok(accepted?
        .into_iter()
        .filter(|id| !others.contains(id))
        .collect())
}

pub(crate) async fn rotate_on_schedule(master: Arc<Master>) {
    while let Some(lifetime) = master.settings.key_lifetime {
        tokio::time::sleep(lifetime).await;
        master
            .blocking(|master| master.credentials.rotate("publish_session has passed"))
            .await;
    }
}
