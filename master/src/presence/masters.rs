//! Telling the other masters on this cache who is ours, and learning who is connected to them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::ErrorKind;
use salt_rs_fleet::FleetError;
use salt_rs_model::MinionId;
use tracing::{debug, warn};

use crate::state::{Master, every};

const PERIOD: Duration = Duration::from_secs(3);
/// Each refusal is a line in the store's log, so the pause after one doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_mins(30);
/// A store that comes back empty or stale lists nobody until the other masters have written again.
const READINGS_REMEMBERED: u8 = 4;

/// Who is connected to another master on this cache, some seconds out of date. Each has the number of
/// readings of the register since the last that listed it.
#[derive(Default)]
pub(super) struct Elsewhere(HashMap<MinionId, u8>);

impl Elsewhere {
    pub(super) fn contains(&self, id: &MinionId) -> bool {
        self.0.contains_key(id)
    }

    fn take_in(&mut self, listed: BTreeSet<MinionId>) {
        self.0.retain(|_, readings| {
            *readings += 1;
            *readings < READINGS_REMEMBERED
        });
        self.0.extend(listed.into_iter().map(|id| (id, 0)));
    }
}

pub(crate) async fn keep_in_touch(master: Arc<Master>) {
    let mut timer = every(PERIOD);
    let mut has_succeeded = false;
    let mut pause = PERIOD;
    while master.minions.caches_minion_data() {
        timer.tick().await;
        if !has_succeeded {
            let succession = master.minions.remove_previous_registration().await;
            has_succeeded = succession.inspect_err(|error| debug!("{error}")).is_ok();
        }
        // Through an outage, what was last known stands.
        match master.minions.register(&master.presence.ids()).await {
            Ok(listed) => {
                master.presence.elsewhere.lock().take_in(listed);
                pause = PERIOD;
            }
            Err(FleetError::Cache(error)) if error.kind() == ErrorKind::Denied => {
                warn!(
                    "{error}; without rights on salt-rs/, other masters on this cache cannot know which minions are ours"
                );
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            Err(error) => debug!("cannot keep the register of masters: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_register_that_is_empty_for_a_moment_loses_nobody() {
        let mut elsewhere = Elsewhere::default();
        let id = MinionId::new("web1").unwrap();
        let known = [true, false, false, true, false, false, false, false].map(|is_listed| {
            elsewhere.take_in(is_listed.then(|| id.clone()).into_iter().collect());
            elsewhere.contains(&id)
        });
        assert_eq!(known, [true, true, true, true, true, true, true, false]);
    }
}
