//! What minions may ask for. This table is all that the network can reach.

mod events;
mod files;
mod keys;
mod mine;
mod pillar;
mod renders;
mod returns;

use std::sync::Arc;

use salt_rs_model::{Fields, Jid, Pack, View};
use salt_rs_wire::request::{Envelope, MISSED_JOBS, Request};
use tracing::{error, warn};

pub(crate) use pillar::PillarSource;

use crate::auth::{Call, VerifiedMinion};
use crate::files::FileServer;
use crate::state::Master;

/// Whether its [`answer`] may take long, and can be dropped at any point.
pub(crate) fn may_wait(call: &Call) -> bool {
    matches!(call.request.command(), "_pillar" | "_mine_get")
}

pub(crate) async fn answer(master: &Arc<Master>, call: Call) -> Vec<u8> {
    let request = &call.request;
    match (request.command(), call.minion().cloned()) {
        ("_pillar", Some(minion)) => pillar::answer(master, minion, call).await,
        ("_return", Some(minion)) => returns::take(master, minion, call).await,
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
        ("revoke_auth", Some(minion)) => keys::revoke(master, &minion, &call).await,
        ("_master_tops", _) => request.answer(Fields::new()),
        ("_register_resources", _) if !request.get("resources").is_some_and(View::is_truthy) => {
            request.answer(true)
        }
        (command, minion) => match files::Command::named(command) {
            Some(command) => {
                master
                    .blocking(move |master| serve_files(&master.files, command, &call.request))
                    .await
            }
            None => refuse(minion.as_ref(), request),
        },
    }
}

/// One value that is already msgpack. A listing may be past the size limit of a `Packed`.
struct Encoded(Vec<u8>);

impl Pack for Encoded {
    fn pack_into(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }
}

/// This blocks.
fn serve_files(server: &FileServer, command: files::Command, request: &Request) -> Vec<u8> {
    match files::answer(server, command, request) {
        Ok(answer) => request.answer(Encoded(answer)),
        Err(error) => {
            error!("cannot serve files: {error}");
            // An empty answer would pass for an empty folder or the end of a file. This one fails the job.
            Envelope::bad_load()
        }
    }
}

/// The answer that the request's caller takes for failure.
fn refuse(minion: Option<&VerifiedMinion>, request: &Request) -> Vec<u8> {
    let sender = minion.map_or("a minion", |minion| minion.id().as_str());
    let command = request.command();
    warn!("{sender} sent the command '{command:.40}', which salt-rs does not serve");
    match command {
        // Their callers would hand on `False` as a result, or as the silence of all peers.
        "minion_pub" | "minion_publish" | "pub_ret" | "minion_runner" | "revoke_auth" => {
            Envelope::bad_load()
        }
        _ => request.answer(false),
    }
}
