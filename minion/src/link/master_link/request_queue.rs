//! A daemon's queue of requests, on the one connection that it keeps open.
//! A master counts the minion present by that connection.
//!
//! It carries only what is small and quickly answered, so a ping's return never waits behind a file.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use salt_rs_model::{Fields, Packed};
use salt_rs_wire::{Nonce, Transport};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;
use tracing::debug;

use super::MasterLink;
use crate::link::backoff::Backoff;
use crate::link::{Channel, LinkError, Remote};

pub(super) struct QueuedRequest {
    command: &'static str,
    /// The request, for whichever master is the current one by then.
    load: Box<dyn Fn(&Remote) -> Fields + Send + Sync>,
    done: oneshot::Sender<Result<Packed, LinkError>>,
}

pub(super) type Current = watch::Receiver<Option<Arc<Remote>>>;

/// Sends requests in order. One is repeated until a master has answered it, if only with a refusal.
pub(super) async fn run(
    link: &MasterLink,
    mut queue: mpsc::UnboundedReceiver<QueuedRequest>,
) -> Infallible {
    let mut current = link.current.subscribe();
    let mut queued = None;
    loop {
        let channel = Channel::new(wait_for_master(&mut current).await);
        tokio::select! {
            never = serve(link, channel, &mut queued, &mut queue) => return never,
            _ = current.changed() => {}
        }
    }
}

/// The master that was reached last, once there is one.
pub(super) async fn wait_for_master(current: &mut Current) -> Arc<Remote> {
    loop {
        if let Some(remote) = current.borrow_and_update().clone() {
            return remote;
        }
        let _ = current.changed().await;
    }
}

async fn serve(
    link: &MasterLink,
    mut channel: Channel,
    queued: &mut Option<QueuedRequest>,
    queue: &mut mpsc::UnboundedReceiver<QueuedRequest>,
) -> Infallible {
    let remote = channel.remote.clone();
    let settings = remote.settings();
    let mut backoff = Backoff::new(settings.reconnect_waits);
    let mut failures = 0;
    loop {
        let Some(QueuedRequest { command, load, .. }) = queued else {
            tokio::select! {
                Some(next) = queue.recv() => *queued = Some(next),
                error = channel.idle() => {
                    link.note_connection_failure(&remote, &error);
                    link.heartbeat_now.notify_one();
                }
            }
            continue;
        };
        // A salt-rs master answers these at once. A Python one may have a queue.
        let beats = if remote.offers_jobs.load(Ordering::Relaxed) {
            1
        } else {
            3
        };
        let time_limit = settings.heartbeat * (beats + failures).min(6);
        match channel
            .ask_once(command, &load(&remote), Nonce::generate(), time_limit)
            .await
        {
            answered @ (Ok(_) | Err(LinkError::Rejected)) => {
                if let Some(request) = queued.take() {
                    let _ = request.done.send(answered);
                }
                failures = 0;
                backoff.reset();
            }
            Err(error) => {
                link.note_connection_failure(&remote, &error);
                // The first failure is most often an old connection, and a new one will work.
                if failures > 0 {
                    sleep(backoff.next()).await;
                }
                failures += 1;
            }
        }
    }
}

impl MasterLink {
    /// Queues a request for the open connection, whether or not the answer is awaited.
    pub(super) fn ask<L>(
        &self,
        command: &'static str,
        load: L,
    ) -> impl Future<Output = Result<Packed, LinkError>> + use<L>
    where
        L: Fn(&Remote) -> Fields + Send + Sync + 'static,
    {
        let (done, answer) = oneshot::channel();
        let load = Box::new(load);
        let _ = self.queue.send(QueuedRequest {
            command,
            load,
            done,
        });
        async { answer.await.unwrap_or(Err(LinkError::Closed)) }
    }

    fn note_connection_failure(&self, remote: &Remote, error: &LinkError) {
        debug!(
            "lost a connection to the master at {}: {error}",
            remote.master
        );
        match error {
            LinkError::SignIn(_) => self.drop_subscription(error),
            // That transport has no heartbeat to show that the subscription is dead as well.
            LinkError::Silent(_) if remote.settings().transport == Transport::Tcp => {
                self.drop_subscription(error)
            }
            _ => {}
        }
    }
}
