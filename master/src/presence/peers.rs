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
    let mut timer = every(PERIOD);
    while master.roster.caches_minion_data() {
        timer.tick().await;
        let outcome = master.roster.register(&master.presence.ids()).await;
        *master.presence.elsewhere.lock() = outcome.as_ref().cloned().unwrap_or_default();
        match outcome {
            Ok(_) => {}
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
