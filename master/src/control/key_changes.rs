//! Passing on that an operator has changed keys.

use salt_rs_fleet::{Drivers, FleetError, FleetErrorKind, Minions, Reporter};
use salt_rs_model::Config;

use super::{Client, Request};
use crate::keys::Changes;

/// Has the daemon revoke what the old keys were given, and purges the data of minions that lost
/// their accepted key, unless another master needs it. With no daemon, that is done from here.
pub async fn announce_key_changes(
    changes: Changes,
    config: &Config,
    drivers: &dyn Drivers,
    reporter: &dyn Reporter,
) -> Result<(), FleetError> {
    let mut to_purge = Vec::from_iter(changes.to_purge);
    if config.flag("preserve_minion_cache")?.unwrap_or(false) {
        to_purge.clear();
    }
    let request = Request::KeysChanged {
        action: changes.action,
        changed: Vec::from_iter(changes.changed),
        to_purge: to_purge.clone(),
    };
    match Client::new(config)?.ask_if_running(request).await {
        Ok(Some(replies)) => return replies.finish(reporter).await.map(drop),
        Ok(None) => {}
        Err(error) => reporter.note(&format!("{error}; it will notice the change by itself")),
    }
    if to_purge.is_empty() {
        return Ok(());
    }
    let minions = Minions::open(config, drivers)?;
    let notes = minions
        .masters()
        .release(&to_purge)
        .await
        .map_err(|error| {
            FleetErrorKind::Outage
                .in_context("the keys are changed, but their cached data remains", error)
        })?;
    for note in notes {
        reporter.note(&note);
    }
    Ok(())
}
