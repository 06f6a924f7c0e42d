//! The mine's four commands. A minion can change only its own.

use salt_rs_cache::ErrorKind;
use salt_rs_fleet::{Blame, MineChange, MineQuery};
use salt_rs_model::{Fields, View};
use salt_rs_wire::request::{Envelope, Request};
use tracing::{error, warn};

use crate::auth::{Call, VerifiedMinion};
use crate::state::Master;

pub(super) async fn change(master: &Master, minion: &VerifiedMinion, call: &Call) -> Vec<u8> {
    let (id, request) = (minion.id(), &call.request);
    let data = request.get("data").filter(|data| data.as_map().is_some());
    let change = match request.command() {
        "_mine" if request.get("clear").is_some_and(View::is_truthy) => {
            data.map(MineChange::Replace)
        }
        "_mine" => data.map(MineChange::Update),
        "_mine_delete" => request.text("fun").map(MineChange::Delete),
        _ => Some(MineChange::Flush),
    };
    let outcome = match change {
        None => return request.answer(false),
        Some(_) if call.is_repeat() => Ok(()),
        Some(change) => master.roster.change_mine(id, change).await,
    };
    outcome
        .map(|()| request.answer(true))
        .unwrap_or_else(|error| {
            error!("cannot change the mine of {id}: {error}");
            if request.command() == "_mine" && error.kind() == ErrorKind::Unavailable {
                master.healer.suspect_mine(id);
            }
            // A Python minion takes any sealed answer for success.
            Envelope::bad_load()
        })
}

pub(super) async fn get(master: &Master, minion: &VerifiedMinion, request: &Request) -> Vec<u8> {
    let (asker, Some((target, functions))) = (
        minion.id().as_str(),
        request.get("tgt").zip(request.get("fun")),
    ) else {
        return request.answer(Fields::new());
    };
    let kind = request
        .text("tgt_type")
        .or(request.text("expr_form"))
        .unwrap_or("glob");
    match master
        .roster
        .read_mine(
            MineQuery {
                asker,
                target,
                kind,
                functions,
            },
            &(),
        )
        .await
    {
        // Salt would take a `serial` at the top for its own.
        Ok(found) => request.answer(Fields::copy(found.view(), &["serial"])),
        Err(error) if error.blame() == Blame::Call => {
            warn!("{asker} asked the mine about a bad target, and gets nothing: {error}");
            request.answer(Fields::new())
        }
        Err(error) => {
            error!("cannot read the mine for {asker}: {error}");
            // An empty answer would empty a load balancer's list of servers.
            Envelope::bad_load()
        }
    }
}
