//! Taking back what a minion was given, once its key is no longer accepted.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_fleet::{FleetError, first_few};
use salt_rs_model::MinionId;
use tracing::{info, warn};

use crate::state::{Master, every};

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

/// Revokes everyone who has signed in and is no longer accepted. Returns who is, sorted.
pub(crate) async fn review_all(master: &Arc<Master>) -> Result<Arc<[MinionId]>, FleetError> {
    // Without the folder there are no keys, and a new allocation has everyone reviewed.
    let accepted =
        (master.roster.keys().accepted_shared(&()).await?).unwrap_or_else(|| Vec::new().into());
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

/// Notices key files that were moved by hand or by Python's `salt-key`.
pub(crate) async fn watch_keys(master: Arc<Master>) {
    let mut timer = every(Duration::from_secs(1));
    loop {
        timer.tick().await;
        match review_all(&master).await {
            Ok(accepted) => master.presence.expect(accepted),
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
