//! Sending a job's return until a master has it.

use std::time::Duration;

use salt_rs_model::{Fields, Packed};
use salt_rs_wire::request::SENT_BY;
use tokio::time::timeout;
use tracing::warn;

use super::{MasterLink, request_queue};
use crate::blocking::blocking;
use crate::link::backoff::Backoff;
use crate::link::{Channel, Remote, acknowledged};

/// A larger return gets a connection of its own.
const MAX_QUEUED_BYTES: usize = 64 << 10;

impl MasterLink {
    /// Resolves once a master has the return, or at once with `pub_ret: False`. `sender` is the
    /// master that sent the job.
    pub(crate) async fn deliver(&self, result: &Packed, sender: &str) {
        if !self.authenticator.minion.settings.sends_returns {
            return;
        }
        let load = {
            let result = result.clone();
            let sender = sender.to_owned();
            move |remote: &Remote| {
                let has_moved = remote.master.to_string() != sender;
                Fields::copy(result.view(), &[]).with_some(SENT_BY, has_moved.then_some(&sender))
            }
        };
        let mut backoff =
            Backoff::new([self.settings().reconnect_waits[0], Duration::from_mins(1)]);
        let mut current = self.current.subscribe();
        loop {
            let remote = request_queue::wait_for_master(&mut current).await;
            let outcome = if result.as_bytes().len() <= MAX_QUEUED_BYTES {
                self.ask("_return", load.clone()).await
            } else {
                let load = load.clone();
                let runtime = tokio::runtime::Handle::current();
                blocking(move || {
                    runtime.block_on(Channel::new(remote.clone()).ask("_return", &load(&remote)))
                })
                .await
            };
            let Err(error) = outcome.and_then(acknowledged) else {
                return;
            };
            let jid = result.view().text("jid").unwrap_or_default();
            warn!(
                "the master has not taken the return of job {jid}, which will be sent again: {error}"
            );
            let _ = timeout(backoff.next(), current.changed()).await;
        }
    }
}
