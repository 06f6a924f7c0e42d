//! Missed jobs arrive together. They start in the order that they were sent, each when the one before
//! has ended or has run for as long as it would have. So "stop" and "start" cannot change places.

use std::time::Duration;

use jiff::Timestamp;
use salt_rs_model::Jid;
use tokio::sync::watch;

/// Gives each missed job its position, behind the job that was pushed before it.
#[derive(Default)]
pub(super) struct StartOrder {
    last: Option<QueuedJob>,
}

struct QueuedJob {
    sent_at: Option<Timestamp>,
    /// Whether the job has started. The channel closes when the job ends.
    has_started: watch::Receiver<bool>,
}

/// One job's position in the order. The job counts as ended when this is dropped.
#[derive(Default)]
pub(super) struct StartPosition {
    /// How long before this job the previous one was sent, and whether that has started.
    previous: Option<(Duration, watch::Receiver<bool>)>,
    has_started: watch::Sender<bool>,
}

impl StartOrder {
    pub(super) fn push(&mut self, jid: &Jid) -> StartPosition {
        let mut position = StartPosition::default();
        let job = QueuedJob {
            sent_at: jid.time(),
            has_started: position.has_started.subscribe(),
        };
        if let Some(previous) = self.last.replace(job) {
            let times = jid.time().zip(previous.sent_at);
            let gap = times.and_then(|(own, earlier)| own.duration_since(earlier).try_into().ok());
            position.previous = Some((gap.unwrap_or_default(), previous.has_started));
        }
        position
    }
}

impl StartPosition {
    pub(super) fn is_first(&self) -> bool {
        self.previous.is_none()
    }

    pub(super) async fn wait(&mut self) {
        if let Some((gap, previous)) = &mut self.previous {
            let _ = previous.wait_for(|has_started| *has_started).await;
            let _ = tokio::time::timeout(*gap, previous.changed()).await;
        }
    }

    pub(super) fn start(&self) {
        self.has_started.send_replace(true);
    }
}
