//! Work that only one master of the group should do. The store says which.

use std::time::Duration;

use salt_rs_cache::CacheError;

use super::Membership;

/// How long after a master has gone another may take its work over.
const LEASE_TIME: Duration = Duration::from_secs(10);

impl Membership {
    /// Whether this master is the one for `task` now. No other is, for some seconds.
    pub(crate) async fn claim(&self, task: &str) -> Result<bool, CacheError> {
        // By its name, so that a master that has restarted need not wait for its own lease to end.
        self.uses.group.claim(task, &self.name(), LEASE_TIME).await
    }

    /// Like [`claim`](Self::claim), and it stays the one for as long as it reaches the store.
    pub(crate) async fn lead(&self, task: &str) -> Result<bool, CacheError> {
        let is_leader = self.claim(task).await?;
        if is_leader {
            self.leases.lock().insert(task.into());
        } else {
            self.leases.lock().remove(task);
        }
        Ok(is_leader)
    }

    pub(super) async fn renew_leases(&self) -> Result<(), CacheError> {
        let held = self.leases.lock().clone();
        for task in held {
            self.lead(&task).await?;
        }
        Ok(())
    }
}
