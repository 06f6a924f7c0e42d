//! What minions may ask for. This table is all that the network can reach.

mod events;
mod files;
mod mine;
mod pillar;
mod returns;

use std::sync::Arc;

use salt_rs_model::{Fields, Jid, View};
use salt_rs_wire::request::MISSED_JOBS;
use tracing::warn;

pub(crate) use files::FileServer;
pub(crate) use pillar::PillarSource;

use crate::auth::Call;
use crate::state::Master;

pub(crate) async fn answer(master: &Arc<Master>, call: Call) -> Vec<u8> {
    let (request, nothing) = (&call.request, Fields::new());
    match (request.command(), call.minion().cloned()) {
        ("_pillar", Some(minion)) => pillar::answer(master, minion, call).await,
        ("_return", Some(minion)) => {
            master
                .blocking(move |master| returns::take(master, &minion, &call))
                .await
        }
        ("_minion_event", Some(minion)) => {
            if !call.is_repeat() {
                events::take(master, &minion, request);
            }
            request.answer(())
        }
        ("_mine_get", Some(minion)) => mine::get(master, &minion, request).await,
        ("_mine" | "_mine_delete" | "_mine_flush", Some(minion)) => {
            mine::change(master, &minion, &call).await
        }
        (MISSED_JOBS, Some(minion)) => {
            master.presence.asked_for_jobs(minion.id());
            let started = request
                .get("started")
                .and_then(View::as_list)
                .into_iter()
                .flatten();
            for jid in started.filter_map(|jid| Jid::new(jid.as_str()?).ok()) {
                master.offers.withdraw(&jid, minion.id());
            }
            request.answer(Fields::new().with("jobs", master.offers.open_to(minion.id())))
        }
        ("_master_tops" | "_register_resources", _) => request.answer(nothing),
        (command, minion) => match files::Command::named(command) {
            Some(command) => {
                master
                    .blocking(move |master| master.files.answer(command, &call.request))
                    .await
            }
            None => {
                let sender = minion
                    .as_ref()
                    .map_or("a minion", |minion| minion.id().as_str());
                warn!("{sender} sent the command '{command:.40}', which salt-rs does not serve");
                request.answer(nothing)
            }
        },
    }
}
