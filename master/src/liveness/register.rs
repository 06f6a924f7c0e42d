//! Telling the other masters on this cache who is ours, and learning who is connected to them.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use salt_rs_cache::ErrorKind;
use salt_rs_fleet::{FleetError, Minions};
use tracing::{debug, warn};

use crate::presence::Presence;
use crate::tasks::every;

const PERIOD: Duration = Duration::from_secs(3);
/// The pauses after refusals, each of which is a line in the store's log.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(PERIOD)
    .with_max_delay(Duration::from_mins(30))
    .without_max_times();

pub(crate) async fn keep_register(minions: Arc<Minions>, presence: Arc<Presence>) {
    let masters = minions.masters();
    let mut timer = every(PERIOD);
    let mut has_removed_previous = false;
    let mut pauses = PAUSES.build();
    while minions.caches_minion_data() {
        timer.tick().await;
        if !has_removed_previous {
            match masters.remove_previous_registration().await {
                Ok(()) => has_removed_previous = true,
                Err(error) => debug!("{error}"),
            }
        }
        // Through an outage, what was last known stands.
        match masters.register(&presence.ids()).await {
            Ok(listed) => {
                presence.note_elsewhere(listed);
                pauses = PAUSES.build();
            }
            Err(FleetError::Cache(error)) if error.kind() == ErrorKind::Denied => {
                warn!(
                    "{error}; without rights on salt-rs/, other masters on this cache cannot know which minions are ours"
                );
                tokio::time::sleep(pauses.next().unwrap_or(PERIOD)).await;
            }
            Err(error) => debug!("cannot keep the register of masters: {error}"),
        }
    }
}
