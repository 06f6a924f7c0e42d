//! Whether the store is there. After one failure every call fails at once, so that a master that is cut
//! off serves its own minions at full speed.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::{CacheError, ErrorKind};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Group;

const CHECK_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Health {
    outage: Option<(CacheError, Instant)>,
    /// How often the store has come back, or has shown that it may have lost writes.
    disruptions: u64,
    /// What the store last said that it is.
    identity: Option<String>,
    /// Whether a task finds out when an outage ends. In a command, none does.
    is_checked: bool,
}

impl Group {
    /// Why the store cannot be used now, if it cannot.
    pub fn outage(&self) -> Option<CacheError> {
        let health = self.health.borrow();
        health.outage.as_ref().map(|(error, _)| error.clone())
    }

    /// A number that changes whenever the store may lack something that was written, or meant to be.
    pub fn disruptions(&self) -> u64 {
        self.health.borrow().disruptions
    }

    /// Like [`disruptions`](Self::disruptions), once the store has said who it is. A failover can be too
    /// quick for any request to fail.
    pub async fn confirmed_disruptions(&self) -> Result<u64, CacheError> {
        self.note_identity(self.call(self.store.identity()).await?);
        Ok(self.disruptions())
    }

    fn note_identity(&self, identity: String) {
        self.health.send_if_modified(|health| {
            let is_another = health.identity.as_ref().is_some_and(|it| *it != identity);
            health.identity = Some(identity);
            health.disruptions += u64::from(is_another);
            is_another
        });
    }

    /// Resolves when the store is not known to be down.
    pub async fn is_up(&self) {
        let mut health = self.health.subscribe();
        let _ = health.wait_for(|health| health.outage.is_none()).await;
    }

    pub(super) fn note_disruption(&self) {
        self.health.send_modify(|health| health.disruptions += 1);
    }

    fn note_failure(&self, error: &CacheError) {
        self.health.send_if_modified(|health| {
            let is_new = health.outage.is_none();
            if is_new && health.is_checked {
                warn!(
                    "this master is cut off from the group {}: {error}",
                    self.name
                );
            }
            health.outage = Some((error.clone(), Instant::now()));
            is_new
        });
    }

    async fn within<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        let silence = |_| {
            let cause = format!("no answer within {} s", self.timeout.as_secs_f64());
            self.location().error(ErrorKind::Unavailable, cause)
        };
        let outcome = timeout(limit, request).await.map_err(silence).flatten();
        outcome.inspect_err(|error| self.note_failure(error))
    }

    pub(super) async fn call<T>(
        &self,
        request: impl Future<Output = Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        self.call_waiting(Duration::ZERO, request).await
    }

    /// Makes a request that the store may hold for `wait`.
    pub(super) async fn call_waiting<T>(
        &self,
        wait: Duration,
        request: impl Future<Output = Result<T, CacheError>>,
    ) -> Result<T, CacheError> {
        self.health.send_if_modified(|health| {
            let is_old = |(_, at): &mut (_, Instant)| at.elapsed() > self.timeout;
            let tries_again = !health.is_checked && health.outage.take_if(is_old).is_some();
            health.disruptions += u64::from(tries_again);
            tries_again
        });
        let outage = async {
            let mut health = self.health.subscribe();
            let found = health.wait_for(|health| health.outage.is_some()).await;
            found.ok()?.outage.as_ref().map(|(error, _)| error.clone())
        };
        tokio::select! {
            biased;
            Some(error) = outage => Err(error),
            outcome = self.within(self.timeout + wait, request) => outcome,
        }
    }

    /// Notices when the store fails, comes back, or has been replaced.
    pub async fn keep_checking(self: Arc<Self>) {
        self.health.send_modify(|health| health.is_checked = true);
        loop {
            let was_down = self.outage().is_some();
            let check = async {
                if was_down {
                    // A store that is full, or has lost its standby, still answers a read.
                    self.store.claim("check", "", CHECK_PERIOD).await?;
                }
                self.store.identity().await
            };
            let Ok(identity) = self.within(self.timeout, check).await else {
                sleep(RETRY_PERIOD).await;
                continue;
            };
            self.note_identity(identity);
            if was_down {
                info!("the store of the group {} is back", self.name);
                self.health.send_modify(|health| {
                    health.outage = None;
                    health.disruptions += 1;
                });
            }
            let mut health = self.health.subscribe();
            let failure = async { health.wait_for(|it| it.outage.is_some()).await.is_ok() };
            if timeout(CHECK_PERIOD, failure).await.is_ok() {
                sleep(RETRY_PERIOD).await;
            }
        }
    }
}
