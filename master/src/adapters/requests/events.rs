//! `_minion_event`. A minion may use any tag that does not pose as the master or as another minion.

use salt_rs_model::{Fields, Jid, MinionId};
use salt_rs_wire::request::Request;
use tracing::warn;

use crate::auth::VerifiedMinion;
use crate::events::{Events, Origin};

const MAX_TAG_BYTES: usize = 4 << 10;
const MAX_EVENTS: usize = 10_000;
/// What may follow `salt/` only in the master's own tags.
const MASTERS: [&str; 13] = [
    "auth",
    "batch",
    "cloud",
    "cluster",
    "fileserver",
    "key",
    "master",
    "netapi",
    "presence",
    "reactors",
    "run",
    "syndic",
    "wheel",
];

pub(super) fn fire(bus: &Events, minion: &VerifiedMinion, request: &Request) {
    let id = minion.id();
    let fire = |tag: &str, data: Fields| {
        if is_allowed(tag, id) {
            bus.fire(Origin::Minion(id.clone()), tag, data);
        } else {
            warn!("refused an event from {id}: the tag '{tag:.100}' is not for it to use");
        }
    };
    let Some(events) = request.get("events").and_then(|events| events.as_list()) else {
        let data = request.public_fields(&["id", "_stamp"]).with("id", id);
        return fire(request.text("tag").unwrap_or_default(), data);
    };
    if events.len() > MAX_EVENTS {
        return warn!("refused events from {id}: there are more than {MAX_EVENTS} in one request");
    }
    for event in events {
        let tag = event.text("tag").unwrap_or_default();
        let data = event
            .get("data")
            .filter(|data| data.as_map().is_some())
            .unwrap_or(event);
        // Reactions go by this `id`.
        let data = Fields::copy(data, &["id", "_stamp"]).with("id", id);
        if let Some(pretag) = request.text("pretag").filter(|pretag| !pretag.is_empty()) {
            fire(&format!("{pretag:.MAX_TAG_BYTES$}/{tag}"), data.clone());
        }
        fire(tag, data);
    }
}

fn is_allowed(tag: &str, id: &MinionId) -> bool {
    let parts = Vec::from_iter(tag.splitn(6, '/'));
    tag.len() <= MAX_TAG_BYTES
        && match parts[..] {
            // A longer tail could fit a reactor's glob for returns.
            ["salt", "job", _, "prog" | "start", sender, ref rest @ ..] => {
                sender == id.as_str() && !rest.iter().any(|rest| rest.contains('/'))
            }
            ["salt", "minion" | "beacon", sender, ..] => sender == id.as_str(),
            ["salt", "job", ..] | ["minion", "refresh", ..] | ["cluster" | "syndic", _, ..] => {
                false
            }
            ["salt", area, ..] => !MASTERS.contains(&area),
            ["" | "auth" | "key" | "new_job" | "rotate_aes_key"] => false,
            // A bare jid is the old tag of a job.
            _ => Jid::new(tag).is_err(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minion_speaks_for_itself_alone() {
        let id = MinionId::new("web1").unwrap();
        let own = "minion_start salt/minion/web1/start salt/beacon/web1/inotify//etc/x \
                   salt/job/1/prog/web1/0 salt/job/1/start/web1 myco/deploy salt/custom/x";
        for tag in own.split(' ') {
            assert!(is_allowed(tag, &id), "{tag}");
        }
        let others = " salt/minion/db1/start salt/beacon/db1/x salt/job/1/prog/db1/0 salt/job/1/ret/web1 \
                      salt/job/1/new salt/job salt/auth salt/key salt/run/1/ret salt/wheel/1/new cluster/peer/x \
                      salt/presence/change minion/refresh/web1 20261225080714615476";
        for tag in others.split(' ') {
            assert!(!is_allowed(tag, &id), "{tag}");
        }
    }
}
