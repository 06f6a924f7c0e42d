//! The mine's four commands. A minion can change only its own.

use salt_rs_fleet::{MineChange, MineQuery};
use salt_rs_model::{Fields, View};
use salt_rs_wire::request::Request;

use super::reply::{Reply, RequestError};
use crate::auth::{Revocation, VerifiedMinion, VerifiedRequest};
use crate::minion_data::MinionData;

pub(super) async fn change(
    data: &MinionData,
    revocation: &Revocation,
    minion: &VerifiedMinion,
    verified: &VerifiedRequest,
) -> Result<Reply, RequestError> {
    let request = &verified.request;
    let entries = request.get("data").filter(|data| data.as_map().is_some());
    let change = match request.command() {
        "_mine" if request.get("clear").is_some_and(View::is_truthy) => {
            entries.map(MineChange::Replace)
        }
        "_mine" => entries.map(MineChange::Update),
        "_mine_delete" => request.text("fun").map(MineChange::Delete),
        _ => Some(MineChange::Flush),
    };
    let change = change.ok_or(RequestError::Incomplete("a map of data or a function"))?;
    let store = async {
        let outcome = data.change_mine(minion.id(), change).await;
        revocation.purge_if_key_is_lost(minion.id()).await;
        outcome.map_err(RequestError::MineChange)
    };
    verified.once(store, RequestError::FailedBefore).await?;
    Ok(Reply::of(true))
}

pub(super) async fn get(
    data: &MinionData,
    minion: &VerifiedMinion,
    request: &Request,
) -> Result<Reply, RequestError> {
    let kind = request.text("tgt_type").or(request.text("expr_form"));
    let query = MineQuery {
        asker: minion.id().as_str(),
        target: request
            .get("tgt")
            .ok_or(RequestError::Incomplete("a target"))?,
        kind: kind.unwrap_or("glob"),
        functions: request
            .get("fun")
            .ok_or(RequestError::Incomplete("a function"))?,
    };
    let found = data
        .read_mine(query, &())
        .await
        .map_err(RequestError::MineQuery)?;
    // Salt would take a `serial` at the top for its own.
    Ok(Reply::of(Fields::copy(found.view(), &["serial"])))
}
