//! The mine's four commands. A minion can change only its own.

use std::sync::Arc;

use salt_rs_cache::ErrorKind;
use salt_rs_fleet::{MineChange, MineQuery};
use salt_rs_model::{Fields, View};
use salt_rs_wire::request::{Envelope, Request};
use tracing::{error, warn};

use crate::auth::{self, Call, VerifiedMinion};
use crate::records;
use crate::state::Master;

pub(super) async fn change(master: &Master, minion: &VerifiedMinion, call: &Call) -> Vec<u8> {
    let id = minion.id();
    let request = &call.request;
    let data = request.get("data").filter(|data| data.as_map().is_some());
    let change = match request.command() {
        "_mine" if request.get("clear").is_some_and(View::is_truthy) => {
            data.map(MineChange::Replace)
        }
        "_mine" => data.map(MineChange::Update),
        "_mine_delete" => request.text("fun").map(MineChange::Delete),
        _ => Some(MineChange::Flush),
    };
    let Some(change) = change else {
        return request.answer(false);
    };
    let store = async {
        let outcome = master.minions.change_mine(id, change).await;
        // Its key may have gone meanwhile, and its data been purged before this change landed.
        if !master.settings.preserves_minion_cache && auth::has_lost_its_key(master, id) {
            master.writes.purge(std::slice::from_ref(id));
        }
        let Err(error) = outcome else {
            return true;
        };
        error!("cannot change the mine of {id}: {error}");
        if request.command() == "_mine" && error.kind() == ErrorKind::Unavailable {
            master.healer.suspect_mine(id);
        }
        false
    };
    match call.once(store).await {
        true => request.answer(true),
        // A Python minion takes any sealed answer for success, and tries again with a new nonce.
        false if !call.is_repeat() => Envelope::bad_load(),
        false => request.answer(false),
    }
}

/// No failure is answered with an empty map, which could empty a load balancer's list of servers.
pub(super) async fn get(
    master: &Arc<Master>,
    minion: &VerifiedMinion,
    request: &Request,
) -> Vec<u8> {
    let asker = minion.id().as_str();
    let Some((target, functions)) = request.get("tgt").zip(request.get("fun")) else {
        warn!("{asker} asked the mine without a target or a function");
        return Envelope::bad_load();
    };
    let kind = request.text("tgt_type").or(request.text("expr_form"));
    let query = MineQuery {
        asker,
        target,
        kind: kind.unwrap_or("glob"),
        functions,
    };
    match records::read_mine(master, query, &()).await {
        // Salt would take a `serial` at the top for its own.
        Ok(found) => request.answer(Fields::copy(found.view(), &["serial"])),
        Err(error) => {
            error!("cannot read the mine for {asker}: {error}");
            Envelope::bad_load()
        }
    }
}
