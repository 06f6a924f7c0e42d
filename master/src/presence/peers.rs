//! Telling the other masters on this cache who is ours, and learning who is connected to them.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::ErrorKind;
use salt_rs_fleet::FleetError;
use tracing::{debug, warn};

use crate::state::{Master, every};

const PERIOD: Duration = Duration::from_secs(3);
/// Rights seldom change, and each refusal is a line in the store's log.
const PAUSE_WHEN_DENIED: Duration = Duration::from_mins(30);

pub(crate) async fn keep_in_touch(master: Arc<Master>) {
    let (mut timer, mut has_succeeded) = (every(PERIOD), false);
    while master.roster.caches_minion_data() {
        timer.tick().await;
        if !has_succeeded {
            let succession = master.roster.succeed_former_self().await;
            has_succeeded = succession.inspect_err(|error| debug!("{error}")).is_ok();
        }
        // Through an outage, what was last known stands.
        match master.roster.register(&master.presence.ids()).await {
            Ok(elsewhere) => *master.presence.elsewhere.lock() = elsewhere,
            Err(FleetError::Cache(error)) if error.kind() == ErrorKind::Denied => {
                warn!(
                    "{error}; without rights on salt-rs/, other masters on this cache cannot know which minions are ours"
                );
                tokio::time::sleep(PAUSE_WHEN_DENIED).await;
            }
            Err(error) => debug!("cannot keep the register of masters: {error}"),
        }
    }
}
