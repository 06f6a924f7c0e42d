//! Keeping the result of a hosted runner in the job cache, where a client that did not wait looks it up.

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId, Pack};
use tracing::warn;

use crate::jobs::store::{JobStore, StoredReturn};

pub(crate) struct History {
    store: Arc<dyn JobStore>,
    /// Stands in for the minion.
    master: MinionId,
}

impl History {
    /// `None` with `runner_returns: False`.
    pub(crate) fn from_config(
        config: &Config,
        store: Arc<dyn JobStore>,
    ) -> Result<Option<Self>, ConfigError> {
        if config.flag("runner_returns")? == Some(false) {
            return Ok(None);
        }
        let of_host = || format!("{}_master", salt_rs_model::platform::host_name());
        let id = config.nonempty_text("id")?.unwrap_or_else(of_host);
        let master = MinionId::new(&id).map_err(|error| config.error("id", error))?;
        Ok(Some(Self { store, master }))
    }

    /// `call` has the `fun` and the `user`. As in Salt, the whole `report` is the return.
    pub(super) async fn keep(&self, jid: &Jid, call: Fields, report: &Fields) {
        let keeping = async {
            let stored = StoredReturn {
                value: report.packed()?,
                status: Fields::new(),
                outputter: None,
            };
            let load = call.with("tgt", &self.master);
            drop(
                self.store
                    .create(jid, load, std::slice::from_ref(&self.master))
                    .await?,
            );
            self.store.add_return(jid, &self.master, stored).await?;
            Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
        };
        if let Err(error) = keeping.await {
            warn!("cannot keep the result of the runner {jid}: {error}");
        }
    }
}
