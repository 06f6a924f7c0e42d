//! Missed jobs arrive together. They start in the order that they were sent, each when the one before
//! has ended or has run for as long as it would have. So "stop" and "start" cannot change places.

use std::time::Duration;

use jiff::Timestamp;
use salt_rs_model::Jid;
use tokio::sync::watch;

/// When the last job was sent, and whether it has started. Its end closes the channel.
#[derive(Default)]
pub(super) struct Line(Option<(Option<Timestamp>, watch::Receiver<bool>)>);

/// The job counts as ended when this is dropped.
#[derive(Default)]
pub(super) struct Place {
    ahead: Option<(Duration, watch::Receiver<bool>)>,
    has_started: watch::Sender<bool>,
}

impl Line {
    pub(super) fn join(&mut self, jid: &Jid) -> Place {
        let (has_started, receiver) = watch::channel(false);
        let ahead = self
            .0
            .replace((jid.time(), receiver))
            .map(|(earlier, receiver)| {
                let lead = jid
                    .time()
                    .zip(earlier)
                    .and_then(|(own, earlier)| own.duration_since(earlier).try_into().ok());
                (lead.unwrap_or_default(), receiver)
            });
        Place { ahead, has_started }
    }
}

impl Place {
    pub(super) fn is_first(&self) -> bool {
        self.ahead.is_none()
    }

    pub(super) async fn wait(&mut self) {
        if let Some((lead, ahead)) = &mut self.ahead {
            let _ = ahead.wait_for(|has_started| *has_started).await;
            let _ = tokio::time::timeout(*lead, ahead.changed()).await;
        }
    }

    pub(super) fn start(&self) {
        self.has_started.send_replace(true);
    }
}
