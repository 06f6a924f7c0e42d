//! `revoke_auth`: a minion deletes its own key.

use std::io;
use std::sync::Arc;

use salt_rs_fleet::KeyState;
use salt_rs_model::{Fields, View};
use salt_rs_wire::request::Envelope;
use tracing::{error, info, warn};

use crate::auth::{self, Call, VerifiedMinion};
use crate::state::Master;

/// Its caller takes any sealed answer for success.
pub(super) async fn revoke(master: &Arc<Master>, minion: &VerifiedMinion, call: &Call) -> Vec<u8> {
    let id = minion.id();
    if !master.settings.minions_may_revoke {
        warn!("{id} asked to revoke its key, and allow_minion_key_revoke is False");
        return Envelope::bad_load();
    }
    let is_asked_to_keep = (call.request.get("preserve_minion_cache")).is_some_and(View::is_truthy);
    let purges = !is_asked_to_keep && !master.settings.preserves_minion_cache;
    let minion = minion.clone();
    let delete = master.blocking(move |master| {
        let outcome = delete_key(master, &minion, purges);
        let complain = |error: &_| error!("cannot delete the key of {}: {error}", minion.id());
        outcome.inspect_err(complain).is_ok()
    });
    match call.once(delete).await {
        true => call.request.answer(true),
        false => Envelope::bad_load(),
    }
}

/// This blocks.
fn delete_key(master: &Master, minion: &VerifiedMinion, purges: bool) -> io::Result<()> {
    let id = minion.id();
    let keys = master.minions.keys();
    let editor = keys.edit()?;
    let accepted = keys.read(KeyState::Accepted, id)?;
    if !accepted.is_some_and(|text| minion.key().is_in(&text)) {
        return Err(io::Error::other("it has just been replaced or removed"));
    }
    editor.remove(KeyState::Accepted, id)?;
    drop(editor);
    info!("{id} has revoked its own key");
    let event = (Fields::new().with("result", true))
        .with("act", "delete")
        .with("id", id);
    master.events.fire("salt/key", event);
    let ids = std::slice::from_ref(id);
    auth::review(master, ids);
    if purges {
        master.writes.purge(ids);
    }
    Ok(())
}
