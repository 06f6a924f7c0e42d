//! The one request connection that a daemon keeps open. A master counts the minion present by it.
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

use super::Fault;
use super::backoff::Backoff;
use super::channel::Channel;
use super::enrolment::Remote;
use super::uplink::Uplink;

pub(super) struct QueuedRequest {
    pub(super) command: &'static str,
    /// The request, for whichever master is the current one by then.
    pub(super) load: Box<dyn Fn(&Remote) -> Fields + Send + Sync>,
    pub(super) done: oneshot::Sender<Result<Packed, Fault>>,
}

pub(super) type Current = watch::Receiver<Option<Arc<Remote>>>;

/// Sends requests in order. One is repeated until a master has answered it, if only with a refusal.
pub(super) async fn run(
    uplink: &Uplink,
    mut queue: mpsc::UnboundedReceiver<QueuedRequest>,
) -> Infallible {
    let mut current = uplink.current.subscribe();
    let mut queued = None;
    loop {
        let channel = Channel::new(reached(&mut current).await);
        tokio::select! {
            never = serve(uplink, channel, &mut queued, &mut queue) => return never,
            _ = current.changed() => {}
        }
    }
}

/// The master that was reached last, once there is one.
pub(super) async fn reached(current: &mut Current) -> Arc<Remote> {
    loop {
        if let Some(remote) = current.borrow_and_update().clone() {
            return remote;
        }
        let _ = current.changed().await;
    }
}

async fn serve(
    uplink: &Uplink,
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
                fault = channel.idle() => {
                    uplink.lane_failed(&remote, &fault);
                    uplink.check_in.notify_one();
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
            answered @ (Ok(_) | Err(Fault::Rejected)) => {
                if let Some(request) = queued.take() {
                    let _ = request.done.send(answered);
                }
                failures = 0;
                backoff.reset();
            }
            Err(fault) => {
                uplink.lane_failed(&remote, &fault);
                // The first failure is most often an old connection, which a new one mends.
                if failures > 0 {
                    sleep(backoff.next()).await;
                }
                failures += 1;
            }
        }
    }
}

impl Uplink {
    fn lane_failed(&self, remote: &Remote, fault: &Fault) {
        debug!(
            "lost a connection to the master at {}: {fault}",
            remote.master
        );
        match fault {
            Fault::SignIn(_) => self.give_up_subscription(fault),
            // That transport has no heartbeat to show that the subscription is dead as well.
            Fault::Silent(_) if remote.settings().transport == Transport::Tcp => {
                self.give_up_subscription(fault)
            }
            _ => {}
        }
    }
}
